"""Attention as programs spell it: its values, and the counters that show it was one kernel.

The axes are b (batch), h (head), g (head in a group), m (query), n (key), d and e (head sizes).
"""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from harness import assert_close, to_bf16
from named_axes import Program

ARCHES = ["sm_80", "sm_90"]
INF = math.inf
LOWEST = float(np.finfo(np.float32).min)
#: The weights may be rounded before they are normalized, and the result is rounded too.
TOLERANCES = {"f32": 2e-5, "f16": 3e-3, "bf16": 2e-2}


def program(dynamic="", **extents):
    return Program({"b": 2, "h": 2, "g": 3, "m": 70, "n": 150, "d": 16, "e": 16} | extents, dynamic)


def draw(p, rng):
    def one(tensor):
        if tensor.element == "i1":
            return rng.random(p.shape(tensor)) < 0.7
        if tensor.element == "i64":
            return rng.integers(1, p.extents["n"] + 1, p.shape(tensor))
        values = rng.standard_normal(p.shape(tensor), np.float32)
        if tensor.element == "bf16":
            return to_bf16(values)
        return values.astype({"f16": np.float16, "f32": np.float32}[tensor.element])

    return [one(tensor) for tensor in p.arguments]


def operands(p, element="f16"):
    return (p.argument(axes, element) for axes in ["bmd", "bnd", "bne"])


def scaled_scores(p, q, k):
    return p.apply("arith.mulf", p.product(q, k, q.axes[:-1] + "n"), p.extents["d"] ** -0.5)


def weigh(p, weights, v):
    context = p.product(p.cast(weights, v.element), v, weights.axes.replace("n", "e"))
    return p.cast(context, v.element)


def causal(p):
    return p.map([], "mn", "i1", "arith.cmpi sge, @m, @n : index")


def plain(p, element="f16", mask=lambda p, scores: scores):
    q, k, v = operands(p, element)
    return p.finish(weigh(p, p.softmax(mask(p, scaled_scores(p, q, k)), "n"), v))


def hide_future(p, scores):
    return p.where(causal(p), scores, -INF)


def exponentials(p, scores):
    """Returns exp(scores - maximum), and the maximum."""
    maximum = p.reduce("arith.maximumf", scores, scores.axes.replace("n", "1"), -INF)
    return p.apply("math.exp", p.apply("arith.subf", scores, maximum)), maximum


def check(raddle, rng, p, text, arch="sm_90", launches=1, arguments=None):
    tolerance = max(TOLERANCES.get(tensor.element, 0) for tensor in p.arguments)
    run = raddle.compare(text, *(arguments or draw(p, rng)), arch=arch, tolerance=tolerance)
    assert run.stats["launches"] == launches
    assert launches > 1 or run.stats["temp_bytes"] <= 1024
    return run


def numpy_attention(q, k, v, is_causal=False):
    """For sizes at which the reference interpreter is slow."""
    scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -INF)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(q.dtype)


# Shapes and types.


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_element_types(raddle, rng, arch, element):
    p = program()
    run = check(raddle, rng, p, plain(p, element), arch)
    assert (run.stats["mma_flops"] > 0) == (element != "f32")
    assert (run.stats["wgmma_flops"] > 0) == (element != "f32" and arch == "sm_90")


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("d", "e"), [(8, 10), (33, 21), (80, 80), (192, 128), (256, 256)])
def test_head_sizes(raddle, rng, arch, d, e):
    p = program(b=1, m=140, n=200, d=d, e=e)
    text = plain(p, mask=hide_future)
    arguments = draw(p, rng)
    run = raddle.run(text, *arguments, arch=arch)
    assert_close(run.result, numpy_attention(*arguments, is_causal=True), TOLERANCES["f16"])
    assert run.stats["launches"] == 1


@pytest.mark.parametrize(("size", "n"), [(256, 256), (64, 192)])
def test_short_sequences_are_not_padded_to_a_long_tile(raddle, rng, size, n):
    p = program(b=1, m=128, n=n, d=size, e=size)
    text = plain(p)
    arguments = draw(p, rng)
    run = raddle.run(text, *arguments)
    assert_close(run.result, numpy_attention(*arguments), TOLERANCES["f16"])
    assert run.stats["mma_flops"] == 4 * 128 * n * size


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("dynamic", ["", "bmn"])
def test_widened_and_scaled_operands_are_read_as_they_are_stored(
    raddle, rng, arch, element, dynamic
):
    p = program(dynamic)
    q, k, v = (p.cast(operand, "f32") for operand in operands(p, element))
    scores = p.product(p.apply("arith.mulf", q, 0.5), p.apply("arith.divf", k, 3.0), "bmn")
    run = check(raddle, rng, p, p.finish(weigh(p, p.softmax(scores, "n"), v)), arch)
    assert (run.stats["mma_flops"] > 0) == (element != "f32")


def test_a_scale_of_the_keys_leaves_initial_scores_alone(raddle, rng):
    p = program()
    q, k, v = operands(p, "f32")
    scores = p.product(q, p.apply("arith.mulf", k, 0.25), p.argument("bmn", "f32"))
    check(raddle, rng, p, p.finish(weigh(p, p.softmax(scores, "n"), v)), launches=2)


def test_tf32_on_request(raddle, rng):
    p = program(d=24, e=40)
    text = re.sub("(arith.mulf %a, %b) : f32", r"\1 {raddle.tf32} : f32", plain(p, "f32"))
    run = raddle.compare(text, *draw(p, rng), tolerance=TOLERANCES["f16"])
    assert run.stats["launches"] == 1
    assert run.stats["mma_flops"] >= 2 * 2 * 70 * 150 * (24 + 40)


@pytest.mark.parametrize("size", [20, 256])
def test_head_sizes_in_f32(raddle, rng, size):
    p = program(b=1, m=20, n=40, d=size, e=size)
    check(raddle, rng, p, plain(p, "f32"), "sm_80")


@pytest.mark.parametrize("arch", ARCHES)
def test_dynamic_lengths(raddle, rng, arch):
    p = program("bmn")
    artifact = raddle.scratch / "attention.so"
    raddle.succeed(
        "compile", raddle.save(plain(p, mask=hide_future)), "--arch", arch, "-o", artifact
    )
    for b, m, n in [(2, 131, 257), (1, 1, 1), (3, 5, 0), (0, 7, 7), (1, 0, 9)]:
        p.extents |= {"b": b, "m": m, "n": n}
        q, k, v = draw(p, rng)
        want = numpy_attention(q, k, v, is_causal=True) if n else np.zeros_like(q)
        assert_close(raddle.run(artifact, q, k, v, arch=arch).result, want, TOLERANCES["f16"])


@pytest.mark.parametrize("arch", ARCHES)
def test_large_scores_and_nan(raddle, rng, arch):
    p = program()
    text = plain(p)
    q, k, v = draw(p, rng)
    q *= 100
    q[0, 3, 5] = np.nan
    run = check(raddle, rng, p, text, arch, arguments=[q, k, v])
    assert np.isnan(run.result).any(axis=-1).sum() == 1


# Masks.


def window(p, scores):
    keep = p.map(
        [],
        "mn",
        "i1",
        "arith.subi @m, @n : index",
        f"arith.cmpi slt, $0, {p.constant(40, 'index')} : index",
        "arith.cmpi ule, @n, @m : index",
        "arith.andi $1, $2 : i1",
    )
    return p.where(keep, scores, -INF)


def add_upper_triangle(p, scores, fill=-INF):
    """From two vectors of positions, as PyTorch's `triu` is decomposed."""
    rows, keys = (p.map([], a, "i64", f"arith.index_cast @{a} : index to i64") for a in "mn")
    gap = p.map([keys, rows], "mn", "i64", "arith.subi %a, %b : i64")
    above = p.map([gap], "mn", "i1", f"arith.cmpi sge, %a, {p.constant(1, 'i64')} : i64")
    return p.apply("arith.addf", scores, p.where(above, p.fill(fill, "mn", "f32"), 0))


def compare_ones_with_zero(p, scores):
    ones = p.where(causal(p), p.fill(1, "mn", "f32"), 0)
    hide = p.map([ones], "mn", "i1", f"arith.cmpf oeq, %a, {p.constant(0)} : f32")
    text = f"arith.select %a, {p.constant(-INF)}, %b : f32"
    return p.map([hide, scores], "bmn", "f32", text)


def within_lengths(p, scores):
    body = "arith.index_cast @n : index to i64", "arith.cmpi slt, $0, %a : i64"
    return p.where(p.map([p.argument("b", "i64")], "bn", "i1", *body), scores, -INF)


SKIPPING_MASKS = {
    "causal": hide_future,
    "window": window,
    "added": add_upper_triangle,
    "added_lowest": lambda p, scores: add_upper_triangle(p, scores, LOWEST),
    "finite": lambda p, scores: p.where(causal(p), scores, -1e9),
    "ones": compare_ones_with_zero,
    "lengths": within_lengths,
    "causal_then_bias": lambda p, s: p.apply(
        "arith.addf", hide_future(p, s), p.argument("mn", "f32")
    ),
}


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("mask", SKIPPING_MASKS)
def test_masked_tiles_are_skipped(raddle, rng, arch, mask):
    """Keys past 256 are masked for all queries, so their NaNs are not even read."""
    p = program(b=1, m=140, n=400, d=8, e=8)
    text = plain(p, mask=SKIPPING_MASKS[mask])
    arguments = draw(p, rng)
    if mask == "lengths":
        arguments[3][:] = 133
    want = raddle.reference(text, *arguments).result
    arguments[2][:, 256:] = np.nan
    run = raddle.run(text, *arguments, arch=arch)
    assert_close(run.result, want, TOLERANCES["f16"])
    assert run.stats["launches"] == 1


def soft_cap(p, scores):
    return p.apply("arith.mulf", p.apply("math.tanh", p.apply("arith.divf", scores, 2)), 2)


OTHER_SCORINGS = {
    "stored_mask": lambda p, s: p.where(p.argument("mn", "i1"), s, -INF),
    "bias": lambda p, s: p.apply("arith.addf", s, p.cast(p.argument("bmn", "f16"), "f32")),
    "soft_cap": lambda p, s: hide_future(p, soft_cap(p, s)),
    # No longer a mask: tanh makes -1 of -inf.
    "capped_mask": lambda p, s: soft_cap(p, hide_future(p, s)),
    "negative_scale": lambda p, s: p.apply("arith.mulf", s, -1.5),
    "scale_for_each_batch": lambda p, s: p.apply("arith.mulf", s, p.argument("b", "f32")),
    "mild_fill": lambda p, s: p.where(causal(p), s, -2),
    "rounded": lambda p, s: p.cast(p.cast(s, "f16"), "f32"),
}


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("scoring", OTHER_SCORINGS)
def test_scoring(raddle, rng, arch, scoring):
    p = program(n=151 if scoring == "stored_mask" else 150)
    check(raddle, rng, p, plain(p, mask=OTHER_SCORINGS[scoring]), arch)


def hide_first_rows(p, scores, fill=-INF):
    """The first five queries see no key."""
    body = f"arith.addi @n, {p.constant(5, 'index')} : index", "arith.cmpi sle, $0, @m : index"
    return p.where(p.map([], "mn", "i1", *body), scores, fill)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("fill", [-INF, -1e9, LOWEST])
def test_rows_that_see_no_key(raddle, rng, arch, fill):
    """With -inf they are NaN, and with a finite fill they are the mean of the values."""
    p = program()
    run = check(raddle, rng, p, plain(p, mask=lambda p, s: hide_first_rows(p, s, fill)), arch)
    assert np.isnan(run.result[:, :5]).all() == (fill == -INF)


def guard_by_any(p, scores):
    """PyTorch's safe softmax."""
    hidden = p.map([scores], "bmn", "i1", f"arith.cmpf oeq, %a, {p.constant(-INF)} : f32")
    seen = p.map([hidden], "bmn", "i1", f"arith.xori %a, {p.constant(1, 'i1')} : i1")
    return p.where(p.reduce("arith.ori", seen, "bm1", 0), p.softmax(scores, "n"), 0)


def guard_maximum_and_sum(p, scores):
    maximum = p.reduce("arith.maximumf", scores, "bm", -INF)
    is_finite = p.map([maximum], "bm", "i1", f"arith.cmpf ogt, %a, {p.constant(-INF)} : f32")
    shift = p.map([p.where(is_finite, maximum, 0)], "bmn", "f32")
    powers = p.apply("math.exp", p.apply("arith.subf", scores, shift))
    total = p.apply("arith.maximumf", p.reduce("arith.addf", powers, "bm", 0), 1e-30)
    return p.apply("arith.divf", powers, total)


@pytest.mark.parametrize("guard", [guard_by_any, guard_maximum_and_sum])
def test_guards_give_zero_for_rows_that_see_no_key(raddle, rng, guard):
    p = program()
    q, k, v = operands(p)
    text = p.finish(weigh(p, guard(p, hide_first_rows(p, scaled_scores(p, q, k))), v))
    assert not check(raddle, rng, p, text).result[:, :5].any()


# Spellings.


def normalized_afterwards(p):
    q, k, v = operands(p)
    powers, maximum = exponentials(p, scaled_scores(p, q, k))
    total = p.reduce("arith.addf", powers, "bm1", 0)
    context = p.apply("arith.divf", p.product(p.cast(powers, "f16"), v, "bme"), total)
    log_sum = p.apply("arith.addf", maximum, p.apply("math.log", total))
    return p.finish(p.cast(context, "f16"), p.merge(log_sum, "m1", "M"))


def shifted_by_log_sum(p):
    q, k, v = operands(p)
    scores = scaled_scores(p, q, k)
    powers, maximum = exponentials(p, scores)
    total = p.reduce("arith.addf", powers, "bm1", 0)
    log_sum = p.apply("arith.addf", maximum, p.apply("math.log", total))
    return p.finish(
        weigh(p, p.apply("math.exp", p.apply("arith.subf", scores, log_sum)), v), log_sum
    )


def scaled_queries_and_base_two(p):
    q, k, v = operands(p)
    q = p.cast(p.apply("arith.mulf", p.cast(q, "f32"), 0.3), "f16")
    scores = p.product(q, k, "bmn")
    shifted = p.apply("arith.subf", scores, p.reduce("arith.maxnumf", scores, "bm", -INF))
    powers = p.apply("math.exp2", p.apply("arith.mulf", shifted, 1.25))
    weights = p.apply("arith.divf", powers, p.reduce("arith.addf", powers, "bm", 0))
    return p.finish(weigh(p, weights, v))


def heads_inside_tokens(p):
    """As a framework has it: heads are split off, moved out, merged with the batch, and back."""
    p.extents["D"] = p.extents["h"] * p.extents["d"]
    q, k, v = (p.split(p.argument(f"b{a}D", "f16"), "D", f"h{c}") for a, c in ["md", "nd", "ne"])
    q, k, v = (
        p.merge(p.map([t], axes, "f16"), "bh", "B")
        for t, axes in [(q, "bhmd"), (k, "bhdn"), (v, "bhne")]
    )
    scores = p.apply(
        "arith.addf", p.split(scaled_scores(p, q, k), "B", "bh"), p.argument("hn", "f32")
    )
    context = weigh(p, p.merge(p.softmax(scores, "n"), "bh", "B"), v)
    return p.finish(p.merge(p.map([p.split(context, "B", "bh")], "bmhe", "f16"), "he", "D"))


def keys_along_the_rows(p):
    q, k, v = (p.argument(axes, "f16") for axes in ["bdm", "bdn", "ben"])
    weights = p.softmax(p.product(k, q, "bnm"), "n")
    return p.finish(p.product(v, p.cast(weights, "f16"), "bem"))


def softmax_of_a_matrix(p):
    q, k, v = operands(p)
    weights = p.softmax(p.merge(scaled_scores(p, q, k), "bm", "R"), "n")
    return p.finish(weigh(p, p.split(weights, "R", "bm"), v))


def accumulated(p):
    """Into a bias and a residual, with a sink that takes some of the weight."""
    q, k, v = operands(p)
    scores = p.product(q, k, p.argument("bmn", "f32"))
    sink = p.map([p.argument("b", "f32")], "bm", "f32")
    maximum = p.generic([scores], sink, "arith.maximumf %a, %b : f32")
    powers = p.apply("math.exp", p.apply("arith.subf", scores, maximum))
    total = p.reduce("arith.addf", powers, "bm", 0)
    total = p.apply("arith.addf", total, p.apply("math.exp", p.apply("arith.subf", sink, maximum)))
    weights = p.cast(p.apply("arith.divf", powers, total), "f16")
    return p.finish(p.product(weights, v, p.argument("bme", "f32")))


def weights_left_in_f32(p):
    q, k, v = operands(p)
    return p.finish(p.product(p.softmax(scaled_scores(p, q, k), "n"), v, "bme"))


def repeated_keys(p):
    p.extents["H"] = p.extents["h"] * p.extents["g"]
    q = p.merge(p.argument("bHmd", "f16"), "bH", "B")
    k, v = (p.map([p.argument(f"bhn{a}", "f16")], f"bhgn{a}", "f16") for a in "de")
    k, v = (p.merge(p.merge(t, "hg", "H"), "bH", "B") for t in (k, v))
    return p.finish(weigh(p, p.softmax(hide_future(p, scaled_scores(p, q, k)), "n"), v))


def grouped_queries(p):
    q, k, v = (p.argument(axes, "f16") for axes in ["bgmd", "bnd", "bne"])
    return p.finish(weigh(p, p.softmax(hide_future(p, scaled_scores(p, q, k)), "n"), v))


SPELLINGS = [
    *(normalized_afterwards, shifted_by_log_sum, scaled_queries_and_base_two),
    *(heads_inside_tokens, keys_along_the_rows, softmax_of_a_matrix, accumulated),
    *(weights_left_in_f32, repeated_keys, grouped_queries),
]


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("spell", SPELLINGS)
def test_spelling(raddle, rng, arch, spell):
    p = program(m=40, n=72)
    check(raddle, rng, p, spell(p), arch)


@pytest.mark.parametrize("spell", [heads_inside_tokens, repeated_keys, normalized_afterwards])
def test_spelling_with_dynamic_shapes(raddle, rng, spell):
    p = program("bmn", m=33, n=47)
    check(raddle, rng, p, spell(p))


def test_one_attention_feeds_another(raddle, rng):
    p = program(m=40, n=72)
    q, k, v = operands(p)
    first = weigh(p, p.softmax(scaled_scores(p, q, k), "n"), v)
    q = replace(first, axes="bmd")
    second = weigh(p, p.softmax(scaled_scores(p, q, k), "n"), v)
    check(raddle, rng, p, p.finish(p.apply("arith.addf", first, second)), launches=2)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("m", "n", "size"), [(1, 8, 8), (40, 72, 16), (1, 600, 16), (0, 16, 16)])
def test_in_a_loop_that_the_data_ends(raddle, rng, arch, m, n, size):
    p = program(b=1, m=m, n=n, d=size, e=size)
    q, k, v = operands(p)
    limit = p.argument("1", "i64")
    zero, one = p.constant(0, "index"), p.constant(1, "index")
    trips = p.emit(f"tensor.extract {limit.name}[{zero}] : {limit.type}")
    trips = p.emit(f"arith.index_cast {trips} : i64 to index")
    loop = p.emit(
        f"scf.for %i = {zero} to {trips} step {one} iter_args(%q = {q.name}) -> {q.type} {{"
    )
    weights = p.softmax(scaled_scores(p, replace(q, name="%q"), k), "n")
    result = weigh(p, weights, v)
    p.lines.append(f"scf.yield {result.name} : {q.type} }}")
    arguments = *draw(p, rng)[:3], np.array([3])
    raddle.compare(p.finish(replace(q, name=loop)), *arguments, arch=arch, tolerance=5e-3)


def test_the_used_part_of_a_short_cache_is_not_split(raddle, rng):
    program = """
    !cache = tensor<96x32xf32>
    !seen = tensor<?x32xf32>
    !head = tensor<32xf32>
    !scores = tensor<?xf32>
    func.func @main(%q: !head, %keys: !cache, %values: !cache, %length: tensor<index>) -> !head {
      %zero = arith.constant 0.0 : f32
      %nothing = arith.constant dense<0.0> : !head
      %n = tensor.extract %length[] : tensor<index>
      %k = tensor.extract_slice %keys[0, 0] [%n, 32] [1, 1] : !cache to !seen
      %v = tensor.extract_slice %values[0, 0] [%n, 32] [1, 1] : !cache to !seen
      %zeros = tensor.splat %zero[%n] : !scores
      %s = linalg.matvec ins(%k, %q : !seen, !head) outs(%zeros : !scores) -> !scores
      %w = linalg.softmax dimension(0) ins(%s : !scores) outs(%zeros : !scores) -> !scores
      %r = linalg.vecmat ins(%w, %v : !scores, !seen) outs(%nothing : !head) -> !head
      return %r : !head
    }"""
    q, k, v = (rng.standard_normal(shape, np.float32) for shape in [32, (96, 32), (96, 32)])
    stats = raddle.compare(program, q, k, v, np.array(77), tolerance=1e-4).stats
    assert stats["launches"] <= 2 and stats["temp_bytes"] <= 1024


# What only looks like attention.


def weights_are_returned(p, scores, v):
    weights = p.softmax(scores, "n")
    return weigh(p, weights, v), weights


def softmax_over_the_queries(p, scores, v):
    return (weigh(p, p.softmax(scores, "m"), v),)


def weights_are_masked(p, scores, v):
    return (weigh(p, p.where(causal(p), p.softmax(scores, "n"), 0), v),)


def sum_of_another_row(p, scores, v):
    powers, _ = exponentials(p, scores)
    total = p.reduce("arith.addf", powers, "bm", 0)
    return (weigh(p, p.apply("arith.divf", powers, replace(total, axes="bn")), v),)


def weights_are_offset(p, scores, v):
    return (weigh(p, p.apply("arith.addf", p.softmax(scores, "n"), 0.01), v),)


@pytest.mark.parametrize(
    "finish",
    [
        *(weights_are_returned, softmax_over_the_queries, weights_are_masked),
        *(sum_of_another_row, weights_are_offset),
    ],
)
def test_lookalikes_keep_their_values(raddle, rng, finish):
    p = program(m=24, n=24)
    q, k, v = operands(p, "f32")
    text = p.finish(*finish(p, scaled_scores(p, q, k), v))
    assert raddle.compare(text, *draw(p, rng), tolerance=1e-4).stats["launches"] > 1


# Decoding.


@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize("dynamic", ["", "bn"])
def test_keys_are_split_among_blocks(raddle, rng, element, dynamic):
    """Some splits of the shorter sequence have no keys at all."""
    p = program(dynamic, m=1, n=1100)
    q, k, v = operands(p, element)
    powers, maximum = exponentials(p, within_lengths(p, scaled_scores(p, q, k)))
    total = p.reduce("arith.addf", powers, "bm1", 0)
    text = p.finish(weigh(p, p.apply("arith.divf", powers, total), v), total, maximum)
    arguments = [*draw(p, rng)[:3], np.array([1090, 70])]
    run = check(raddle, rng, p, text, launches=2, arguments=arguments)
    assert run.stats["threads"] >= 2 * 8 * 32


def test_one_program_serves_prompts_and_decoding(raddle, rng):
    p = program("mn", b=1, h=1, g=4)
    text = repeated_keys(p)
    for m, n, launches in [(2, 700, 2), (5, 700, 1), (2, 100, 1)]:
        p.extents |= {"m": m, "n": n}
        check(raddle, rng, p, text, launches=launches)


@pytest.mark.parametrize("group", [4, 7])
def test_heads_of_a_group_read_their_keys_once(raddle, rng, group):
    p = program(m=1, n=256, g=group)
    p.extents["H"] = p.extents["h"] * group
    q = p.merge(p.argument("bHmd", "f16"), "bH", "B")
    k, v = (p.map([p.argument(f"bhn{a}", "f16")], f"bhgn{a}", "f16") for a in "de")
    k, v = (p.merge(p.merge(t, "hg", "H"), "bH", "B") for t in (k, v))
    run = check(raddle, rng, p, p.finish(weigh(p, p.softmax(scaled_scores(p, q, k), "n"), v)))
    assert run.stats["mma_flops"] == 2 * 2 * (2 * 16 * 256 * (16 + 16))


# Schedules and resources.


@pytest.mark.parametrize(("element", "size"), [("f16", 32), ("f32", 16)])
def test_every_candidate_is_right(raddle, element, size):
    p = program(b=1, m=140, n=300, d=size, e=size)
    source = raddle.save(plain(p, element, window))
    done = raddle.command("tune", source, "--verify", "--device", "sim", "-o", "record.json")
    assert done.returncode == 0 and "rejected" not in done.stdout + done.stderr
    assert raddle.succeed("tune", source, "--list").count("attention keys") >= 7


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("size", [64, 128, 256])
def test_long_sequences_do_not_spill(raddle, arch, size):
    p = program(b=32, m=16384, n=16384, d=size, e=size)
    (kernel,) = raddle.kernels(plain(p, "bf16", hide_future), arch)
    assert (kernel["spills"], kernel["stack"]) == ("0", "0")

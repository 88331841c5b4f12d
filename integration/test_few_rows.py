"""Products with 1 to 16 rows: their values, and that each weight is read once, in vectors."""

import numpy as np
import pytest
from harness import assert_close, to_bf16
from test_schedules import DTYPES, draw, tensor, widened


def product(x, w, y, layout="mk,nk->mn", dynamic=""):
    """`y += x * w`, for (shape, element) pairs. The axes in `dynamic` are so in the types."""
    axes = layout.replace("->", ",").split(",")
    loops = list(dict.fromkeys(axes[2] + axes[0] + axes[1]))
    types = [
        tensor(["?" if axis in dynamic else n for axis, n in zip(own, shape, strict=True)], element)
        for own, (shape, element) in zip(axes, (x, w, y), strict=True)
    ]
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(own)})>" for own in axes)
    return f"""
    func.func @main(%x: {types[0]}, %w: {types[1]}, %y: {types[2]}) -> {types[2]} {{
      %r = linalg.contract indexing_maps = [{maps}]
          ins(%x, %w : {types[0]}, {types[1]}) outs(%y : {types[2]}) -> {types[2]}
      return %r : {types[2]}
    }}"""


def make(rng, layout, sizes, elements, dynamic=""):
    """Returns the program, its arguments and its result."""
    shapes = [[sizes[axis] for axis in own] for own in layout.replace("->", ",").split(",")]
    operands = list(zip(shapes, elements.split(), strict=True))
    x, w, y = (draw(rng, *operand) for operand in operands)
    want = np.einsum(layout, widened(x), widened(w)) + widened(y)
    return product(*operands, layout, dynamic), (x, w, y), want.astype(DTYPES[operands[2][1]])


def check(raddle, rng, *problem, arch="sm_90", **options):
    program, arguments, want = make(rng, *problem, **options)
    run = raddle.run(program, *arguments, arch=arch)
    assert_close(run.result, want, 0)
    return run.stats


def names(raddle, program):
    return " ".join(kernel["kernel"] for kernel in raddle.kernels(program))


LAYOUTS = ["mk,nk->mn", "mk,kn->mn", "nk,km->nm", "kn,mk->nm"]
ELEMENTS = ["f16 f16 f32", "bf16 bf16 f32", "i8 i8 i32", "f16 i8 f32", "f32 f32 f32"]


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("elements", ELEMENTS)
@pytest.mark.parametrize("rows", [1, 4, 16])
def test_weights_are_read_once_in_vectors(raddle, rng, layout, elements, rows):
    sizes = {"m": rows, "n": 256, "k": 1024}
    stats = check(raddle, rng, layout, sizes, elements)
    assert stats["launches"] <= 2
    assert stats["threads"] >= 1024
    assert stats["access_bytes"] >= 14
    if "i8" not in elements:
        assert stats["bank_conflicts"] == 0
    if rows > 1 and "f32 f32" not in elements:
        assert stats["mma_flops"] >= 2 * rows * 256 * 1024


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("elements", [*ELEMENTS, "f64 f64 f64", "f32 f16 f32"])
@pytest.mark.parametrize(("rows", "columns", "k"), [(3, 45, 333), (11, 80, 208)])
def test_ragged_shapes(raddle, rng, layout, elements, rows, columns, k):
    check(raddle, rng, layout, {"m": rows, "n": columns, "k": k}, elements, arch="sm_80")


@pytest.mark.parametrize("layout", ["bmk,bnk->bmn", "bmk,bkn->bmn", "bmk,nk->bmn", "mjk,bjnk->bmn"])
def test_batches_and_several_axes(raddle, rng, layout):
    sizes = {"b": 3, "m": 5, "n": 40, "j": 3, "k": 48}
    program, _, _ = make(rng, layout, sizes, "f16 f16 f32")
    assert "few_rows" in names(raddle, program)
    check(raddle, rng, layout, sizes, "f16 f16 f32")


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("elements", ["f16 f16 f32", "f32 f32 f32"])
def test_few_columns_with_a_long_k_are_split(raddle, rng, layout, elements):
    stats = check(raddle, rng, layout, {"m": 4, "n": 32, "k": 32768 + 24}, elements)
    assert stats["launches"] == 2
    assert stats["threads"] >= 4096


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("elements", ["f16 f16 f32", "f32 f32 f32"])
def test_a_call_decides_whether_rows_are_few(raddle, rng, tmp_path, layout, elements):
    program, _, _ = make(rng, layout, {"m": 1, "n": 1, "k": 1}, elements, dynamic="mnk")
    assert "few_rows" in names(raddle, program)
    artifact = tmp_path / "product.so"
    raddle.succeed("compile", raddle.save(program), "-o", artifact, "--arch", "sm_90")
    for m, n, k in [(0, 8, 8), (1, 72, 200), (16, 64, 128), (17, 64, 64), (2, 8, 0), (5, 33, 71)]:
        _, arguments, want = make(rng, layout, {"m": m, "n": n, "k": k}, elements)
        assert_close(raddle.run(artifact, *arguments).result, want, 0)


def test_an_infinity_stays_in_its_row_and_column(raddle, rng):
    program, (x, w, y), _ = make(rng, "mk,kn->mn", {"m": 3, "n": 40, "k": 100}, "f16 f16 f32")
    x, w = np.abs(x) + 1, np.abs(w) + 1
    x[2, 99] = w[99, 39] = np.inf
    assert_close(raddle.run(program, x, w, y).result, x.astype(y.dtype) @ w.astype(y.dtype) + y, 0)


@pytest.mark.parametrize("rows", [1, 4, 16])
@pytest.mark.parametrize(("element", "dynamic"), [("f16", False), ("bf16", False), ("f16", True)])
def test_grouped_dequantization_and_an_epilogue_are_one_kernel(raddle, rng, rows, element, dynamic):
    m = "?" if dynamic else rows
    x, y = tensor((m, 512), element), tensor((m, 160), "f32")
    q, scales, w = (
        tensor((160, 4, 128), "i8"),
        tensor((160, 4), element),
        tensor((160, 512), element),
    )
    grouped = tensor((160, 4, 128), element)
    program = f"""
    #all = affine_map<(n, g, k) -> (n, g, k)>
    func.func @main(%x: {x}, %q: {q}, %scales: {scales}) -> {y} {{
      %empty = tensor.empty() : {grouped}
      %grouped = linalg.generic {{
          indexing_maps = [#all, affine_map<(n, g, k) -> (n, g)>, #all],
          iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%q, %scales : {q}, {scales}) outs(%empty : {grouped}) {{
      ^bb0(%level: i8, %scale: {element}, %unused: {element}):
        %float = arith.sitofp %level : i8 to {element}
        %weight = arith.mulf %float, %scale : {element}
        linalg.yield %weight : {element}
      }} -> {grouped}
      %w = tensor.collapse_shape %grouped [[0], [1, 2]] : {grouped} into {w}
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %m = tensor.dim %x, %c0 : {x}
      %zeros = tensor.splat %zero{"[%m]" * dynamic} : {y}
      %sums = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
          affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
          ins(%x, %w : {x}, {w}) outs(%zeros : {y}) -> {y}
      %r = arith.maximumf %sums, %zeros : {y}
      return %r : {y}
    }}"""
    x = draw(rng, (rows, 512), element)
    q = rng.integers(-128, 128, (160, 4, 128), np.int8)
    scales = 2.0 ** rng.integers(-3, 1, (160, 4))
    want = np.maximum(widened(x) @ (q * scales[..., None]).reshape(160, 512).T, 0)
    scales = to_bf16(scales) if element == "bf16" else scales.astype(np.float16)
    run = raddle.run(program, x, q, scales)
    assert_close(run.result, want.astype(np.float32), 0)
    assert run.stats["launches"] == 1
    assert run.stats["footprint_bytes"] <= 1.02 * (
        x.nbytes + q.nbytes + scales.nbytes + run.result.nbytes
    )
    assert run.stats["mma_flops"] >= 2 * rows * 160 * 512


@pytest.mark.parametrize("rows", [0, 16, 17])
def test_byte_weights_are_widened_first_only_for_many_rows(raddle, rng, rows):
    sizes = {"m": rows, "n": 256, "k": 512}
    stats = check(raddle, rng, "mk,nk->mn", sizes, "f16 i8 f32", dynamic="m")
    assert (stats["footprint_bytes"] < 2 * 256 * 512) == (rows == 16)


@pytest.mark.parametrize("element", ["i8", "f16"])
def test_unsigned_weights(raddle, rng, element):
    sums = "i32" if element == "i8" else "f32"
    program = product(((4, 64), element), ((32, 64), "i8"), ((4, 32), sums))
    program = program.replace("ins(", "{cast = #linalg.type_fn<cast_unsigned>} ins(")
    w = rng.integers(-128, 128, (32, 64), np.int8)
    raddle.compare(program, draw(rng, (4, 64), element), w, draw(rng, (4, 32), sums), tolerance=0)


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("cast", ["sitofp", "uitofp"])
def test_every_byte_converts_exactly(raddle, element, cast):
    result = tensor([256], element)
    program = f"""
    func.func @main(%x: tensor<256xi8>) -> {result} {{
      %r = arith.{cast} %x : tensor<256xi8> to {result}
      return %r : {result}
    }}"""
    x = np.arange(256, dtype=np.uint8)
    got = widened(raddle.run(program, x.view(np.int8)).result)
    want = x.view(np.int8) if cast == "sitofp" else x
    assert got.astype(np.float64).tobytes() == want.astype(np.float64).tobytes()


def test_one_row_meets_many_columns_of_halves_on_the_tensor_cores(raddle, rng):
    program, arguments, want = make(rng, "mk,nk->mn", {"m": 1, "n": 2056, "k": 520}, "f16 f16 f32")
    run = raddle.run(program, *arguments)
    assert_close(run.result, want, 0)
    assert run.stats["launches"] == 1 and run.stats["mma_flops"] > 0

"""Contractions of every layout, on each kernel. Small integers make them exact."""

import numpy as np
import pytest
from harness import assert_close, to_bf16
from matrix_moves import Moves
from test_schedules import draw, tensor, widened
from test_tune import try_all

F16, F32 = np.float16, np.float32
CASTS = {"f16": "arith.extf", "bf16": "arith.extf", "i8": "arith.sitofp"}


@pytest.fixture(autouse=True)
def few_multiprocessors(monkeypatch):
    """Persistent blocks then take several tasks each."""
    monkeypatch.setenv("RADDLE_SIM_MULTIPROCESSORS", "6")


class Einsum:
    """`c + a . b` as a generic, for a spelling such as "mk,kn->mn". `dynamic` names loops."""

    def __init__(self, spelling, sizes, elements=("f16", "f16", "f32"), dynamic="", product=""):
        self.spelling, self.elements = spelling, elements
        axes = spelling.replace("->", ",").split(",")
        self.shapes = [[sizes[loop] for loop in each] for each in axes]
        a, b, c = (
            tensor(["?" if loop in dynamic else sizes[loop] for loop in each], element)
            for each, element in zip(axes, elements, strict=True)
        )
        maps = (f"affine_map<({', '.join(sizes)}) -> ({', '.join(each)})>" for each in axes)
        kinds = ('"parallel"' if loop in axes[2] else '"reduction"' for loop in sizes)
        total = elements[2]
        kind = "i" if total == "i32" else "f"
        widen = {"i8": "arith.extsi"} if kind == "i" else CASTS
        casts = [
            f"arith.bitcast %{name} : {total} to {total}"
            if element == total
            else f"{widen[element]} %{name} : {element} to {total}"
            for name, element in zip("xy", elements, strict=False)
        ]
        self.program = f"""
        func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
          %r = linalg.generic {{indexing_maps = [{", ".join(maps)}],
                               iterator_types = [{", ".join(kinds)}]}}
              ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
          ^bb0(%x: {elements[0]}, %y: {elements[1]}, %sum: {total}):
            %left = {casts[0]}
            %right = {casts[1]}
            %product = arith.mul{kind} %left, %right {product} : {total}
            %next = arith.add{kind} %sum, %product : {total}
            linalg.yield %next : {total}
          }} -> {c}
          return %r : {c}
        }}"""

    def draw(self, rng):
        return [draw(rng, s, e) for s, e in zip(self.shapes, self.elements, strict=True)]

    def check(self, raddle, rng, arch="sm_90"):
        a, b, c = self.draw(rng)
        run = raddle.run(self.program, a, b, c, arch=arch)
        want = widened(c) + np.einsum(self.spelling, widened(a), widened(b), optimize=True)
        assert_close(run.result, to_bf16(want) if c.dtype.kind == "V" else want.astype(c.dtype), 0)
        return run.stats


@pytest.mark.parametrize("spelling", ["mk,kn->mn", "mk,nk->mn", "km,kn->mn", "km,nk->nm"])
@pytest.mark.parametrize("elements", [("f16", "f16", "f16"), ("bf16", "bf16", "f32")])
def test_each_orientation_takes_bulk_copies(raddle, rng, spelling, elements):
    stats = Einsum(spelling, dict(m=200, n=328, k=136), elements).check(raddle, rng)
    assert stats["wgmma_flops"] == stats["mma_flops"] > 0
    assert stats["tma_bytes"] >= 2 * 136 * (200 + 328)
    assert stats["bank_conflicts"] == 0


@pytest.mark.parametrize(
    ("spelling", "sizes"),
    [
        ("bmk,kn->bmn", dict(b=3, m=50, n=72, k=64)),
        ("mbk,nbk->bmn", dict(b=3, m=70, n=73, k=40)),
        ("bhmd,hdn->bmn", dict(b=2, m=128, n=64, h=3, d=64)),
        ("bhmd,hdn->bmn", dict(b=2, m=72, n=64, h=3, d=24)),
        ("gmk,hnk->gmhn", dict(g=2, m=40, h=3, n=64, k=72)),
    ],
)
@pytest.mark.parametrize("dynamic", ["", "bgm"])
def test_batches_and_several_loops_to_a_side(raddle, rng, spelling, sizes, dynamic):
    stats = Einsum(spelling, sizes, ("f16", "f16", "f16"), dynamic).check(raddle, rng)
    assert stats["wgmma_flops"] > 0


@pytest.mark.parametrize(
    ("m", "n", "k", "is_aligned"),
    [(300, 264, 72, True), (17, 8, 8, True), (40, 64, 0, True), (70, 66, 33, False)],
)
def test_alignment_is_decided_at_run_time(raddle, rng, m, n, k, is_aligned):
    stats = Einsum("mk,kn->mn", dict(m=m, n=n, k=k), dynamic="mnk").check(raddle, rng)
    assert (stats["wgmma_flops"] > 0) == (is_aligned and k > 0)
    assert stats["mma_flops"] >= 2 * m * n * k


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize(("k", "dynamic"), [(8200, ""), (5000, "k"), (72, "k")])
def test_long_k_is_split(raddle, rng, arch, element, k, dynamic):
    product = Einsum("km,kn->mn", dict(m=72, n=40, k=k), (element, element, "f32"), dynamic)
    assert product.check(raddle, rng, arch)["launches"] == 2


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("spelling", ["mk,kn->mn", "mk,nk->mn", "km,kn->mn"])
@pytest.mark.parametrize(
    ("elements", "product"),
    [
        (("f32", "f32", "f32"), "{raddle.tf32}"),
        (("i8", "i8", "i32"), ""),
        (("bf16", "i8", "f32"), ""),
    ],
)
def test_other_types_reach_the_tensor_cores(raddle, rng, arch, spelling, elements, product):
    sizes = dict(m=80, n=144, k=112)
    assert Einsum(spelling, sizes, elements, product=product).check(raddle, rng, arch)["mma_flops"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "elements", ["f16 f16 f32", "bf16 bf16 f32", "i8 i8 i32", "f16 i8 f32", "f16 bf16 f32"]
)
def test_operands_that_are_widened_as_tensors(raddle, rng, elements, seed):
    *narrow, wide = elements.split()
    arguments = [draw(rng, (40, 48), element) for element in narrow]
    a, b = (Moves(n, widened(x), e) for n, x, e in zip("ab", arguments, narrow, strict=True))
    for moves in a, b:
        moves.add_random(rng, 1)
        moves.cast("arith.extsi" if wide == "i32" else CASTS[moves.element], wide)
        moves.add_random(rng, 2)
    b.pad_to_rows(a.array.shape[1])
    want = (a.array @ b.array).astype(np.int32 if wide == "i32" else F32)
    out = tensor(want.shape, wide)
    program = f"""
    func.func @main(%a: tensor<40x48x{narrow[0]}>, %b: tensor<40x48x{narrow[1]}>, %c: {out})
        -> {out} {{
      {a.text} {b.text}
      %r = linalg.matmul ins({a.value}, {b.value} : {a.type}, {b.type}) outs(%c : {out}) -> {out}
      return %r : {out}
    }}"""
    run = raddle.run(program, *arguments, np.zeros_like(want), arch=["sm_80", "sm_90"][seed % 2])
    assert_close(run.result, want, 0)
    assert (run.stats["mma_flops"] > 0) == (narrow != ["f16", "bf16"])


def test_bytes_are_transposed_with_no_bank_conflicts(raddle, rng):
    product = Einsum("mk,kn->mn", dict(m=128, n=128, k=128), ("i8", "i8", "i32"))
    assert product.check(raddle, rng)["bank_conflicts"] < 0.05


def test_tf32_is_an_option(raddle, rng):
    program = raddle.save(Einsum("mk,nk->mn", dict(m=64, n=64, k=64), ("f32",) * 3).program)
    assert ".tf32.tf32" not in raddle.succeed("compile", program, "--emit", "ptx")
    assert ".tf32.tf32" in raddle.succeed("compile", program, "--emit", "ptx", "--tf32")


@pytest.mark.parametrize(
    ("k", "elements"), [(301, ("f16", "f16", "f32")), (304, ("i8", "i8", "i32"))]
)
def test_a_large_product_packs_operands_that_do_not_suit(raddle, rng, k, elements):
    stats = Einsum("mk,kn->mn", dict(m=1000, n=912, k=k), elements).check(raddle, rng)
    assert stats["wgmma_flops"] > 0 and stats["launches"] <= 3


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_weights_that_are_used_once_are_dequantized_on_the_way(raddle, rng, arch):
    program = """
    #same = affine_map<(n, k) -> (n, k)>
    func.func @main(%x: tensor<40x144xf16>, %q: tensor<200x144xi8>, %scales: tensor<200xf16>,
                    %c: tensor<40x200xf32>) -> tensor<40x200xf32> {
      %empty = tensor.empty() : tensor<200x144xf16>
      %w = linalg.generic {indexing_maps = [#same, affine_map<(n, k) -> (n)>, #same],
                           iterator_types = ["parallel", "parallel"]}
          ins(%q, %scales : tensor<200x144xi8>, tensor<200xf16>)
          outs(%empty : tensor<200x144xf16>) {
      ^bb0(%byte: i8, %scale: f16, %unused: f16):
        %float = arith.sitofp %byte : i8 to f16
        %shifted = arith.addf %float, %scale : f16
        linalg.yield %shifted : f16
      } -> tensor<200x144xf16>
      %r = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
          affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
          ins(%x, %w : tensor<40x144xf16>, tensor<200x144xf16>)
          outs(%c : tensor<40x200xf32>) -> tensor<40x200xf32>
      return %r : tensor<40x200xf32>
    }"""
    shapes = ((40, 144), "f16"), ((200, 144), "i8"), ((200,), "f16"), ((40, 200), "f32")
    stats = raddle.compare(program, *(draw(rng, *s) for s in shapes), arch=arch, tolerance=0).stats
    assert stats["launches"] == 1 and stats["mma_flops"] > 0


def test_an_epilogue_updates_its_input_in_place_and_has_two_results(raddle, rng):
    program = """
    !out = tensor<?x136xf16>
    func.func @main(%a: tensor<?x64xf16>, %b: tensor<64x136xf16>,
                    %residual: !out {bufferization.writable = true}) -> (!out, !out) {
      %r = linalg.matmul ins(%a, %b : tensor<?x64xf16>, tensor<64x136xf16>)
                         outs(%residual : !out) -> !out
      %n = arith.negf %r : !out
      return %r, %n : !out, !out
    }"""
    arguments = (draw(rng, shape, "f16") for shape in ((403, 64), (64, 136), (403, 136)))
    stats = raddle.compare(program, *arguments, tolerance=0).stats
    assert stats["launches"] == 1 and stats["tma_bytes"] > 2 * 2 * 403 * 136


def convolution(layout, batch, side, channels, filters, window, stride, dilation, groups=1):
    """Returns a zero-padded convolution as one generic, and the shapes of its arguments."""
    pad = dilation * (window // 2)
    out = (side + 2 * pad - dilation * (window - 1) - 1) // stride + 1
    rows, columns = (f"{o} * {stride} + {w} * {dilation}" for o, w in ("hi", "wj"))

    def arrange(first, spatial, *others):
        return [*first, *spatial, *others] if layout == "nhwc" else [*first, *others, *spatial]

    shapes = (
        arrange([batch], [side] * 2, groups, channels),
        arrange([groups, filters], [window] * 2, channels),
        arrange([batch], [out] * 2, groups, filters),
    )
    axes = (
        arrange("n", [rows, columns], "g", "c"),
        arrange("gf", "ij", "c"),
        arrange("n", "hw", "g", "f"),
    )
    x, w, y = (tensor(s, e) for s, e in zip(shapes, ("f16", "f16", "f32"), strict=True))
    padded = tensor(arrange([batch], [side + 2 * pad] * 2, groups, channels), "f16")
    pads = arrange([0], [pad] * 2, 0, 0)
    loops = ", ".join(arrange("ngfhw", "ij", "c"))
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in axes)
    kinds = ", ".join(['"parallel"'] * 5 + ['"reduction"'] * 3)
    program = f"""
    func.func @main(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %zero = arith.constant 0.0 : f16
      %padded = tensor.pad %x low{pads} high{pads} {{
      ^bb0(%0: index, %1: index, %2: index, %3: index, %4: index):
        tensor.yield %zero : f16
      }} : {x} to {padded}
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%padded, %w : {padded}, {w}) outs(%y : {y}) {{
      ^bb0(%pixel: f16, %weight: f16, %sum: f32):
        %left = arith.extf %pixel : f16 to f32
        %right = arith.extf %weight : f16 to f32
        %product = arith.mulf %left, %right : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      }} -> {y}
      return %r : {y}
    }}"""
    return program, shapes


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("window", "stride", "dilation", "groups"), [(3, 1, 1, 1), (3, 2, 2, 2), (1, 2, 1, 1)]
)
def test_convolution(raddle, rng, layout, window, stride, dilation, groups):
    program, shapes = convolution(layout, 2, 11, 24, 40, window, stride, dilation, groups)
    arguments = (draw(rng, s, e) for s, e in zip(shapes, ("f16", "f16", "f32"), strict=True))
    stats = raddle.compare(program, *arguments, tolerance=0).stats
    assert stats["launches"] == 1
    assert stats["wgmma_flops" if layout == "nhwc" else "mma_flops"] > 0


@pytest.mark.parametrize(("layout", "channels", "window"), [("nchw", 64, 3), ("nhwc", 3, 13)])
def test_a_large_convolution_is_packed_channels_last(raddle, rng, layout, channels, window):
    program, shapes = convolution(layout, 3, 38, channels, 128, window, 1, 1)
    x, w, y = (draw(rng, s, e) for s, e in zip(shapes, ("f16", "f16", "f32"), strict=True))
    run = raddle.run(program, x, w, y)
    spatial = (1, 2) if layout == "nhwc" else (3, 4)
    pads = [(window // 2,) * 2 if axis in spatial else (0, 0) for axis in range(5)]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, pads), (window,) * 2, spatial)
    spelling = "nhwgcij,gfijc->nhwgf" if layout == "nhwc" else "ngchwij,gfcij->ngfhw"
    want = y + np.einsum(spelling, windows.astype(F32), w.astype(F32), optimize=True)
    assert_close(run.result, want, 0)
    assert run.stats["wgmma_flops"] > 0


@pytest.mark.parametrize("copies", ["bulk", "by threads"])
def test_every_tile_when_blocks_take_several_tasks(raddle, copies):
    if copies == "bulk":
        program = """
        !sums = tensor<616x776xf32>
        func.func @main(%a: tensor<616x328xf16>, %b: tensor<328x776xf16>) -> tensor<616x776xf16> {
          %zeros = arith.constant dense<0.0> : !sums
          %sums = linalg.matmul ins(%a, %b : tensor<616x328xf16>, tensor<328x776xf16>)
                                outs(%zeros : !sums) -> !sums
          %r = arith.truncf %sums : !sums to tensor<616x776xf16>
          return %r : tensor<616x776xf16>
        }"""
    else:
        program, _ = convolution("nhwc", 2, 19, 32, 200, 3, 1, 1)
    tried = try_all(raddle, program)
    for feature in ("turns=1", "turns=2", "cluster=2", "n=256", "splits=2"):
        assert any(feature in name for name in tried)

"""Each schedule at awkward sizes: its values, and the counters that show it was the one used."""

import json

import numpy as np
import pytest
from harness import assert_close, from_bf16, to_bf16

F16, F32 = np.float16, np.float32
DTYPES = {"f16": F16, "f32": F32, "f64": np.float64, "i8": np.int8, "i32": np.int32}


def tensor(shape, element, dynamic=False):
    return f"tensor<{''.join('?x' if dynamic else f'{n}x' for n in shape)}{element}>"


def draw(rng, shape, element):
    """Small integers, whose sums and products are exact in every type."""
    values = rng.integers(-4, 5, shape)
    return to_bf16(values) if element == "bf16" else values.astype(DTYPES[element])


def widened(values):
    return from_bf16(values) if values.dtype.kind == "V" else values.astype(np.float64)


def product(a, b, c, maps=""):
    return f"""
    func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul {maps} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def reduction(x, result, axes, body="arith.addf"):
    return f"""
    func.func @main(%x: {x}, %start: {result}) -> {result} {{
      %r = linalg.reduce {{ {body} }} ins(%x : {x}) outs(%start : {result}) dimensions = {axes}
      return %r : {result}
    }}"""


@pytest.mark.parametrize("count", [0, 1, 7, 4096, 4099])
def test_pointwise_tail(raddle, rng, count):
    program = """
    func.func @main(%x: tensor<?xf16>) -> tensor<?xf32> {
      %r = arith.extf %x : tensor<?xf16> to tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    x = draw(rng, count, "f16")
    assert_close(raddle.run(program, x).result, x.astype(F32), 0)


def test_window_at_an_odd_offset_stays_coalesced(raddle, rng):
    program = """
    func.func @main(%x: tensor<600x601xf32>) -> tensor<599x600xf32> {
      %window = tensor.extract_slice %x[1, 1] [599, 600] [1, 1]
          : tensor<600x601xf32> to tensor<599x600xf32>
      %r = arith.negf %window : tensor<599x600xf32>
      return %r : tensor<599x600xf32>
    }"""
    x = draw(rng, (600, 601), "f32")
    run = raddle.run(program, x)
    assert_close(run.result, -x[1:, 1:], 0)
    assert run.stats["coalescing"] > 0.85


@pytest.mark.parametrize(
    ("shape", "dynamic"), [((96, 200), False), ((96, 200), True), ((37, 9), True)]
)
def test_transpose(raddle, rng, shape, dynamic):
    x, y = tensor(shape, "f32", dynamic), tensor(shape[::-1], "f32", dynamic)
    program = f"""
    func.func @main(%x: {x}, %y: {y}) -> {y} {{
      %r = linalg.transpose ins(%x : {x}) outs(%y : {y}) permutation = [1, 0]
      return %r : {y}
    }}"""
    values = rng.standard_normal(shape, F32)
    run = raddle.run(program, values, np.zeros(shape[::-1], F32))
    assert_close(run.result, values.T, 0)
    if shape == (96, 200):
        assert run.stats["coalescing"] == 1 and run.stats["access_bytes"] == 16


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes", "launches"),
    [
        ((301, 12), [1], 1),  # several rows to a warp
        ((70, 1000), [1], 1),  # a row to a warp
        ((66, 5000), [1], 1),  # a row to a block
        ((300001,), [0], 2),  # a row to many blocks
        ((3000, 36), [0], 2),  # columns
        ((5, 70, 24), [1], None),  # a middle axis
        ((6, 10, 40), [0, 2], None),
        ((4, 0), [1], None),
    ],
)
def test_sum(raddle, rng, shape, axes, launches, dynamic):
    kept = [n for axis, n in enumerate(shape) if axis not in axes]
    program = reduction(tensor(shape, "f32", dynamic), tensor(kept, "f32", dynamic), axes)
    x, start = draw(rng, shape, "f32"), draw(rng, kept, "f32")
    run = raddle.run(program, x, start)
    assert_close(run.result, start + x.sum(tuple(axes)), 0)
    assert launches in (None, run.stats["launches"])


@pytest.mark.parametrize(("shape", "axis"), [((67, 1000), 1), ((64, 6000), 1), ((300, 100), 0)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_softmax_in_place_is_one_kernel(raddle, rng, shape, axis, dynamic):
    x = tensor(shape, "f32", dynamic)
    program = f"""
    func.func @main(%x: {x} {{bufferization.writable = true}}) -> {x} {{
      %r = linalg.softmax dimension({axis}) ins(%x : {x}) outs(%x : {x}) -> {x}
      return %r : {x}
    }}"""
    assert raddle.compare(program, rng.standard_normal(shape, F32)).stats["launches"] == 1


@pytest.mark.parametrize("shape", [(40, 333), (2, 70001), (500, 3)])
def test_argmin_takes_the_first_and_lets_the_start_win_ties(raddle, rng, shape):
    program = """
    #row = affine_map<(i, j) -> (i)>
    func.func @main(%x: tensor<?x?xi32>, %low: tensor<?xi32>, %at: tensor<?xi64>) -> tensor<?xi64> {
      %r:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, #row, #row],
                             iterator_types = ["parallel", "reduction"]}
          ins(%x : tensor<?x?xi32>) outs(%at, %low : tensor<?xi64>, tensor<?xi32>) {
      ^bb0(%a: i32, %where: i64, %best: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i64
        %wins = arith.cmpi sgt, %best, %a : i32
        %least = arith.select %wins, %a, %best : i32
        %place = arith.select %wins, %here, %where : i64
        linalg.yield %place, %least : i64, i32
      } -> (tensor<?xi64>, tensor<?xi32>)
      return %r#0 : tensor<?xi64>
    }"""
    x = rng.integers(0, 50, shape, np.int32)
    low = (np.arange(len(x)) % 2 * 99).astype(np.int32)
    run = raddle.run(program, x, low, np.full(len(x), 10**6))
    assert_close(run.result, np.where(x.min(1) < low, x.argmin(1), 10**6))
    assert run.stats["coalescing"] > 0.3 or shape[1] < 32


@pytest.mark.parametrize("lhs", ["m, k", "k, m"])
@pytest.mark.parametrize("rhs", ["k, n", "n, k"])
@pytest.mark.parametrize("element", ["f16", "f32"])
def test_product_in_each_orientation(raddle, rng, lhs, rhs, element):
    size = {"m": 136, "n": 200, "k": 168}
    shapes = [[size[axis] for axis in axes.split(", ")] for axes in (lhs, rhs, "m, n")]
    maps = ", ".join(f"affine_map<(m, n, k) -> ({axes})>" for axes in (lhs, rhs, "m, n"))
    types = tensor(shapes[0], element), tensor(shapes[1], element), tensor(shapes[2], "f32")
    a, b, c = (draw(rng, s, e) for s, e in zip(shapes, (element, element, "f32"), strict=True))
    run = raddle.run(product(*types, f"indexing_maps = [{maps}]"), a, b, c, arch="sm_80")
    spelling = f"{lhs.replace(', ', '')},{rhs.replace(', ', '')}->mn"
    assert_close(run.result, (c + np.einsum(spelling, widened(a), widened(b))).astype(F32), 0)
    assert (run.stats["mma_flops"] > 0) == (element == "f16")
    assert run.stats["bank_conflicts"] < 0.25


@pytest.mark.parametrize(
    ("element", "total"), [("bf16", "f32"), ("f16", "f16"), ("i8", "i32"), ("f64", "f64")]
)
@pytest.mark.parametrize(("m", "n", "k"), [(70, 48, 96), (33, 35, 37), (9, 130, 0)])
def test_product_of_any_size(raddle, rng, element, total, m, n, k):
    program = product(*(tensor((0, 0), e, dynamic=True) for e in (element, element, total)))
    a, b, c = draw(rng, (m, k), element), draw(rng, (k, n), element), draw(rng, (m, n), total)
    run = raddle.run(program, a, b, c)
    assert_close(run.result, (c + widened(a) @ widened(b)).astype(c.dtype), 0)
    assert run.stats["mma_flops"] >= (element != "f64") * 2 * m * n * k


@pytest.mark.parametrize(("m", "n"), [(1200, 1536), (1100, 700), (128, 8200)])
def test_large_tiles_and_ragged_panels(raddle, rng, m, n):
    program = product(tensor((m, 40), "f16"), tensor((40, n), "f16"), tensor((m, n), "f32"))
    a, b, c = draw(rng, (m, 40), "f16"), draw(rng, (40, n), "f16"), draw(rng, (m, n), "f32")
    run = raddle.run(program, a, b, c, arch="sm_80")
    assert_close(run.result, c + a.astype(F32) @ b.astype(F32), 0)


def test_padded_convolution_reaches_the_tensor_cores(raddle, rng):
    program = """
    func.func @main(%x: tensor<2x9x11x16xf16>, %w: tensor<3x3x16x24xf16>,
                    %y: tensor<2x5x6x24xf32>) -> tensor<2x5x6x24xf32> {
      %zero = arith.constant 0.0 : f16
      %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
      ^bb0(%n: index, %h: index, %v: index, %c: index):
        tensor.yield %zero : f16
      } : tensor<2x9x11x16xf16> to tensor<2x11x13x16xf16>
      %r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
          ins(%padded, %w : tensor<2x11x13x16xf16>, tensor<3x3x16x24xf16>)
          outs(%y : tensor<2x5x6x24xf32>) -> tensor<2x5x6x24xf32>
      return %r : tensor<2x5x6x24xf32>
    }"""
    x, w = draw(rng, (2, 9, 11, 16), "f16"), draw(rng, (3, 3, 16, 24), "f16")
    stats = raddle.compare(program, x, w, draw(rng, (2, 5, 6, 24), "f32"), tolerance=0).stats
    assert stats["launches"] == 1 and stats["mma_flops"] > 0


def test_shapes_that_disagree_are_reported_at_their_line(raddle):
    program = product(*3 * ["tensor<?x?xf32>"])
    a, b = np.zeros((4, 5), F32), np.zeros((6, 4), F32)
    message = raddle.error(program, a, b, np.zeros((4, 4), F32))
    assert "program.mlir:3" in message and "shapes do not agree" in message


@pytest.mark.parametrize("key", [-1, 10, 2**32 + 3])
def test_a_gather_out_of_range_is_reported_at_its_line(raddle, key):
    program = """
    func.func @main(%table: tensor<10xf32>, %keys: tensor<300xindex>) -> tensor<300xf32> {
      %r = tensor.generate {
      ^bb0(%i: index):
        %key = tensor.extract %keys[%i] : tensor<300xindex>
        %value = tensor.extract %table[%key] : tensor<10xf32>
        tensor.yield %value : f32
      } : tensor<300xf32>
      return %r : tensor<300xf32>
    }"""
    message = raddle.error(program, np.zeros(10, F32), np.where(np.arange(300) == 217, key, 3))
    assert "program.mlir:6" in message and "out of bounds" in message


@pytest.mark.parametrize("shape", [(3, 20, 50), (1, 1, 1), (2, 0, 5)])
def test_a_scan_over_a_middle_axis_is_one_kernel(raddle, rng, shape):
    program = """
    !all = tensor<?x?x?xi32>
    !step = tensor<?x?xi32>
    #each = affine_map<(b, j) -> (b, j)>
    func.func @main(%x: !all, %decay: tensor<?xi32>) -> (!step, !all) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %zero = arith.constant 0 : i32
      %batch = tensor.dim %x, %c0 : !all
      %steps = tensor.dim %x, %c1 : !all
      %width = tensor.dim %x, %c2 : !all
      %decays = tensor.dim %decay, %c0 : tensor<?xi32>
      %fits = arith.cmpi eq, %width, %decays : index
      cf.assert %fits, "a decay for each column"
      %zeros = tensor.splat %zero[%batch, %width] : !step
      %empty = tensor.empty(%batch, %steps, %width) : !all
      %r:2 = scf.for %t = %c0 to %steps step %c1 iter_args(%h = %zeros, %out = %empty)
          -> (!step, !all) {
        %in = tensor.extract_slice %x[0, %t, 0] [%batch, 1, %width] [1, 1, 1] : !all to !step
        %next = linalg.generic {indexing_maps = [#each, affine_map<(b, j) -> (j)>, #each],
                                iterator_types = ["parallel", "parallel"]}
            ins(%in, %decay : !step, tensor<?xi32>) outs(%h : !step) {
        ^bb0(%a: i32, %d: i32, %old: i32):
          %j = linalg.index 1 : index
          %column = arith.index_cast %j : index to i32
          %kept = arith.muli %old, %d : i32
          %fed = arith.addi %kept, %a : i32
          %new = arith.addi %fed, %column : i32
          linalg.yield %new : i32
        } -> !step
        %stored = tensor.insert_slice %next into %out[0, %t, 0] [%batch, 1, %width] [1, 1, 1]
            : !step into !all
        scf.yield %next, %stored : !step, !all
      }
      return %r#0, %r#1 : !step, !all
    }"""
    run = raddle.compare(program, draw(rng, shape, "i32"), draw(rng, shape[2], "i32"))
    assert run.stats["launches"] <= 2


def test_a_long_chain_of_rotations_does_not_grow_exponentially(raddle, rng):
    steps = "".join(
        f"""
      %head{i} = tensor.extract_slice %t{i}[0] [3] [1] : tensor<8xi32> to tensor<3xi32>
      %rest{i} = tensor.extract_slice %t{i}[3] [5] [1] : tensor<8xi32> to tensor<5xi32>
      %t{i + 1} = tensor.concat dim(0) %rest{i}, %head{i}
          : (tensor<5xi32>, tensor<3xi32>) -> tensor<8xi32>"""
        for i in range(41)
    )
    program = f"""
    func.func @main(%t0: tensor<8xi32>) -> tensor<8xi32> {{ {steps}
      return %t41 : tensor<8xi32>
    }}"""
    x = np.arange(8, dtype=np.int32)
    assert_close(raddle.run(program, x).result, np.roll(x, -3 * 41))


def test_explain_says_why_two_ops_are_not_fused(raddle):
    program = """
    !mat = tensor<512x512xf32>
    func.func @main(%a: !mat, %b: !mat) -> !mat {
      %roots = math.sqrt %a : !mat
      %r = linalg.matmul ins(%roots, %b : !mat, !mat) outs(%b : !mat) -> !mat
      return %r : !mat
    }"""
    path = raddle.save(program)
    (boundary,) = json.loads(raddle.succeed("explain", path, "--json"))["boundaries"]
    assert (boundary["write_line"], boundary["read_line"]) == (4, 5)
    assert "product" in boundary["reason"]
    assert boundary["reason"] in raddle.succeed("explain", path)


def test_a_recurrence_on_a_tiny_tensor_runs_in_one_kernel(raddle, rng):
    program = """
    func.func @main(%x: tensor<?xi32>, %w: tensor<3xi32>) -> tensor<?xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : tensor<?xi32>
      %r = scf.for %i = %c1 to %n step %c1 iter_args(%t = %x) -> tensor<?xi32> {
        %before = arith.subi %i, %c1 : index
        %a = tensor.extract %t[%before] : tensor<?xi32>
        %b = tensor.extract %t[%i] : tensor<?xi32>
        %terms = tensor.from_elements %a, %b, %a : tensor<3xi32>
        %start = tensor.from_elements %b : tensor<i32>
        %dot = linalg.dot ins(%terms, %w : tensor<3xi32>, tensor<3xi32>)
            outs(%start : tensor<i32>) -> tensor<i32>
        %value = tensor.extract %dot[] : tensor<i32>
        %next = tensor.insert %value into %t[%i] : tensor<?xi32>
        scf.yield %next : tensor<?xi32>
      }
      return %r : tensor<?xi32>
    }"""
    stats = raddle.compare(program, draw(rng, 500, "i32"), draw(rng, 3, "i32")).stats
    assert (stats["launches"], stats["transfer_bytes"]) == (1, 0)

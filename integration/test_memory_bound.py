"""Rows, scans and transposes at awkward sizes: their values, and how often they read memory."""

import numpy as np
import pytest
from harness import assert_close

F16, F32 = np.float16, np.float32
DTYPES = {"f16": F16, "f32": F32, "f64": np.float64, "i8": np.int8, "i32": np.int32}


def tensor(shape, element="f32", dynamic=False):
    return f"tensor<{''.join('?x' if dynamic else f'{n}x' for n in shape)}{element}>"


def requested(run, *arrays):
    """The bytes that the kernels asked for, over those of `arrays` and the results."""
    return run.stats["sector_bytes"] / sum(array.nbytes for array in (*arrays, *run.results))


def softmax(x, axis=1):
    return f"""
    func.func @main(%x: {x} {{bufferization.writable = true}}) -> {x} {{
      %r = linalg.softmax dimension({axis}) ins(%x : {x}) outs(%x : {x}) -> {x}
      return %r : {x}
    }}"""


def masked_logits(rng, shape):
    """Far from 0. One row is masked but for its end, and one is all masked."""
    x = (rng.standard_normal(shape) + rng.uniform(-150, 150, (shape[0], 1))).astype(F32)
    x[0, :-1] = x[-1] = -np.inf
    return x


def powers(x):
    with np.errstate(invalid="ignore"):
        return np.exp(x.astype(float) - x.max(1, keepdims=True, initial=-np.inf))


@pytest.mark.parametrize(
    ("shape", "dynamic", "arch", "launches", "most_requested"),
    [
        ((301, 37), False, "sm_90", 1, 1.8),
        ((5, 1001), True, "sm_90", 1, 1.1),
        ((5, 4099), True, "sm_80", 1, 1.1),
        ((3, 16381), True, "sm_90", 1, 1.1),
        ((3, 50257), False, "sm_90", 1, 1.1),  # a cluster
        ((3, 131072), False, "sm_90", 1, 1),
        ((3, 50257), False, "sm_80", 2, 1.6),  # online, and split
        ((3, 40001), True, "sm_90", 2, 1.6),
        ((128, 16385), True, "sm_90", 1, 1.6),  # online, a block for each row
    ],
)
def test_softmax_reads_a_row_once_if_it_fits(
    raddle, rng, shape, dynamic, arch, launches, most_requested
):
    x = masked_logits(rng, shape)
    run = raddle.run(softmax(tensor(shape, dynamic=dynamic)), x, arch=arch)
    assert_close(run.result, (powers(x) / powers(x).sum(1, keepdims=True)).astype(F32), 2e-5)
    assert run.stats["launches"] == launches
    assert requested(run, x) <= most_requested
    assert run.stats["access_bytes"] > 14 and run.stats["bank_conflicts"] == 0


@pytest.mark.parametrize("shape", [(3, 1), (9, 2), (4, 5), (2, 0), (0, 7)])
def test_softmax_of_rows_shorter_than_a_vector(raddle, rng, shape):
    raddle.compare(softmax("tensor<?x?xf32>"), rng.standard_normal(shape, F32))


@pytest.mark.parametrize("dynamic", [False, True])
def test_softmax_down_long_columns(raddle, rng, dynamic):
    x = masked_logits(rng, (12, 3001))
    run = raddle.run(softmax(tensor(x.T.shape, dynamic=dynamic), axis=0), x.T.copy())
    assert_close(run.result, (powers(x) / powers(x).sum(1, keepdims=True)).T.astype(F32), 2e-5)


@pytest.mark.parametrize("shape", [(6, 3001), (2, 70001), (3, 0)])
def test_online_sum_of_powers_keeps_its_initial_values(raddle, rng, shape):
    program = """
    !x = tensor<?x?xf32>
    !row = tensor<?xf32>
    #row = affine_map<(i, j) -> (i)>
    func.func @main(%x: !x, %floor: !row, %start: !row) -> (!row, !row) {
      %peak = linalg.reduce { arith.maximumf } ins(%x : !x) outs(%floor : !row) dimensions = [1]
      %sum = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, #row, #row],
                             iterator_types = ["parallel", "reduction"]}
          ins(%x, %peak : !x, !row) outs(%start : !row) {
      ^bb0(%a: f32, %m: f32, %total: f32):
        %shifted = arith.subf %a, %m : f32
        %power = math.exp %shifted : f32
        %more = arith.addf %total, %power : f32
        linalg.yield %more : f32
      } -> !row
      return %peak, %sum : !row, !row
    }"""
    x = rng.standard_normal(shape, F32)
    x[-1] = -np.inf
    floor = np.resize(F32([9, -np.inf]), len(x))
    run = raddle.compare(program, x, floor, rng.random(len(x), F32), tolerance=1e-4)
    assert not x.size or requested(run, x) < 1.15


@pytest.mark.parametrize(
    ("shape", "dynamic", "arch", "launches", "most_requested"),
    [
        ((70, 771), False, "sm_90", 1, 1.15),
        ((3, 5003), True, "sm_90", 1, 1.15),
        ((2, 81920), False, "sm_90", 1, 1.01),
        ((2, 81920), False, "sm_80", 3, 2.05),
    ],
)
def test_variance_in_two_passes(raddle, rng, shape, dynamic, arch, launches, most_requested):
    x, row = tensor(shape, dynamic=dynamic), tensor(shape[:1], dynamic=dynamic)
    program = f"""
    func.func @main(%x: {x}, %zeros: {row}) -> ({x}, {row}) {{
      %sum = linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%zeros : {row}) dimensions = [1]
      %sums = linalg.broadcast ins(%sum : {row}) outs(%x : {x}) dimensions = [1]
      %centered = linalg.map ins(%x, %sums : {x}, {x}) outs(%x : {x}) (%a: f32, %s: f32, %_: f32) {{
        %share = arith.constant {1 / shape[1]:e} : f32
        %mean = arith.mulf %s, %share : f32
        %rest = arith.subf %a, %mean : f32
        linalg.yield %rest : f32
      }}
      %squares = arith.mulf %centered, %centered : {x}
      %energy = linalg.reduce {{ arith.addf }} ins(%squares : {x}) outs(%zeros : {row})
          dimensions = [1]
      %energies = linalg.broadcast ins(%energy : {row}) outs(%x : {x}) dimensions = [1]
      %scales = math.rsqrt %energies : {x}
      %y = arith.mulf %centered, %scales : {x}
      return %y, %energy : {x}, {row}
    }}"""
    values = rng.standard_normal(shape, F32) + 3
    run = raddle.run(program, values, np.zeros(shape[0], F32), arch=arch)
    centered = values - values.mean(1, keepdims=True, dtype=float)
    energy = (centered**2).sum(1, keepdims=True)
    assert_close(run.results[0], (centered / np.sqrt(energy)).astype(F32))
    assert_close(run.results[1], energy[:, 0].astype(F32))
    assert run.stats["launches"] == launches and requested(run, values) <= most_requested


@pytest.mark.parametrize("offset", [0, 3])
def test_rows_of_a_window_are_read_as_vectors(raddle, rng, offset):
    program = """
    func.func @main(%x: tensor<40x1003xf16>, %at: index, %low: tensor<40xf16>) -> tensor<40xf16> {
      %window = tensor.extract_slice %x[0, %at] [40, 1000] [1, 1]
          : tensor<40x1003xf16> to tensor<40x1000xf16>
      %r = linalg.reduce { arith.maximumf } ins(%window : tensor<40x1000xf16>)
          outs(%low : tensor<40xf16>) dimensions = [1]
      return %r : tensor<40xf16>
    }"""
    x = rng.standard_normal((40, 1003)).astype(F16)
    x[np.arange(40), np.arange(-20, 20)] = 9  # In the odd ends, and just outside.
    run = raddle.run(program, x, offset, np.full(40, -np.inf, F16))
    assert_close(run.result, x[:, offset : offset + 1000].max(1), 0)
    assert run.stats["access_bytes"] > 15


@pytest.mark.parametrize("element", ["i8", "f16", "f32", "f64"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_odd_transpose_has_no_bank_conflicts(raddle, rng, element, dynamic):
    shape = (3, 131, 197)
    x, y = tensor(shape, element, dynamic), tensor((3, 197, 131), element, dynamic)
    program = f"""
    func.func @main(%x: {x}, %y: {y} {{bufferization.writable = true}}) -> ({y}, {y}) {{
      %t = linalg.transpose ins(%x : {x}) outs(%y : {y}) permutation = [0, 2, 1]
      %sum = linalg.add ins(%t, %y : {y}, {y}) outs(%y : {y}) -> {y}
      return %sum, %t : {y}, {y}
    }}"""
    a, b = (rng.integers(-50, 50, s).astype(DTYPES[element]) for s in (shape, (3, 197, 131)))
    run = raddle.run(program, a, b)
    assert_close(run.results[0], a.swapaxes(1, 2) + b, 0)
    assert_close(run.results[1], a.swapaxes(1, 2), 0)
    line = 32 * a.itemsize  # A warp's access, which may straddle one sector more.
    assert run.stats["coalescing"] > 0.9 * line / (line + 32)
    assert (run.stats["launches"], run.stats["bank_conflicts"]) == (1, 0)


def test_pixels_become_planes_in_vectors(raddle, rng):
    x, y = "tensor<2x20x24x3xf32>", "tensor<2x3x20x24xf32>"
    program = f"""
    func.func @main(%x: {x}) -> {y} {{
      %empty = tensor.empty() : {y}
      %r = linalg.transpose ins(%x : {x}) outs(%empty : {y}) permutation = [0, 3, 1, 2]
      return %r : {y}
    }}"""
    run = raddle.compare(program, rng.standard_normal((2, 20, 24, 3), F32), tolerance=0)
    assert run.stats["access_bytes"] == 16


@pytest.mark.parametrize("divisor", [1, 3, 2**31, 2**32 - 1, 2**63 + 5, 2**64 - 1])
def test_division_by_an_argument_is_exact(raddle, rng, divisor):
    program = """
    !v = tensor<64xi64>
    func.func @main(%x: !v, %d: i64) -> (!v, !v) {
      %ds = tensor.splat %d : !v
      %q = arith.divui %x, %ds : !v
      %r = arith.remui %x, %ds : !v
      return %q, %r : !v, !v
    }"""
    x, d = rng.integers(0, 2**64, 64, np.uint64), np.uint64(divisor)
    x[:5] = 0, divisor - 1, divisor, 2**64 - 1, (2**64 - 1) // divisor * divisor
    run = raddle.run(program, x.view(np.int64), d.view(np.int64))
    assert_close(run.results[0], (x // d).view(np.int64))
    assert_close(run.results[1], (x % d).view(np.int64))


def scan_over_columns(shape, dynamic, step):
    """The loop over slices that PyTorch's cumsum becomes, between two pointwise ops."""
    x, row = tensor(shape, "i32", dynamic), tensor(shape[:1], "i32", dynamic)
    rows = "%rows" if dynamic else shape[0]
    return f"""
    func.func @main(%x: {x}, %start: {row}) -> ({x}, {row}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = tensor.dim %x, %c0 : {x}
      %length = tensor.dim %x, %c1 : {x}
      %twice = arith.addi %x, %x : {x}
      %r:2 = scf.for %t = %c0 to %length step %c1 iter_args(%out = %x, %sum = %start)
          -> ({x}, {row}) {{
        %a = tensor.extract_slice %twice[0, %t] [{rows}, 1] [1, 1] : {x} to {row}
        {step.replace("!row", row)}
        %more = tensor.insert_slice %next into %out[0, %t] [{rows}, 1] [1, 1] : {row} into {x}
        scf.yield %more, %next : {x}, {row}
      }}
      %y = arith.subi %r#0, %x : {x}
      return %y, %r#1 : {x}, {row}
    }}"""


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "launches"),
    [((301, 12), 1), ((9, 1001), 1), ((300, 2052), 1), ((2, 70004), 2), ((3, 0), 1)],
)
def test_cumulative_sum_along_rows(raddle, rng, shape, launches, dynamic):
    program = scan_over_columns(shape, dynamic, "%next = arith.addi %sum, %a : !row")
    x, start = rng.integers(-99, 99, shape, np.int32), rng.integers(99, size=shape[0], dtype="i4")
    run = raddle.run(program, x, start)
    assert_close(run.results[0], start[:, None] + 2 * x.cumsum(1, np.int32) - x)
    assert_close(run.results[1], start + 2 * x.sum(1, np.int32))
    if x.size:
        assert run.stats["launches"] == launches and run.stats["threads"] >= 256
        assert run.stats["coalescing"] > 0.7


def test_a_short_scan_down_few_columns_reads_whole_rows(raddle, rng):
    program = """
    func.func @main(%x: tensor<?x256xi32>, %start: tensor<256xi32>) -> tensor<?x256xi32> {
      %r:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>,
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>],
          iterator_types = ["reduction", "parallel"]}
          ins(%x : tensor<?x256xi32>) outs(%x, %start : tensor<?x256xi32>, tensor<256xi32>) {
      ^bb0(%a: i32, %_: i32, %sum: i32):
        %next = arith.addi %sum, %a : i32
        linalg.yield %next, %next : i32, i32
      } -> (tensor<?x256xi32>, tensor<256xi32>)
      return %r#0 : tensor<?x256xi32>
    }"""
    x = rng.integers(-9, 9, (70, 256), np.int32)
    assert raddle.compare(program, x, x[0]).stats["coalescing"] > 0.95


def test_a_recurrence_that_cannot_be_reordered_keeps_its_order(raddle, rng):
    step = "%kept = arith.muli %sum, %sum : !row\n %next = arith.addi %kept, %a : !row"
    x, start = rng.integers(-9, 9, (40, 101), np.int32), np.ones(40, np.int32)
    run = raddle.compare(scan_over_columns(x.shape, True, step), x, start)
    assert run.stats["launches"] == 1


@pytest.mark.parametrize("count", [0, 1, 77, 100003])
def test_scalar_loops_become_scans(raddle, rng, count):
    program = """
    !v = tensor<?xf32>
    !n = tensor<?xi64>
    func.func @main(%x: !v {bufferization.writable = true}, %y: !v) -> (!v, !n, i64) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %none = arith.constant 0 : i64
      %n = tensor.dim %x, %c0 : !v
      %sums = scf.for %i = %c1 to %n step %c1 iter_args(%t = %x) -> !v {
        %before = arith.subi %i, %c1 : index
        %a = tensor.extract %t[%before] : !v
        %b = tensor.extract %t[%i] : !v
        %sum = arith.addf %a, %b : f32
        %next = tensor.insert %sum into %t[%i] : !v
        scf.yield %next : !v
      }
      %m = tensor.dim %y, %c0 : !v
      %empty = tensor.empty(%m) : !n
      %r:2 = scf.for %i = %c0 to %m step %c1 iter_args(%t = %empty, %seen = %none) -> (!n, i64) {
        %next = tensor.insert %seen into %t[%i] : !n
        %a = tensor.extract %y[%i] : !v
        %counts = arith.cmpf ogt, %a, %zero : f32
        %one = arith.extui %counts : i1 to i64
        %more = arith.addi %seen, %one : i64
        scf.yield %next, %more : !n, i64
      }
      return %sums, %r#0, %r#1 : !v, !n, i64
    }"""
    x = rng.integers(-4, 5, count).astype(F32)
    run = raddle.run(program, x, x)
    assert_close(run.results[0], x.cumsum(), 0)
    assert_close(run.results[1], (x > 0).cumsum() - (x > 0))
    assert run.results[2] == (x > 0).sum()
    assert count < 1000 or run.stats["threads"] > 4096


@pytest.mark.parametrize("shape", [(5, 700), (1, 50001)])
def test_running_maximum_names_the_first_of_equals(raddle, rng, shape):
    x, row = tensor(shape, "i32"), tensor(shape[:1], "i32")
    program = f"""
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    func.func @main(%x: {x}, %start: {row}) -> {x} {{
      %r:3 = linalg.generic {{indexing_maps = [#all, #all, #row, #row],
                             iterator_types = ["parallel", "reduction"]}}
          ins(%x : {x}) outs(%x, %start, %start : {x}, {row}, {row}) {{
      ^bb0(%a: i32, %_: i32, %best: i32, %at: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i32
        %wins = arith.cmpi sgt, %a, %best : i32
        %most = arith.select %wins, %a, %best : i32
        %place = arith.select %wins, %here, %at : i32
        linalg.yield %place, %most, %place : i32, i32, i32
      }} -> ({x}, {row}, {row})
      return %r#0 : {x}
    }}"""
    values = (rng.integers(0, 3, shape) + np.arange(shape[1]) // 300).astype(np.int32)
    run = raddle.compare(program, values, np.full(shape[0], 2, np.int32))
    assert run.stats["threads"] >= 128

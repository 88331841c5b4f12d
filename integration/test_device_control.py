"""Loops, branches, indices and sizes that only the device knows."""

import json
import re

import numpy as np
import pytest
from harness import assert_close

CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
"""


def reduce(name, tensor, kind, combiner="maxsi", axes="0"):
    return f"""
  %{name}_start = tensor.from_elements %zero : tensor<i32>
  %{name}_all = linalg.reduce {{ arith.{combiner} }} ins({tensor} : {kind})
      outs(%{name}_start : tensor<i32>) dimensions = [{axes}]
  %{name} = tensor.extract %{name}_all[] : tensor<i32>"""


# Each trip moves every element along and halves it, so it needs two buffers and grid barriers.
# The last element gets the one at %from.
SETTLE = f"""
func.func @main(%x: tensor<?xi32>, %from: index) -> (tensor<?xi32>, i32) {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : tensor<?xi32>
  %last = arith.subi %n, %c1 : index
  %r:2 = scf.while (%old = %x, %trips = %zero) : (tensor<?xi32>, i32) -> (tensor<?xi32>, i32) {{
    {reduce("peak", "%old", "tensor<?xi32>")}
    %go = arith.cmpi sgt, %peak, %one : i32
    scf.condition(%go) %old, %trips : tensor<?xi32>, i32
  }} do {{
  ^bb0(%old: tensor<?xi32>, %trips: i32):
    %new = tensor.generate %n {{
    ^bb0(%i: index):
      %is_last = arith.cmpi eq, %i, %last : index
      %after = arith.addi %i, %c1 : index
      %j = arith.select %is_last, %from, %after : index
      %v = tensor.extract %old[%j] : tensor<?xi32> loc("moved":1:1)
      %half = arith.shrsi %v, %one : i32
      tensor.yield %half : i32
    }} : tensor<?xi32>
    %more = arith.addi %trips, %one : i32
    scf.yield %new, %more : tensor<?xi32>, i32
  }}
  return %r#0, %r#1 : tensor<?xi32>, i32
}}"""

# Multiplies by %w until the first element is below the limit for that trip.
POWERS = """
!m = tensor<?x128xf16>
!w = tensor<128x128xf16>
!sums = tensor<?x128xf32>
func.func @main(%x: !m, %w: !w, %limits: tensor<?xf16>) -> (!m, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !m
  %r:2 = scf.while (%old = %x, %trips = %c0) : (!m, index) -> (!m, index) {
    %corner = tensor.extract %old[%c0, %c0] : !m
    %least = tensor.extract %limits[%trips] : tensor<?xf16> loc("limit":1:1)
    %go = arith.cmpf oge, %corner, %least : f16
    scf.condition(%go) %old, %trips : !m, index
  } do {
  ^bb0(%old: !m, %trips: index):
    %start = tensor.splat %zero[%n] : !sums
    %sums = linalg.matmul ins(%old, %w : !m, !w) outs(%start : !sums) -> !sums
    %new = arith.truncf %sums : !sums to !m
    %more = arith.addi %trips, %c1 : index
    scf.yield %new, %more : !m, index
  }
  return %r#0, %r#1 : !m, index
}"""

PREFIX = f"""
func.func @main(%x: tensor<?xi32>, %sizes: tensor<1xindex>) -> tensor<1xi32> {{ {CONSTANTS}
  %wanted = tensor.extract %sizes[%c0] : tensor<1xindex>
  BOUND
  %part = tensor.generate %n {{
  ^bb0(%i: index):
    %v = arith.index_cast %i : index to i32
    tensor.yield %v : i32
  }} : tensor<?xi32>
  %edited = tensor.insert %one into %part[%c0] : tensor<?xi32>
  {reduce("sum", "%edited", "tensor<?xi32>", "addi")}
  %r = tensor.from_elements %sum : tensor<1xi32>
  return %r : tensor<1xi32>
}}"""


def explain(raddle, program, *options):
    return json.loads(raddle.succeed("explain", raddle.save(program), "--json", *options))


def powers(rng, limits=9):
    x = rng.uniform(20, 30, (128, 128)).astype(np.float16)
    return x, np.eye(128, dtype=np.float16)[::-1] / 2, np.ones(limits, np.float16)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("size", [1, 40000])
def test_a_loop_of_light_kernels_is_one_launch(raddle, rng, size, arch):
    run = raddle.compare(SETTLE, rng.integers(64, 128, size, np.int32), 0, arch=arch)
    assert run.results[1] == 6
    assert (run.stats["launches"], run.stats["host_syncs"]) == (1, 1)


def test_a_persistent_kernel_fits_any_gpu(raddle, rng, monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_MULTIPROCESSORS", "1")
    run = raddle.compare(SETTLE, rng.integers(0, 8, 40000, np.int32), 0)
    assert run.stats["threads"] <= 2048


def test_a_persistent_kernel_reads_what_it_writes_coherently(raddle):
    ptx = raddle.emit(SETTLE, "ptx")
    assert "atom.release.gpu" in ptx and "ld.acquire.gpu" in ptx
    assert "ld.global.nc" not in ptx


def test_host_control_waits_in_each_trip(raddle, rng):
    x, artifact = rng.integers(64, 128, 500, np.int32), raddle.scratch / "host.so"
    raddle.succeed("compile", raddle.save(SETTLE), "--host-control", "-o", artifact)
    run = raddle.run(artifact, x, 0)
    assert_close(run.results[0], raddle.reference(SETTLE, x, 0).results[0])
    assert run.stats["host_syncs"] == 7
    (wait,) = explain(raddle, SETTLE, "--host-control")["waits"]
    assert wait["in_loop"] and "--host-control" in wait["cause"]


@pytest.mark.parametrize("seed", range(3))
def test_a_failed_check_in_a_step_ends_the_loop(raddle, rng, monkeypatch, seed):
    monkeypatch.setenv("RADDLE_SIM_SEED", str(seed))
    # The thread that fails is the first of its block, which is the one that waits for the grid.
    message = raddle.error(SETTLE, rng.integers(64, 128, 16385, np.int32), 99999)
    assert "moved:1:1: error: index out of bounds" in message and "raddle-sim" not in message


def test_a_loop_of_heavy_kernels_is_a_graph(raddle, rng):
    mapped = raddle.emit(POWERS, "mapped")
    # The tensor maps of the two buffers that take turns need a node each.
    assert 'raddle.conditional "while"' in mapped and 'raddle.conditional "if"' in mapped
    run = raddle.compare(POWERS, *powers(rng))
    assert run.results[1] == 5 and run.stats["host_syncs"] == 1
    assert run.stats["wgmma_flops"] >= 5 * 2 * 128**3
    assert run.stats["launches"] > 5 * 2


def test_a_small_product_is_light(raddle, rng):
    program = POWERS.replace("?x128", "128x128").replace("%zero[%n]", "%zero")
    run = raddle.compare(program, *powers(rng), arch="sm_80")
    assert (run.stats["launches"], run.stats["mma_flops"]) == (1, 5 * 2 * 128**3)


def test_an_older_driver_steers_from_the_host(raddle, rng, monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_DRIVER", "12000")
    assert raddle.compare(POWERS, *powers(rng)).stats["host_syncs"] > 5


@pytest.mark.parametrize("driver", ["12000", "13000"])
def test_a_failed_check_ends_a_graph(raddle, rng, monkeypatch, driver):
    monkeypatch.setenv("RADDLE_SIM_DRIVER", driver)
    message = raddle.error(POWERS, *powers(rng, limits=2))
    assert "limit:1:1: error: index out of bounds" in message and "raddle-sim" not in message


WINDOW = """
func.func @main(%x: tensor<999x64xi32>, %at: tensor<2xindex>) -> tensor<64xi32> {
  %c0 = arith.constant 0 : index
  %which = tensor.extract %at[%c0] : tensor<2xindex>
  %row = tensor.extract %at[%which] : tensor<2xindex> loc("which":1:1)
  %r = tensor.extract_slice %x[%row, 0] [1, 64] [1, 1] : tensor<999x64xi32> to tensor<64xi32>
      loc("row":1:1)
  %s = arith.muli %r, %r : tensor<64xi32>
  return %s : tensor<64xi32>
}"""


def test_a_kernel_reads_and_checks_its_own_offset(raddle, rng):
    x = rng.integers(0, 99, (999, 64), np.int32)
    run = raddle.compare(WINDOW, x, [1, 998])
    assert (run.stats["launches"], run.stats["transfer_bytes"]) == (1, 0)
    assert "row:1:1: error: slice out of bounds" in raddle.error(WINDOW, x, [1, 999])
    assert "which:1:1: error: index out of bounds" in raddle.error(WINDOW, x, [2, 0])


@pytest.mark.parametrize(
    "bound",
    [
        "%most = tensor.dim %x, %c0 : tensor<?xi32>\n%n = arith.minsi %wanted, %most : index",
        """%most = arith.constant 5000 : index
           %fits = arith.cmpi sle, %wanted, %most : index
           cf.assert %fits, "too long"
           %n = arith.addi %wanted, %c0 : index""",
    ],
)
def test_a_bounded_size_stays_on_the_device(raddle, bound):
    run = raddle.compare(PREFIX.replace("BOUND", bound), np.zeros(5000, np.int32), [3001])
    assert run.result == 3001 * 1500 + 1 and run.stats["transfer_bytes"] == 0


def test_a_slice_bounds_its_size(raddle, rng):
    program = f"""
    func.func @main(%x: tensor<?xi32>, %ends: tensor<2xindex>) -> tensor<?xi32> {{ {CONSTANTS}
      %start = tensor.extract %ends[%c0] : tensor<2xindex>
      %end = tensor.extract %ends[%c1] : tensor<2xindex>
      %n = arith.subi %end, %start : index
      %part = tensor.extract_slice %x[%start] [%n] [1] : tensor<?xi32> to tensor<?xi32>
      %squares = arith.muli %part, %part : tensor<?xi32>
      return %squares : tensor<?xi32>
    }}"""
    x = rng.integers(0, 99, 3000, np.int32)
    for ends in [5, 2222], [7, 7]:
        assert raddle.compare(program, x, ends).stats["host_syncs"] == 1
    assert "slice out of bounds" in raddle.error(program, x, [5, 3001])
    assert "negative size" in raddle.error(program, x, [5, 4])


def test_a_persistent_kernel_is_no_wider_than_its_bounded_steps(raddle, rng):
    """A knapsack: each item shifts a window of the table by its weight."""
    program = f"""
    func.func @main(%table: tensor<3000xi32>, %weights: tensor<9xindex>) -> tensor<3000xi32> {{
      {CONSTANTS}
      %items = tensor.dim %weights, %c0 : tensor<9xindex>
      %room = tensor.dim %table, %c0 : tensor<3000xi32>
      %r = scf.for %i = %c0 to %items step %c1 iter_args(%best = %table) -> tensor<3000xi32> {{
        %weight = tensor.extract %weights[%i] : tensor<9xindex>
        %n = arith.subi %room, %weight : index
        %with = tensor.extract_slice %best[0] [%n] [1] : tensor<3000xi32> to tensor<?xi32>
        %without = tensor.extract_slice %best[%weight] [%n] [1] : tensor<3000xi32> to tensor<?xi32>
        %better = arith.maxsi %with, %without : tensor<?xi32>
        %next = tensor.insert_slice %better into %best[%weight] [%n] [1]
            : tensor<?xi32> into tensor<3000xi32>
        scf.yield %next : tensor<3000xi32>
      }}
      return %r : tensor<3000xi32>
    }}"""
    run = raddle.compare(program, rng.integers(0, 9999, 3000, np.int32), rng.integers(1, 50, 9))
    assert run.stats["host_syncs"] <= 1 and run.stats["threads"] <= 4096


def test_explain_names_the_wait_for_an_unbounded_size(raddle):
    program = PREFIX.replace("BOUND", "%n = arith.addi %wanted, %c1 : index")
    assert raddle.compare(program, np.zeros(0, np.int32), [99]).stats["host_syncs"] == 2
    (wait,) = explain(raddle, program)["waits"]
    assert "has no bound" in wait["cause"] and not wait["in_loop"]
    assert "%wanted =" in program.splitlines()[wait["line"] - 1]
    text = raddle.succeed("explain", raddle.save(program))
    assert re.search(r"waits for: 1\n  once: .*no bound\n +value .*%wanted =", text)


@pytest.mark.parametrize(("size", "launches"), [(1000, 1), (2**21 + 2**12, 3)])
def test_a_counted_loop_is_persistent_while_it_is_small(raddle, rng, size, launches):
    program = f"""
    func.func @main(%x: tensor<?xi32>, %trips: index) -> tensor<?xi32> {{ {CONSTANTS}
      %r = scf.for %i = %c0 to %trips step %c1 iter_args(%old = %x) -> tensor<?xi32> {{
        %new = arith.muli %old, %x : tensor<?xi32>
        scf.yield %new : tensor<?xi32>
      }}
      return %r : tensor<?xi32>
    }}"""
    x = rng.integers(0, 9, size, np.int32)
    run = raddle.run(program, x, 3)
    assert_close(run.result, x**4)
    assert (run.stats["launches"], run.stats["transfer_bytes"]) == (launches, 0)


def test_a_division_by_zero_on_the_device_fails_the_call(raddle):
    program = f"""
    func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{ {CONSTANTS}
      %d = tensor.extract %x[%c0] : tensor<4xi32>
      %q = arith.divsi %one, %d : i32
      %r = tensor.splat %q : tensor<4xi32>
      return %r : tensor<4xi32>
    }}"""
    assert "integer division by zero" in raddle.error(program, np.zeros(4, np.int32))

"""A thread that fails a check leaves garbage, and nothing may be steered by it."""

import numpy as np
import pytest
from harness import assert_close

N = 96


def forall(name, body, mapping):
    """Gives element %t of a new row the %value that `body` computes."""
    return f"""
    %{name}_room = tensor.empty() : !row
    %{name} = scf.forall (%t) in ({N}) shared_outs(%part = %{name}_room) -> !row {{
      {body}
      %cell = tensor.from_elements %value : tensor<1xindex>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %cell into %part[%t] [1] [1] : tensor<1xindex> into !row
      }}
    }} {mapping}"""


GATHER = """
  %place = tensor.extract %at[%t] : !row
  %found = tensor.extract %table[%place] : !row loc("gather":1:1)
  %value = arith.andi %found, %c3 : index"""

# Each uses %seed, which is 1 or 3 unless it is garbage.
USES = {
    "while": """
      %end:2 = scf.while (%v = %seed, %trips = %c0) : (index, index) -> (index, index) {
        %more = arith.cmpi ne, %v, %c9 : index
        scf.condition(%more) %v, %trips : index, index
      } do { ^bb0(%v: index, %trips: index):
        %triple = arith.muli %v, %c3 : index
        %next = arith.addi %trips, %c1 : index
        scf.yield %triple, %next : index, index
      }
      %value = arith.addi %end#1, %c1 : index""",
    "for": """
      %size = math.absi %seed : index
      %value = scf.for %i = %c0 to %size step %c1 iter_args(%v = %c1) -> index {
        %triple = arith.muli %v, %c3 : index
        %mixed = arith.xori %triple, %i : index
        scf.yield %mixed : index
      }""",
    "index": "%value = tensor.extract %table[%seed] : !row",
}


def program(body):
    return f"""
!row = tensor<{N}xindex>
func.func @main(%table: !row, %at: !row) -> !row {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c9 = arith.constant 9 : index
  %last = arith.constant {N - 1} : index
  {body}
  return %result : !row
}}"""


def two_steps(use, team):
    """The second step reads what the opposite thread has gathered."""
    inner = {"block": "thread", "warp": "lane", "grid": "thread"}[team]
    mapping = f"{{mapping = [#gpu.{inner}<x>]}}"
    read = """%opposite = arith.subi %last, %t : index
      %seed = tensor.extract %seeds[%opposite] : !row"""
    steps = forall("seeds", GATHER, mapping) + forall("used", read + USES[use], mapping)
    if team == "grid":
        return program(steps.replace("%used ", "%result "))
    return program(f"""
  %room = tensor.empty() : !row
  %result = scf.forall (%b) in (1) shared_outs(%out = %room) -> !row {{
    {steps}
    scf.forall.in_parallel {{
      tensor.parallel_insert_slice %used into %out[0] [{N}] [1] : !row into !row
    }}
  }} {{mapping = [#gpu.{team}<x>]}}""")


def check(raddle, source, *options, arch="sm_90"):
    artifact = raddle.scratch / "program.so"
    raddle.succeed("compile", raddle.save(source), "--arch", arch, "-o", artifact, *options)
    table, at = np.arange(N) % 2 * 2 + 1, np.arange(N)
    wanted = raddle.reference(source, table, at).result
    assert_close(raddle.run(artifact, table, at, arch=arch).result, wanted)
    for failing in ([40], slice(32, 64)):
        wrong = at.copy()
        wrong[failing] = N
        message = raddle.error(artifact, table, wrong, arch=arch)
        assert "gather:1:1: error: index out of bounds" in message
        assert "raddle-sim" not in message


@pytest.mark.parametrize("team", ["warp", "block", "grid"])
@pytest.mark.parametrize("use", USES)
def test_a_later_step_does_not_run(raddle, use, team):
    check(raddle, two_steps(use, team))


def test_a_later_kernel_does_not_run_under_host_control(raddle):
    check(raddle, two_steps("while", "grid"), "--host-control")


def test_a_later_loop_of_the_host_does_not_run(raddle):
    loop = """
  %c40 = arith.constant 40 : index
  %threes = tensor.splat %c3 : !row
  %result = scf.while (%old = %seeds) : (!row) -> !row {
    %v = tensor.extract %old[%c40] : !row
    %more = arith.cmpi ne, %v, %c9 : index
    scf.condition(%more) %old : !row
  } do { ^bb0(%old: !row):
    %new = arith.muli %old, %threes : !row
    scf.yield %new : !row
  }"""
    check(raddle, program(forall("seeds", GATHER, "") + loop))


def test_a_kernel_that_only_computes_has_no_guard(raddle):
    source = program(forall("seeds", GATHER, "") + "%result = arith.muli %seeds, %seeds : !row")
    mapped = raddle.emit(source, "mapped")
    assert mapped.count("gpu.launch_func") == 2 and "gpu.memset" not in mapped


GATHERED_WEIGHTS = """
!m = tensor<128x128xf16>
!few = tensor<8x128xf16>
!sums = tensor<8x128xf32>
func.func @main(%table: !m, %at: tensor<128xindex>, %w: !m) -> !sums {
  %zero = arith.constant 0.0 : f32
  %few = tensor.extract_slice %w[0, 0] [8, 128] [1, 1] : !m to !few
  %rows = tensor.generate {
  ^bb0(%i: index, %j: index):
    %row = tensor.extract %at[%i] : tensor<128xindex>
    %v = tensor.extract %table[%row, %j] : !m loc("gather":1:1)
    tensor.yield %v : f16
  } : !m
  %start = tensor.splat %zero : !sums
  %r = linalg.matmul ins(%few, %rows : !few, !m) outs(%start : !sums) -> !sums
  return %r : !sums
}"""

# A few blocks take turns at the tiles, so a failure in one's epilogue precedes the next one's mma.
PRODUCTS_IN_A_LOOP = """
!m = tensor<128x128xf16>
!sums = tensor<128x128xf32>
func.func @main(%table: !m, %at: tensor<128xindex>, %w: !m) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0.0 : f32
  %r = scf.for %trip = %c0 to %c3 step %c1 iter_args(%old = %table) -> !m {
    %start = tensor.splat %zero : !sums
    %sums = linalg.matmul ins(%old, %w : !m, !m) outs(%start : !sums) -> !sums
    %room = tensor.empty() : !m
    %new = linalg.map ins(%sums : !sums) outs(%room : !m) (%sum: f32, %unused: f16) {
      %i = linalg.index 0 : index
      %row = tensor.extract %at[%i] : tensor<128xindex>
      %bias = tensor.extract %table[%row, %c0] : !m loc("gather":1:1)
      %half = arith.truncf %sum : f32 to f16
      %v = arith.addf %half, %bias : f16
      linalg.yield %v : f16
    }
    scf.yield %new : !m
  }
  return %r : !m
}"""


@pytest.mark.parametrize("source", [GATHERED_WEIGHTS, PRODUCTS_IN_A_LOOP], ids=["before", "after"])
def test_no_matrix_instruction_runs_with_a_lane_missing(raddle, rng, monkeypatch, source):
    monkeypatch.setenv("RADDLE_SIM_MULTIPROCESSORS", "1")
    table, at = rng.integers(-4, 4, (128, 128)).astype(np.float16), rng.permutation(128)
    w = np.eye(128, dtype=np.float16)[::-1]
    run = raddle.compare(source, table, at, w, arch="sm_80")
    assert run.stats["mma_flops"] > 0 and run.stats["launches"] == 1
    at[1::16] = 128
    message = raddle.error(source, table, at, w, arch="sm_80")
    assert "gather:1:1: error: index out of bounds" in message and "raddle-sim" not in message

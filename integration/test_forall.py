"""scf.forall on the simulator, with its race detection on."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, assert_close

WORKGROUP = "{memory_space = #gpu.address_space<workgroup>}"


def integers(rng, *shape):
    return rng.integers(-1000, 1000, shape, np.int32)


def for_each(result, target, value, length, mapping="{mapping = [#gpu.thread<x>]}", row="!row"):
    """A forall that gives element %t of `target` the %value that the code `value` computes."""
    return f"""
    {result} = scf.forall (%t) in ({length}) shared_outs(%partial = {target}) -> {row} {{
      {value}
      %cell = tensor.from_elements %value : tensor<1xi32>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %cell into %partial[%t] [1] [1] : tensor<1xi32> into {row}
      }}
    }} {mapping}"""


def mirrored(source):
    """Code for the opposite element of `source`, plus %t."""
    return f"""%opposite = arith.subi %last, %t : index
      %read = tensor.extract {source}[%opposite] : !row
      %number = arith.index_cast %t : index to i32
      %value = arith.addi %read, %number : i32"""


def mirror(x):
    return x[..., ::-1] + np.arange(x.shape[-1], dtype=np.int32)


def over_rows(body, size="?", mapping="{mapping = [#gpu.block<x>]}"):
    """A program whose `body` makes %row out of %source, for each row of %x. %n is their length."""
    extent = "%n" if size == "?" else size
    return f"""
!mat = tensor<?x{size}xi32>
!row = tensor<{size}xi32>
func.func @main(%x: !mat, %k: index) -> !mat {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !mat
  %n = tensor.dim %x, %c1 : !mat
  %last = arith.subi %n, %c1 : index
  %empty = tensor.empty(%m{", %n" if size == "?" else ""}) : !mat
  %result = scf.forall (%i) in (%m) shared_outs(%out = %empty) -> !mat {{
    %source = tensor.extract_slice %x[%i, 0] [1, {extent}] [1, 1] : !mat to !row
    %target = tensor.extract_slice %out[%i, 0] [1, {extent}] [1, 1] : !mat to !row
    {body}
    scf.forall.in_parallel {{
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, {extent}] [1, 1] : !row into !mat
    }}
  }} {mapping}
  return %result : !mat
}}"""


def exchange(size, space="", outer="block", inner="thread"):
    """Mirrors each row twice, through a temporary."""
    mapping = f"{{mapping = [#gpu.{inner}<x>]}}" if inner else ""
    sizes = "%n" if size == "?" else ""
    return over_rows(
        f"%temporary = bufferization.alloc_tensor({sizes}) {space} : !row"
        + for_each("%once", "%temporary", mirrored("%source"), "%n", mapping)
        + for_each("%row", "%target", mirrored("%once"), "%n", mapping),
        size,
        f"{{mapping = [#gpu.{outer}<x>]}}",
    )


# Iteration spaces

NUMBERING = """
!cube = tensor<9x70x?xindex>
func.func @main(%x: !cube, %first: index, %end: index, %step: index) -> !cube {
  %result = scf.forall (%i, %j, %k) = (1, -3, %first) to (9, 64, %end) step (3, 5, %step)
      shared_outs(%out = %x) -> !cube {
    %c3 = arith.constant 3 : index
    %row = arith.addi %j, %c3 : index
    %product = arith.muli %i, %j : index
    %number = arith.addi %product, %k : index
    %cell = tensor.from_elements %number : tensor<index>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %cell into %out[%i, %row, %k] [1, 1, 1] [1, 1, 1]
          : tensor<index> into !cube
    }
  } MAPPING
  return %result : !cube
}"""


@pytest.mark.parametrize(
    "mapping",
    [
        "",
        "#gpu.block<x>, #gpu.block<z>, #gpu.block<y>",
        "#gpu.warp<linear_dim_2>, #gpu.warp<linear_dim_1>, #gpu.warp<linear_dim_0>",
        "#gpu.block<x>, #gpu.warp<x>, #gpu.thread<x>",
    ],
)
@pytest.mark.parametrize(("first", "end", "step"), [(2, 75, 2), (9, 3, 1)])
def test_offsets_steps_and_empty_spaces(raddle, mapping, first, end, step):
    program = NUMBERING.replace("MAPPING", mapping and f"{{mapping = [{mapping}]}}")
    want = np.full((9, 70, 80), -1)
    run = raddle.run(program, want, first, end, step)
    i, j, k = np.ix_(range(1, 9, 3), range(-3, 64, 5), range(first, end, step))
    want[i, j + 3, k] = i * j + k
    assert_close(run.result, want)


def test_step_of_zero_fails_the_call(raddle):
    error = raddle.error(NUMBERING.replace("MAPPING", ""), np.zeros((9, 70, 8), np.int64), 0, 8, 0)
    assert re.search(r"program.mlir:4:\d+: error: .*step", error)


def test_more_blocks_than_a_grid_has_rows(raddle, rng):
    body = for_each("%row", "%target", mirrored("%source"), 2)
    x = integers(rng, 66000, 2)
    run = raddle.run(over_rows(body, 2, "{mapping = [#gpu.block<y>]}"), x, 0)
    assert_close(run.result, mirror(x))
    assert run.stats["launches"] == 1


def test_unmapped_forall_coalesces_whatever_the_order_of_its_axes(raddle, rng):
    program = """
    !mat = tensor<200x128xi32>
    func.func @main(%x: !mat) -> !mat {
      %empty = tensor.empty() : !mat
      %result = scf.forall (%j, %i) in (128, 200) shared_outs(%out = %empty) -> !mat {
        %value = tensor.extract %x[%i, %j] : !mat
        %square = arith.muli %value, %value : i32
        %cell = tensor.from_elements %square : tensor<i32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %cell into %out[%i, %j] [1, 1] [1, 1] : tensor<i32> into !mat
        }
      }
      return %result : !mat
    }"""
    x = integers(rng, 200, 128)
    run = raddle.run(program, x)
    assert_close(run.result, x * x)
    assert run.stats["coalescing"] == 1


@pytest.mark.parametrize(("rows", "is_few"), [(2, True), (9, False)])
def test_few_wide_iterations_each_get_the_whole_gpu(raddle, rng, rows, is_few):
    program = exchange(65536, inner=None).replace("{mapping = [#gpu.block<x>]}", "")
    x = integers(rng, rows, 65536)
    run = raddle.run(program, x, 0)
    assert_close(run.result, mirror(mirror(x)))
    # Otherwise each has a block.
    assert (run.stats["threads"] > rows * 1024) == is_few


# Temporaries


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_shared_memory_above_48_kib(raddle, rng, arch):
    x = integers(rng, 3, 20000)
    run = raddle.run(exchange(20000), x, 0, arch=arch)
    assert_close(run.result, mirror(mirror(x)))
    assert run.stats["temp_bytes"] < 4096


def relay(size, stages):
    """Mirrors each row into one workgroup buffer after another, and then into the result."""
    body, source = "", "%source"
    for stage in range(stages):
        body += f"\n%room{stage} = bufferization.alloc_tensor() {WORKGROUP} : !row"
        body += for_each(f"%stage{stage}", f"%room{stage}", mirrored(source), size)
        source = f"%stage{stage}"
    return over_rows(body + for_each("%row", "%target", mirrored(source), size), size)


def test_shared_memory_is_reused(raddle, rng):
    """Four buffers of 40,000 bytes, two at a time, on a GPU with room for two."""
    x = want = integers(rng, 2, 10000)
    for _ in range(5):
        want = mirror(want)
    assert_close(raddle.run(relay(10000, 4), x, 0, arch="sm_80").result, want)


@pytest.mark.parametrize(
    ("size", "shape", "outer", "inner"),
    [
        (60000, (2, 60000), "block", "thread"),
        ("?", (1200, 70), "block", "thread"),
        ("?", (9, 70), "warp", "lane"),
        (1500, (40, 1500), "thread", None),
    ],
)
def test_scratch_in_global_memory(raddle, rng, size, shape, outer, inner):
    x = integers(rng, *shape)
    run = raddle.run(exchange(size, outer=outer, inner=inner), x, 0)
    assert_close(run.result, mirror(mirror(x)))
    assert run.stats["launches"] == 1
    assert run.stats["temp_bytes"] >= x[0].nbytes


@pytest.mark.parametrize(
    ("size", "outer", "inner"), [(9000, "warp", "lane"), (900, "thread", None)]
)
def test_blocks_shrink_to_hold_their_workgroup_buffers(raddle, rng, size, outer, inner):
    x = integers(rng, 31, size)
    run = raddle.run(exchange(size, WORKGROUP, outer, inner), x, 0, arch="sm_80")
    assert_close(run.result, mirror(mirror(x)))


def test_workgroup_buffer_of_run_time_size(raddle, rng):
    program, x = exchange("?", WORKGROUP), integers(rng, 2, 15000)
    run = raddle.run(program, x, 0, arch="sm_80")
    assert_close(run.result, mirror(mirror(x)))
    assert run.stats["temp_bytes"] < 4096
    error = raddle.error(program, integers(rng, 1, 30000), 0, arch="sm_80")
    assert re.search(r"program.mlir:14:\d+: error: .*101376 bytes of workgroup memory", error)


SIZED_BY_DATA = over_rows(
    """%first = tensor.extract %source[%c0] : !row
    %size = arith.index_cast %first : i32 to index
    %temporary = tensor.empty(%size) : !row"""
    + for_each("%numbers", "%temporary", "%value = arith.index_cast %t : index to i32", "%size")
    + for_each("%row", "%target", mirrored("%numbers"), "%n")
)


def test_temporary_sized_by_data(raddle):
    x = np.full((5, 90), 700, np.int32)
    assert_close(raddle.run(SIZED_BY_DATA, x, 0).result, np.full((5, 90), 89, np.int32))
    x[3, 0] = 10**9
    assert "larger than the room set aside" in raddle.error(SIZED_BY_DATA, x, 0)


# Joins

TRIPS = over_rows(
    "%row = scf.for %trip = %c0 to %k step %c1 iter_args(%old = %source) -> !row {"
    "%fresh = tensor.empty() : !row"
    + for_each("%new", "%fresh", mirrored("%old"), 128)
    + "scf.yield %new : !row }",
    128,
)

UPDATE_BETWEEN_FORALLS = over_rows(
    "%temporary = tensor.empty() : !row"
    + for_each("%once", "%temporary", mirrored("%source"), 128)
    + """%old = tensor.extract %once[%last] : !row
    %doubled = arith.addi %old, %old : i32
    %updated = tensor.insert %doubled into %once[%last] : !row"""
    + for_each("%row", "%target", mirrored("%updated"), 128),
    128,
)

READ_THEN_OVERWRITE = over_rows(
    for_each("%once", "%target", mirrored("%source"), 128)
    + "\n%origin = tensor.extract %once[%k] : !row"
    + for_each(
        "%row",
        "%once",
        "%own = tensor.extract %partial[%t] : !row\n%value = arith.subi %own, %origin : i32",
        128,
    ),
    128,
)

#: Programs in which every barrier is needed, with the shape of an input that shows it.
BARRIER_CASES = {
    "shared": (exchange(128), (2, 128)),
    "one_warp": (exchange(32), (2, 32)),
    "in_a_warp": (exchange(100, outer="warp", inner="lane"), (6, 100)),
    "scratch_of_looping_blocks": (exchange("?"), (600, 70)),
    "reused_bytes": (relay(4096, 3), (2, 4096)),
    "write_after_team_read": (READ_THEN_OVERWRITE, (2, 128)),
    "update": (UPDATE_BETWEEN_FORALLS, (2, 128)),
    "trips": (TRIPS, (2, 128)),
}


@pytest.mark.parametrize("trips", [0, 5])
def test_loop_carries_a_fresh_buffer(raddle, rng, trips):
    x = want = integers(rng, 3, 128)
    for _ in range(trips):
        want = mirror(want)
    assert_close(raddle.run(TRIPS, x, trips).result, want)


def test_code_between_foralls_takes_effect_once(raddle, rng):
    x = integers(rng, 3, 128)
    between = mirror(x)
    between[:, -1] *= 2
    assert_close(raddle.run(UPDATE_BETWEEN_FORALLS, x, 0).result, mirror(between))


@pytest.mark.parametrize(("outer", "inner"), [("block", "thread"), ("warp", "lane")])
def test_failed_check_ends_a_loop_that_waits_for_that_thread(raddle, outer, inner):
    """Counts down until element 40 is -3. Each element of x says where its step is."""
    step = """%own = tensor.extract %partial[%t] : !row
      %place = tensor.extract %source[%t] : !row
      %at = arith.index_cast %place : i32 to index
      %amount = tensor.extract %source[%at] : !row
      %value = arith.subi %own, %amount : i32"""
    body = f"""%c40 = arith.constant 40 : index
    %floor = arith.constant -3 : i32
    %row = scf.while (%tested = %source) : (!row) -> !row {{
      %watched = tensor.extract %tested[%c40] : !row
      %more = arith.cmpi sgt, %watched, %floor : i32
      scf.condition(%more) %tested : !row
    }} do {{ ^bb0(%old: !row):
      {for_each("%new", "%old", step, 64, f"{{mapping = [#gpu.{inner}<x>]}}")}
      scf.yield %new : !row
    }}"""
    program = over_rows(body, 64, f"{{mapping = [#gpu.{outer}<x>]}}")
    x = np.ones((2, 64), np.int32)
    assert_close(raddle.run(program, x, 0).result, x - 4)
    x[1, 40] = 64
    assert re.search(r"program.mlir:26:\d+: error: .*out of", raddle.error(program, x, 0))


@pytest.mark.parametrize("name", BARRIER_CASES)
def test_every_barrier_is_needed(raddle, rng, name):
    program, shape = BARRIER_CASES[name]
    x, lines = integers(rng, *shape), raddle.emit(program, "mapped").splitlines()

    def build(kept) -> Path:
        artifact, text = raddle.scratch / "mapped.so", "\n".join(kept).encode()
        emit = [BUILD / "bin" / "raddle-emit", "artifact"]
        artifact.write_bytes(subprocess.check_output(emit, input=text))
        return artifact

    assert_close(raddle.run(build(lines), x, 3).result, raddle.reference(program, x, 3).result)
    barriers = [i for i, line in enumerate(lines) if re.search(r"gpu.barrier|bar.warp.sync", line)]
    assert barriers
    for i in barriers:
        assert "race" in raddle.error(build(lines[:i] + lines[i + 1 :]), x, 3)


# Refusals and the example


def test_check_refuses_a_race_and_an_oversized_buffer_together(raddle):
    program = exchange(100000, WORKGROUP).replace("%partial[%t]", "%partial[0]", 1)
    done = raddle.command("check", raddle.save(program))
    assert done.returncode == 1
    assert re.search(r"program.mlir:14:\d+: error: each block needs 400000 bytes", done.stderr)
    assert re.search(r"program.mlir:22:\d+: error: .*write the same element", done.stderr)


@pytest.mark.parametrize("rows", [70, 0])
def test_tiled_by_the_transform_dialect(raddle, rng, rows):
    folder, tiled = ROOT / "examples" / "tiling", raddle.scratch / "tiled.mlir"
    library = f"--transform-preload-library=transform-library-paths={folder / 'schedule.mlir'}"
    subprocess.run(
        ["mlir-opt-22", folder / "layer.mlir", library, "--transform-interpreter", "-o", tiled],
        check=True,
    )
    a, b = rng.standard_normal((rows, 96), np.float32), rng.standard_normal((96, 200), np.float32)
    run = raddle.run(tiled, a, b)
    assert_close(run.result, np.maximum(a @ b, 0))
    assert (run.stats["launches"], run.stats["copy_bytes"]) == (rows > 0, 0)
    assert run.stats["threads"] == -(-rows // 32) * 4 * 256

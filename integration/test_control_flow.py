"""Branches and scalar loops, compiled and run."""

import numpy as np
import pytest
from harness import assert_close

VECTOR = "tensor<?xi32>"
CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
"""


def integers(rng, *shape, high=100):
    return rng.integers(0, high, shape, dtype=np.int32)


def test_a_run_of_exits_is_flat(raddle):
    steps = "".join(
        f"""
  %k{k} = arith.constant {k} : index
  %stop{k} = arith.cmpi eq, %k{k}, %n : index
  cf.cond_br %stop{k}, ^done(%t{k} : {VECTOR}), ^step{k}
^step{k}:
  %t{k + 1} = arith.addi %t{k}, %t0 : {VECTOR}"""
        for k in range(60)
    )
    program = f"""func.func @main(%t0: {VECTOR}, %n: index) -> {VECTOR} {{ {steps}
  return %t60 : {VECTOR}
^done(%result: {VECTOR}):
  return %result : {VECTOR}
}}"""
    structured = raddle.emit(program, "structured")
    assert max(len(line) - len(line.lstrip()) for line in structured.splitlines()) <= 2 * 10
    x = np.arange(5, dtype=np.int32)
    for n in (0, 17, 59, 99):
        assert_close(raddle.reference(structured, x, n).result, x * (min(n, 60) + 1))


@pytest.mark.parametrize("key", [2**63 - 1, -(2**63), 2**32 + 1, 1])
def test_switch_on_all_64_bits(raddle, rng, key):
    program = f"""func.func @main(%x: {VECTOR}, %key: i64) -> {VECTOR} {{
  cf.switch %key : i64, [default: ^same, 1: ^double, {2**63 - 1}: ^square, {-(2**63)}: ^double]
^same:
  return %x : {VECTOR}
^double:
  %double = arith.addi %x, %x : {VECTOR}
  return %double : {VECTOR}
^square:
  %square = arith.muli %x, %x : {VECTOR}
  return %square : {VECTOR}
}}"""
    x = integers(rng, 33)
    assert_close(
        raddle.run(program, x, key).result, {2**63 - 1: x * x, 2**32 + 1: x}.get(key, 2 * x)
    )


def test_unreachable_in_a_callee_in_a_kernel_names_its_line(raddle, rng):
    program = f"""func.func private @checked(%v: i32) -> i32 {{
  %limit = arith.constant 100 : i32
  %fits = arith.cmpi slt, %v, %limit : i32
  cf.cond_br %fits, ^fine, ^trap
^trap:
  ub.unreachable
^fine:
  return %v : i32
}}
func.func @main(%x: {VECTOR}) -> {VECTOR} {{
  %r = linalg.map ins(%x : {VECTOR}) outs(%x : {VECTOR}) (%v: i32, %out: i32) {{
    %checked = func.call @checked(%v) : (i32) -> i32
    linalg.yield %checked : i32
  }}
  return %r : {VECTOR}
}}"""
    x = integers(rng, 1000)
    assert_close(raddle.run(program, x).result, x)
    x[777] = 100
    error = raddle.error(program, x)
    assert "program.mlir:6:" in error and "unreachable" in error


def test_scalar_product_runs_in_parallel(raddle, rng):
    mat = "tensor<?x?xi32>"
    program = f"""func.func @main(%a: {mat}, %b: {mat}, %c: {mat}) -> {mat} {{ {CONSTANTS}
  %m = tensor.dim %a, %c0 : {mat}
  %depth = tensor.dim %a, %c1 : {mat}
  %n = tensor.dim %b, %c1 : {mat}
  %rows = scf.for %i = %c0 to %m step %c1 iter_args(%t = %c) -> {mat} {{
    %columns = scf.for %j = %c0 to %n step %c1 iter_args(%u = %t) -> {mat} {{
      %terms = scf.for %k = %c0 to %depth step %c1 iter_args(%v = %u) -> {mat} {{
        %left = tensor.extract %a[%i, %k] : {mat}
        %right = tensor.extract %b[%k, %j] : {mat}
        %old = tensor.extract %v[%i, %j] : {mat}
        %term = arith.muli %left, %right : i32
        %new = arith.addi %old, %term : i32
        %w = tensor.insert %new into %v[%i, %j] : {mat}
        scf.yield %w : {mat}
      }}
      scf.yield %terms : {mat}
    }}
    scf.yield %columns : {mat}
  }}
  return %rows : {mat}
}}"""
    a, b, c = integers(rng, 37, 9), integers(rng, 9, 45), integers(rng, 37, 45)
    run = raddle.run(program, a, b, c)
    assert_close(run.result, c + a @ b)
    assert run.stats["threads"] >= c.size

    # A result that is too small fails only if an iteration reaches past it.
    assert "program.mlir:13:" in raddle.error(program, a, b, c[:5])
    assert_close(raddle.run(program, a[:, :0], b[:0], c[:5]).result, c[:5])


@pytest.mark.parametrize("first", [-np.inf, 9.0, np.nan])
def test_sum_and_maximum_become_a_reduction(raddle, rng, first):
    program = f"""func.func @main(%x: tensor<?xf32>, %first: f32) -> (f32, f32) {{ {CONSTANTS}
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  cf.br ^head(%c0, %zero, %first : index, f32, f32)
^head(%i: index, %sum: f32, %best: f32):
  %more = arith.cmpi ult, %i, %n : index
  cf.cond_br %more, ^body, ^exit
^body:
  %v = tensor.extract %x[%i] : tensor<?xf32>
  %positive = arith.cmpf ogt, %v, %zero : f32
  cf.cond_br %positive, ^add, ^compare(%sum : f32)
^add:
  %added = arith.addf %sum, %v : f32
  cf.br ^compare(%added : f32)
^compare(%total: f32):
  %next = arith.addi %i, %c1 : index
  %wins = arith.cmpf ogt, %v, %best : f32
  cf.cond_br %wins, ^head(%next, %total, %v : index, f32, f32),
                    ^head(%next, %total, %best : index, f32, f32)
^exit:
  return %sum, %best : f32, f32
}}"""
    x = rng.standard_normal(20001, dtype=np.float32)
    x[5] = np.nan
    assert raddle.compare(program, x, np.float32(first)).stats["threads"] >= 128


def test_histogram_is_parallel_and_checked(raddle, rng):
    program = f"""func.func @main(%x: {VECTOR}, %bins: {VECTOR}) -> {VECTOR} {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : {VECTOR}
  %one = arith.constant 1 : i32
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %bins) -> {VECTOR} {{
    %v = tensor.extract %x[%i] : {VECTOR}
    %bin = arith.index_cast %v : i32 to index
    %old = tensor.extract %t[%bin] : {VECTOR}
    %new = arith.addi %old, %one : i32
    %u = tensor.insert %new into %t[%bin] : {VECTOR}
    scf.yield %u : {VECTOR}
  }}
  return %r : {VECTOR}
}}"""
    x, bins = integers(rng, 5000), integers(rng, 100)
    run = raddle.run(program, x, bins)
    assert_close(run.result, bins + np.bincount(x, minlength=100).astype(np.int32))
    assert run.stats["threads"] >= x.size
    x[9] = 100
    error = raddle.error(program, x, bins)
    assert "program.mlir:10:" in error and "raddle-sim" not in error


def test_body_with_tensors_of_its_own(raddle, rng):
    program = """func.func @main(%x: tensor<40x7xi32>, %sums: tensor<40xi32>) -> tensor<40xi32> {
  %c1 = arith.constant 1 : index
  %r = linalg.reduce ins(%x : tensor<40x7xi32>) outs(%sums : tensor<40xi32>) dimensions = [1]
      (%v: i32, %sum: i32) {
    %square = arith.muli %v, %v : i32
    %both = tensor.from_elements %v, %square : tensor<2xi32>
    %wide = arith.index_cast %v : i32 to index
    %odd = arith.andi %wide, %c1 : index
    %term = tensor.extract %both[%odd] : tensor<2xi32>
    %new = arith.addi %sum, %term : i32
    linalg.yield %new : i32
  }
  return %r : tensor<40xi32>
}"""
    x, sums = integers(rng, 40, 7), integers(rng, 40)
    wanted = sums + np.where(x % 2, x * x, x).sum(axis=1, dtype=np.int32)
    assert_close(raddle.run(program, x, sums).result, wanted)


def test_update_and_sum_in_one_loop(raddle, rng):
    program = f"""func.func @main(%x: {VECTOR}) -> ({VECTOR}, i32) {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : {VECTOR}
  %zero = arith.constant 0 : i32
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x, %sum = %zero) -> ({VECTOR}, i32) {{
    %old = tensor.extract %t[%i] : {VECTOR}
    %new = arith.muli %old, %old : i32
    %u = tensor.insert %new into %t[%i] : {VECTOR}
    %total = arith.addi %sum, %old : i32
    scf.yield %u, %total : {VECTOR}, i32
  }}
  return %r#0, %r#1 : {VECTOR}, i32
}}"""
    assert raddle.compare(program, integers(rng, 5001)).stats["threads"] >= 1024


@pytest.mark.parametrize(("step", "parallel"), [(4, True), (2, False)])
def test_tiles_run_together_unless_they_overlap(raddle, rng, step, parallel):
    whole, tile = "tensor<?x50xi32>", "tensor<4x50xi32>"
    writable = "{bufferization.writable = true}"
    program = f"""func.func @main(%x: {whole} {writable}, %n: index) -> {whole} {{ {CONSTANTS}
  %step = arith.constant {step} : index
  %r = scf.for %i = %c0 to %n step %step iter_args(%t = %x) -> {whole} {{
    %old = tensor.extract_slice %t[%i, 0] [4, 50] [1, 1] : {whole} to {tile}
    %new = arith.addi %old, %old : {tile}
    %u = tensor.insert_slice %new into %t[%i, 0] [4, 50] [1, 1] : {tile} into {whole}
    scf.yield %u : {whole}
  }}
  return %r : {whole}
}}"""
    raddle.compare(program, integers(rng, 20, 50), 17)
    assert ("scf.forall" in raddle.emit(program, "structured")) == parallel


def test_search_finds_the_first_maximum(raddle, rng):
    program = f"""func.func @main(%x: {VECTOR}, %floor: i32) -> (i32, index) {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : {VECTOR}
  cf.br ^head(%c0, %floor, %n : index, i32, index)
^head(%i: index, %best: i32, %at: index):
  %more = arith.cmpi slt, %i, %n : index
  cf.cond_br %more, ^body, ^exit
^body:
  %v = tensor.extract %x[%i] : {VECTOR}
  %next = arith.addi %i, %c1 : index
  %wins = arith.cmpi sgt, %v, %best : i32
  cf.cond_br %wins, ^head(%next, %v, %i : index, i32, index),
                    ^head(%next, %best, %at : index, i32, index)
^exit:
  return %best, %at : i32, index
}}"""
    x = integers(rng, 20001)
    for floor in (0, 99):
        assert raddle.compare(program, x, np.int32(floor)).stats["threads"] >= 128


def test_workgroup_and_global_tensors_share_no_value(raddle, rng):
    whole, row = "tensor<9x70xi32>", "tensor<70xi32>"
    program = f"""func.func @main(%x: {whole}) -> {whole} {{ {CONSTANTS}
  %c5 = arith.constant 5 : index
  %r = scf.forall (%i) in (9) shared_outs(%out = %x) -> {whole} {{
    %row = tensor.extract_slice %x[%i, 0] [1, 70] [1, 1] : {whole} to {row}
    %tile = bufferization.alloc_tensor() {{memory_space = #gpu.address_space<workgroup>}} : {row}
    %staged = linalg.copy ins(%row : {row}) outs(%tile : {row}) -> {row}
    %result = scf.execute_region -> {row} {{
      cf.br ^head(%c0, %staged : index, {row})
    ^head(%k: index, %sum: {row}):
      %stop = arith.cmpi eq, %k, %i : index
      cf.cond_br %stop, ^early, ^add
    ^early:
      scf.yield %row : {row}
    ^add:
      %more = linalg.add ins(%sum, %row : {row}, {row}) outs(%sum : {row}) -> {row}
      %next = arith.addi %k, %c1 : index
      %again = arith.cmpi slt, %next, %c5 : index
      cf.cond_br %again, ^head(%next, %more : index, {row}), ^done
    ^done:
      %back = linalg.copy ins(%more : {row}) outs(%row : {row}) -> {row}
      scf.yield %back : {row}
    }}
    scf.forall.in_parallel {{
      tensor.parallel_insert_slice %result into %out[%i, 0] [1, 70] [1, 1] : {row} into {whole}
    }}
  }} {{mapping = [#gpu.block<x>]}}
  return %r : {whole}
}}"""
    x = integers(rng, 9, 70)
    assert_close(raddle.run(program, x).result, np.concatenate([x[:5], 6 * x[5:]]))


MATRIX = "tensor<?x?xi32>"


def loop_over_rows(body):
    """The body makes `%u` of `%t`, and `%total` of `%sum`."""
    return f"""func.func @main(%x: {MATRIX}, %first: index) -> ({MATRIX}, i32) {{ {CONSTANTS}
  %zero = arith.constant 0 : i32
  %half = arith.constant 50 : i32
  %m = tensor.dim %x, %c0 : {MATRIX}
  %n = tensor.dim %x, %c1 : {MATRIX}
  %r:2 = scf.for %i = %first to %m step %c1 iter_args(%t = %x, %sum = %half) -> ({MATRIX}, i32) {{
    {body}
    scf.yield %u, %total : {MATRIX}, i32
  }}
  return %r#0, %r#1 : {MATRIX}, i32
}}"""


def sum_of_slice(row="%i", size="%n"):
    return f"""
    %row = tensor.extract_slice %t[{row}, 0] [1, {size}] [1, 1] : {MATRIX} to {VECTOR}
    %init = tensor.from_elements %zero : tensor<i32>
    %reduced = linalg.reduce {{ arith.addi }} ins(%row : {VECTOR}) outs(%init : tensor<i32>)
        dimensions = [0]
    %v = tensor.extract %reduced[] : tensor<i32>"""


STORE_SUM = f"""
    %u = tensor.insert %v into %t[%i, %c0] : {MATRIX}
    %total = arith.addi %sum, %v : i32"""
ROW_BODIES = {
    "sum": sum_of_slice() + STORE_SUM,
    "triangle": f"""
    %size = arith.minsi %i, %n : index {sum_of_slice(size="%size")}
    %square = arith.muli %row, %row : {VECTOR}
    %u = tensor.insert_slice %square into %t[%i, 0] [1, %size] [1, 1] : {VECTOR} into {MATRIX}
    %wins = arith.cmpi sgt, %v, %sum : i32
    %total = arith.select %wins, %v, %sum : i32""",
    "branch": f"""{sum_of_slice()}
    %odd = arith.trunci %v : i32 to i1
    %u, %total = scf.if %odd -> ({MATRIX}, i32) {{
      %square = arith.muli %row, %row : {VECTOR}
      %w = tensor.insert_slice %square into %t[%i, 0] [1, %n] [1, 1] : {VECTOR} into {MATRIX}
      %less = arith.subi %sum, %v : i32
      scf.yield %w, %less : {MATRIX}, i32
    }} else {{
      scf.yield %t, %sum : {MATRIX}, i32
    }}""",
    "break": f"""
    %u, %end = scf.while (%w = %t, %j = %c0) : ({MATRIX}, index) -> ({MATRIX}, index) {{
      %v = tensor.extract %w[%i, %j] : {MATRIX}
      %next = arith.addi %j, %c1 : index
      %low = arith.cmpi slt, %v, %half : i32
      %inside = arith.cmpi slt, %next, %n : index
      %more = arith.andi %low, %inside : i1
      scf.condition(%more) %w, %next : {MATRIX}, index
    }} do {{
    ^bb0(%w: {MATRIX}, %j: index):
      %head = tensor.extract %w[%i, %c0] : {MATRIX}
      %one = tensor.from_elements %head : tensor<1xi32>
      %new = tensor.insert_slice %one into %w[%i, %j] [1, 1] [1, 1] : tensor<1xi32> into {MATRIX}
      scf.yield %new, %j : {MATRIX}, index
    }}
    %total = arith.addi %sum, %half : i32""",
}


@pytest.mark.parametrize("body", ROW_BODIES)
def test_independent_rows_run_together(raddle, rng, body):
    program, x = loop_over_rows(ROW_BODIES[body]), integers(rng, 70, 45)
    stats = raddle.compare(program, x, 3).stats
    assert stats["launches"] <= 4 and stats["host_syncs"] <= 2 and stats["threads"] > 32
    raddle.compare(program, x, 99)


def test_rows_that_read_the_one_before_stay_in_order(raddle, rng):
    program = loop_over_rows("%up = arith.subi %i, %c1 : index" + sum_of_slice("%up") + STORE_SUM)
    raddle.compare(program, integers(rng, 9, 45), 1)
    assert "scf.forall" not in raddle.emit(program, "structured")


@pytest.mark.parametrize(("stride", "parallel"), [(3, True), (-3, True), (2, False), (0, False)])
def test_neighbours_run_together_unless_they_overlap(raddle, rng, stride, parallel):
    program = f"""func.func @main(%x: {VECTOR}, %n: index) -> ({VECTOR}, index) {{ {CONSTANTS}
  %middle = arith.constant 200 : index
  %stride = arith.constant {stride} : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x, %k = %middle) -> ({VECTOR}, index) {{
    %left = arith.subi %k, %c1 : index
    %right = arith.addi %k, %c1 : index
    %a = tensor.extract %t[%right] : {VECTOR}
    %b = tensor.extract %t[%left] : {VECTOR}
    %sum = arith.addi %a, %b : i32
    %u = tensor.insert %sum into %t[%left] : {VECTOR}
    %v = tensor.insert %b into %u[%right] : {VECTOR}
    %next = arith.addi %k, %stride : index
    scf.yield %v, %next : {VECTOR}, index
  }}
  return %r#0, %r#1 : {VECTOR}, index
}}"""
    for n in (60, -2):
        raddle.compare(program, integers(rng, 400), n)
    assert ("scf.forall" in raddle.emit(program, "structured")) == parallel


@pytest.mark.parametrize(("stride", "parallel"), [("%m", True), ("%n", False)])
def test_column_major_offset(raddle, rng, stride, parallel):
    program = f"""func.func @main(%x: {MATRIX}, %y: {VECTOR}) -> {VECTOR} {{ {CONSTANTS}
  %m = tensor.dim %x, %c0 : {MATRIX}
  %n = tensor.dim %x, %c1 : {MATRIX}
  %r = scf.for %i = %c0 to %m step %c1 iter_args(%t = %y) -> {VECTOR} {{
    %row = scf.for %j = %c0 to %n step %c1 iter_args(%u = %t) -> {VECTOR} {{
      %v = tensor.extract %x[%i, %j] : {MATRIX}
      %column = arith.muli %j, {stride} : index
      %k = arith.addi %column, %i : index
      %w = tensor.insert %v into %u[%k] : {VECTOR}
      scf.yield %w : {VECTOR}
    }}
    scf.yield %row : {VECTOR}
  }}
  return %r : {VECTOR}
}}"""
    stats = raddle.compare(program, integers(rng, 40, 9), integers(rng, 360)).stats
    assert (stats["threads"] >= 360) == parallel


def test_time_loop_with_a_boundary(raddle, rng):
    program = f"""func.func @main(%x: {VECTOR}, %steps: index) -> {VECTOR} {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : {VECTOR}
  %r = scf.for %step = %c0 to %steps step %c1 iter_args(%old = %x) -> {VECTOR} {{
    %inner = scf.for %i = %c1 to %n step %c1 iter_args(%t = %old) -> {VECTOR} {{
      %left = arith.subi %i, %c1 : index
      %v = tensor.extract %old[%left] : {VECTOR}
      %u = tensor.insert %v into %t[%i] : {VECTOR}
      scf.yield %u : {VECTOR}
    }}
    %edge = tensor.extract %inner[%steps] : {VECTOR}
    %new = tensor.insert %edge into %inner[%c0] : {VECTOR}
    scf.yield %new : {VECTOR}
  }}
  return %r : {VECTOR}
}}"""
    stats = raddle.compare(program, integers(rng, 1000), 5).stats
    assert stats["threads"] >= 999 and stats["host_syncs"] <= 1


def test_dot_product_by_fma(raddle, rng):
    program = f"""func.func @main(%x: tensor<?xf32>, %first: f32) -> f32 {{ {CONSTANTS}
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %first) -> f32 {{
    %v = tensor.extract %x[%i] : tensor<?xf32>
    %total = math.fma %v, %v, %sum : f32
    scf.yield %total : f32
  }}
  return %r : f32
}}"""
    x = rng.standard_normal(5001, dtype=np.float32)
    assert raddle.compare(program, x, np.float32(7)).stats["threads"] >= 128


ROW = "tensor<70xi32>"
UNPLACED = {
    "elementwise": f"%new = arith.addi %t, %t : {ROW}",
    "copy": f"""%copy = bufferization.alloc_tensor() copy(%t) : {ROW}
      %new = tensor.insert %seven into %copy[%k] : {ROW}""",
    "branch": f"""%first = arith.cmpi eq, %k, %c0 : index
      %new = scf.if %first -> {ROW} {{
        %square = arith.muli %t, %t : {ROW}
        scf.yield %square : {ROW}
      }} else {{
        scf.yield %t : {ROW}
      }}""",
}


@pytest.mark.parametrize("step", UNPLACED)
def test_tensor_that_names_no_space_meets_a_workgroup_tensor(raddle, rng, step):
    whole = "tensor<5x70xi32>"
    program = f"""func.func @main(%x: {whole}) -> {whole} {{ {CONSTANTS}
  %seven = arith.constant 7 : i32
  %r = scf.forall (%i) in (5) shared_outs(%out = %x) -> {whole} {{
    %row = tensor.extract_slice %x[%i, 0] [1, 70] [1, 1] : {whole} to {ROW}
    %tile = bufferization.alloc_tensor() copy(%row)
        {{memory_space = #gpu.address_space<workgroup>}} : {ROW}
    %result = scf.for %k = %c0 to %i step %c1 iter_args(%t = %tile) -> {ROW} {{
      {UNPLACED[step]}
      scf.yield %new : {ROW}
    }}
    scf.forall.in_parallel {{
      tensor.parallel_insert_slice %result into %out[%i, 0] [1, 70] [1, 1] : {ROW} into {whole}
    }}
  }} {{mapping = [#gpu.block<x>]}}
  return %r : {whole}
}}"""
    raddle.compare(program, integers(rng, 5, 70))

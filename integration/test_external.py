"""Functions that are marked `raddle.external`, through the Python package."""

import numpy as np
import pytest
from harness import ROOT

import raddle

MEDIAN = ROOT / "examples" / "external" / "median.mlir"


@pytest.fixture
def sim():
    return raddle.device("sim")


def sort(stream, x, *rest):
    rest[-1].copy_from(np.sort(x.numpy(), axis=None).reshape(rest[-1].shape))


def test_between_kernels(sim, rng):
    sim.register("sort", sort)
    program = raddle.compile(MEDIAN, arch="sm_80,sm_90")
    for length in [1, 1001]:
        x = rng.standard_normal(length, np.float32)
        assert program(x, device=sim) == np.median(abs(x))
    assert "kernels: 1" in program.explain()


def test_scalars_and_several_results(sim):
    def split(stream, x, flag, scale, low, rows, columns, first, total, rest):
        assert (flag, scale, low) == (True, 0.5, -3) and rest.shape == (rows, columns) == (1, 5)
        first.copy_from(x.numpy()[:2])
        total.copy_from(x.numpy().sum(dtype=np.int32))
        rest.copy_from(x.numpy()[None, 2:].astype(np.float16))

    signature = "(tensor<7xi32>, i1, bf16, i8, index, index) -> (tensor<2xi32>, tensor<i32>, !rest)"
    sim.register("my split", split)
    program = raddle.compile(f"""
      !rest = tensor<?x?xf16>
      func.func private @f{signature} attributes {{raddle.external = "my split"}}
      func.func @main(%x: tensor<7xi32>, %a: i1, %b: bf16, %c: i8, %m: index, %n: index)
          -> (tensor<2xi32>, tensor<i32>, !rest) {{
        %r:3 = func.call @f(%x, %a, %b, %c, %m, %n) : {signature}
        %twice = arith.addf %r#2, %r#2 : !rest
        return %r#0, %r#1, %twice : tensor<2xi32>, tensor<i32>, !rest
      }}""")
    x = np.arange(7, dtype=np.int32)
    results = program(x, True, 0.5, -3, 1, 5, device=sim)
    assert [result.tolist() for result in results] == [[0, 1], 21, [[4, 6, 8, 10, 12]]]
    with pytest.raises(raddle.CheckError, match="impossible shape"):
        program(x, True, 0.5, -3, -1, 5, device=sim)


def test_slices_in_a_loop_that_could_be_parallel(sim, rng):
    """Columns are strided and misaligned, and each is read and written in the same place."""
    pointers = []

    def note_and_sort(stream, x, out):
        pointers.extend([x.pointer, out.pointer])
        sort(stream, x, out)

    sim.register("sort", note_and_sort)
    program = raddle.compile("""
      func.func private @sort(tensor<5xf32>) -> tensor<5xf32> attributes {raddle.external}
      func.func @main(%x: tensor<5x3xf32> {bufferization.writable = true}) -> tensor<5x3xf32> {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index
        %r = scf.for %j = %c0 to %c3 step %c1 iter_args(%t = %x) -> tensor<5x3xf32> {
          %column = tensor.extract_slice %t[0, %j] [5, 1] [1, 1] : tensor<5x3xf32> to tensor<5xf32>
          %sorted = func.call @sort(%column) : (tensor<5xf32>) -> tensor<5xf32>
          %u = tensor.insert_slice %sorted into %t[0, %j] [5, 1] [1, 1]
              : tensor<5xf32> into tensor<5x3xf32>
          scf.yield %u : tensor<5x3xf32>
        }
        return %r : tensor<5x3xf32>
      }""")
    x = rng.standard_normal((5, 3), np.float32)
    np.testing.assert_array_equal(program(x.copy(), device=sim), np.sort(x, axis=0))
    assert len(pointers) == 6 and not any(pointer % 16 for pointer in pointers)


def test_it_runs_as_often_as_the_program_says(sim):
    """The device decides the loop's end, and one call has no result."""
    seen = []
    sim.register("note", lambda stream, x: seen.append(x.numpy().item()))
    sim.register("step", lambda stream, x, out: out.copy_from(x.numpy() + 1))
    program = raddle.compile("""
      !t = tensor<1xi32>
      func.func private @note(!t) attributes {raddle.external}
      func.func private @step(!t) -> !t attributes {raddle.external}
      func.func @main(%x: !t) -> !t {
        %c0 = arith.constant 0 : index
        %limit = arith.constant 20 : i32
        cf.br ^loop(%x : !t)
      ^loop(%t: !t):
        func.call @note(%t) : (!t) -> ()
        %next = func.call @step(%t) : (!t) -> !t
        %twice = arith.addi %next, %next : !t
        func.call @note(%t) : (!t) -> ()
        %value = tensor.extract %twice[%c0] : !t
        %again = arith.cmpi slt, %value, %limit : i32
        cf.cond_br %again, ^loop(%twice : !t), ^done
      ^done:
        return %twice : !t
      }""")
    for _ in range(3):
        seen.clear()
        assert program(np.zeros(1, np.int32), device=sim).item() == 30
        assert seen == [0, 0, 2, 2, 6, 6, 14, 14]


def test_failures(sim):
    program = raddle.compile(MEDIAN.read_text().replace("@sort", "@late"))
    x = np.ones(3, np.float32)
    with pytest.raises(raddle.Error, match="'late', which is not registered"):
        program(x, device=sim)
    sim.register("late", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        program(x, device=sim)
    sim.register("late", sort)
    assert program(x, device=sim) == 1

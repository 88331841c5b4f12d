"""Valid programs in forms that the other tests' generators never make."""

import numpy as np
import pytest
from harness import assert_close, from_bf16

F32 = np.float32


@pytest.mark.parametrize("device", ["sim", "reference"])
def test_a_map_may_read_its_destination(raddle, device):
    program = """
    func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
      %r = linalg.map ins(%x : tensor<3xf32>) outs(%y : tensor<3xf32>) (%a: f32, %old: f32) {
        %sum = arith.addf %a, %old : f32
        linalg.yield %sum : f32
      }
      return %r : tensor<3xf32>
    }"""
    run = raddle.run(program, F32([1, 2, 3]), F32([10, 20, 30]), device=device)
    assert_close(run.result, F32([11, 22, 33]), 0)


@pytest.mark.parametrize("taken", [False, True])
def test_a_tosa_condition_may_have_unit_axes(raddle, taken):
    program = """
    !t = tensor<2xf32>
    func.func @main(%c: tensor<1x1xi1>, %x: !t) -> !t {
      %r = tosa.cond_if %c (%a = %x) : tensor<1x1xi1> (!t) -> !t {
      ^bb0(%a: !t):
        %magnitude = tosa.abs %a : (!t) -> !t
        tosa.yield %magnitude : !t
      } else {
      ^bb0(%a: !t):
        tosa.yield %a : !t
      }
      return %r : !t
    }"""
    x = F32([-1, 2])
    assert_close(raddle.compare(program, np.array([[taken]]), x).result, abs(x) if taken else x, 0)


def atomic_updates(kind, element):
    return f"""
    func.func @main(%x: tensor<500x{element}>) -> tensor<2x{element}> {{
      %c2 = arith.constant 2 : index
      %zero = arith.constant {"0.0" if element[0] == "f" else "0"} : {element}
      %cells = memref.alloc() : memref<2x{element}>
      linalg.fill ins(%zero : {element}) outs(%cells : memref<2x{element}>)
      scf.forall (%i) in (500) {{
        %value = tensor.extract %x[%i] : tensor<500x{element}>
        %at = arith.remui %i, %c2 : index
        memref.atomic_rmw {kind} %value, %cells[%at] : ({element}, memref<2x{element}>) -> {element}
      }}
      %r = bufferization.to_tensor %cells restrict : memref<2x{element}> to tensor<2x{element}>
      return %r : tensor<2x{element}>
    }}"""


@pytest.mark.parametrize(
    ("kind", "element", "dtype", "combine"),
    [("maximumf", "f32", F32, np.maximum), ("maxnumf", "f64", np.float64, np.maximum)],
)
def test_atomics_that_the_hardware_lacks(raddle, rng, kind, element, dtype, combine):
    x = rng.integers(0, 100, 500).astype(dtype)
    wanted = combine.reduce(x.reshape(-1, 2), dtype=dtype)
    assert_close(raddle.run(atomic_updates(kind, element), x).result, wanted, 0)


@pytest.mark.parametrize(("kind", "element"), [("muli", "i32"), ("addi", "i8")])
def test_atomics_that_are_refused(raddle, kind, element):
    done = raddle.command("check", raddle.save(atomic_updates(kind, element)))
    assert done.returncode == 1 and "program.mlir:10" in done.stderr


def test_softmax_on_memrefs_is_refused(raddle):
    program = """
    func.func @main() -> tensor<4xf32> {
      %m = memref.alloc() : memref<4xf32>
      linalg.softmax dimension(0) ins(%m : memref<4xf32>) outs(%m : memref<4xf32>)
      %r = bufferization.to_tensor %m restrict : memref<4xf32> to tensor<4xf32>
      return %r : tensor<4xf32>
    }"""
    done = raddle.command("check", raddle.save(program))
    assert done.returncode == 1 and "program.mlir:4" in done.stderr


@pytest.mark.parametrize("steps", [(1, 1, 1, 1), (2, 1, 3, 2)])
@pytest.mark.parametrize("whole", ["tensor<3x5x4x16xf32>", "tensor<?x?x?x?xf32>"])
def test_a_slice_may_drop_one_unit_axis_and_keep_another(raddle, rng, whole, steps):
    window = f"[1, 0, %at, 0] [1, %rows, 1, 8] {list(steps)}"
    program = f"""
    !part = tensor<1x?x8xf32>
    func.func @main(%x: {whole} {{bufferization.writable = true}}, %y: !part, %at: index,
                    %rows: index) -> ({whole}, !part) {{
      %old = tensor.extract_slice %x{window} : {whole} to !part
      %r = tensor.insert_slice %y into %x{window} : !part into {whole}
      return %r, %old : {whole}, !part
    }}"""
    x, y = rng.random((3, 5, 4, 16), F32), rng.random((1, 4, 8), F32)
    updated, old = raddle.run(program, x, y, 2, 4).results
    place = np.s_[1:2, :4, 2, : 8 * steps[3] : steps[3]]
    assert_close(old, x[place], 0)
    x[place] = y
    assert_close(updated, x, 0)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_a_signed_bit_is_minus_one(raddle, arch, element):
    program = f"""
    func.func @main(%x: tensor<?xi32>) -> tensor<?x{element}> {{
      %bits = arith.trunci %x : tensor<?xi32> to tensor<?xi1>
      %r = arith.sitofp %bits : tensor<?xi1> to tensor<?x{element}>
      return %r : tensor<?x{element}>
    }}"""
    x = np.arange(37, dtype=np.int32)
    result = raddle.run(program, x, arch=arch).result
    assert_close(from_bf16(result) if element == "bf16" else result.astype(F32), -F32(x % 2), 0)


@pytest.mark.parametrize("width", [8, 16, 32, 64])
def test_the_low_bits_of_a_vector(raddle, width):
    program = f"""
    func.func @main(%x: tensor<69xi{width}>) -> tensor<69xi1> {{
      %r = arith.trunci %x : tensor<69xi{width}> to tensor<69xi1>
      return %r : tensor<69xi1>
    }}"""
    x = (np.arange(69) % 3 + 6).astype(f"i{width // 8}")
    assert_close(raddle.run(program, x).result, x % 2 == 1, 0)

"""Programs as they are really saved, and programs that would exhaust the compiler."""

import pytest

FAULTY = """// "Größe" {
func.func @main(%x: tensor<4xf32>) -> f32 {
  %c4 = arith.constant 4 : index
  %v = tensor.extract %x[%c4] : tensor<4xf32>
  return %v : f32
}
"""


def refusal(raddle, contents):
    path = raddle.scratch / "program.mlir"
    path.write_bytes(contents)
    done = raddle.command("check", path)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_errors_keep_their_place(raddle, encoding, newline):
    error = refusal(raddle, FAULTY.replace("\n", newline).encode(encoding))
    assert "program.mlir:4:8: error: index 4 is out of bounds" in error


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings_are_named(raddle, encoding):
    assert "UTF-16" in refusal(raddle, FAULTY.encode(encoding))


@pytest.mark.parametrize("opening", ["scf.execute_region {", "(", "tuple<"])
def test_absurd_nesting(raddle, opening):
    error = refusal(raddle, ("func.func @main() {\n" + f"{opening}\n" * 20000).encode())
    assert "program.mlir:10001:" in error and "nested more than 10000 deep" in error


def test_brackets_in_text_do_not_nest(raddle):
    brackets = "(" * 20000
    raddle.succeed(
        "check",
        raddle.save(f"""// {brackets}
func.func @main(%p: i1) {{
  cf.assert %p, "\\"{brackets}"
  return
}}"""),
    )


def test_calls_that_double_at_each_level(raddle):
    calls = "".join(
        f"func.func private @f{k}() {{" + f" call @f{k + 1}() : () -> ()" * 2 + " return }\n"
        for k in range(70)
    )
    program = (
        f"func.func @main() {{ call @f0() : () -> () return }}\n{calls}"
        "func.func private @f70() { return }"
    )
    assert "inlining the calls of @main would add more than" in refusal(raddle, program.encode())


def test_a_fault_in_a_callee_is_reported_once(raddle):
    program = """func.func private @last(%x: tensor<4xf32>, %i: index) -> f32 {
  %v = tensor.extract %x[%i] : tensor<4xf32>
  return %v : f32
}
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (f32, f32) {
  %c4 = arith.constant 4 : index
  %a = call @last(%x, %c4) : (tensor<4xf32>, index) -> f32
  %b = call @last(%y, %c4) : (tensor<4xf32>, index) -> f32
  return %a, %b : f32, f32
}"""
    error = refusal(raddle, program.encode())
    assert error.count("error:") == 1
    assert "program.mlir:2:8: error" in error and "program.mlir:7:8: note" in error

"""Programs as they are really saved, and the paths that they really have."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, assert_close

import raddle as package

#: Its one public function is not `main`, and its names are not ASCII.
CLEAN = """// Größe
func.func @"größe <1>"(%x: tensor<?xf32>, %i: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %r = tensor.generate %n {
  ^bb0(%k: index):
    %v = tensor.extract %x[%k] : tensor<?xf32> loc("模型/层.py":12:5)
    %inside = arith.cmpi ult, %k, %i : index
    cf.assert %inside, "zu groß ✗" loc("schritt"("模型/层.py":13:5))
    %twice = func.call @"加"(%v) : (f32) -> f32
    tensor.yield %twice : f32
  } : tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func private @"加"(%v: f32) -> f32 {
  %sum = arith.addf %v, %v : f32
  return %sum : f32
}
"""
X = np.arange(5, dtype=np.float32)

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


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "has no @main"),
        (b"\xef\xbb\xbf\r\n", "has no @main"),
        ("func.func @größe() { return }".encode(), ":1:14: error: only strings and comments"),
        ("func.func\xa0@main() { return }".encode(), ":1:10: error: only strings and comments"),
        (b"ML\xefR\x0d", "the bytecode is damaged"),
    ],
)
def test_files_with_no_program(raddle, contents, message):
    assert message in refusal(raddle, contents)


def test_a_folder(raddle):
    done = raddle.command("check", ".")
    assert (done.returncode, done.stderr) == (1, "raddle: error: cannot read .: Is a directory\n")


def rewritten(*flags):
    words = [BUILD / "bin" / "raddle-opt", *flags]
    return subprocess.run(words, input=CLEAN.encode(), capture_output=True, check=True).stdout


FORMS = {
    "clean": CLEAN.encode,
    "Windows": lambda: CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda: CLEAN.replace("\n", "\r").encode(),
    "Latin-1 comment": lambda: "// Größe\n".encode("latin-1") + CLEAN.encode(),
    "locations": lambda: rewritten("--mlir-print-debuginfo"),
    "generic": lambda: rewritten("--mlir-print-op-generic", "--mlir-print-debuginfo"),
    "bytecode": lambda: rewritten("--emit-bytecode"),
    "old bytecode": lambda: rewritten("--emit-bytecode", "--emit-bytecode-version=1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_means_the_same(raddle, form):
    path = raddle.scratch / "größe.mlir"
    path.write_bytes(FORMS[form]())
    assert_close(raddle.reference(path, X, 5).result, 2 * X)
    assert_close(raddle.run(path, X, 5).result, 2 * X)
    program = package.compile(path)
    assert_close(program(X, 5, device="sim"), 2 * X)
    with pytest.raises(package.CheckError, match="模型/层.py:13:5: zu groß ✗"):
        program(X, 4, device="sim")


def test_names_stay_text(raddle):
    path = raddle.scratch / "größe <b>.mlir"
    path.write_bytes(FORMS["Latin-1 comment"]())
    assert raddle.emit(path, "ptx").isascii()
    assert "模型/层.py:13:5: error: zu groß ✗" in raddle.error(path, X, 4)
    report = json.loads(raddle.succeed("explain", path.name, "--json", "--html", "page.html"))
    assert (report["program"], report["entry"]) == (path.name, "größe <1>")
    page = (raddle.scratch / "page.html").read_text("utf-8")
    assert re.search("<h1>größe &lt;b&gt;.mlir</h1>\\s*<p>@größe &lt;1&gt; for", page)


@pytest.mark.parametrize("name", ["-o", 'it\'s a "b" \\ $(c)', "a\nb", "caf\udce9"])
def test_awkward_paths(raddle, monkeypatch, name):
    (raddle.scratch / name).mkdir()
    monkeypatch.setenv("TMPDIR", name)
    (raddle.scratch / name / name).write_text(CLEAN)
    np.save(raddle.scratch / name / "x.npy", X)
    raddle.succeed("compile", "-o", f"{name}.so", "--", f"{name}/{name}")
    words = ["--input", f"{name}/x.npy", "--input", 5, "--output-dir", name]
    raddle.succeed("run", "--device", "sim", *words, "--", f"{name}.so")
    assert_close(np.load(raddle.scratch / name / "result0.npy"), 2 * X)
    assert len(list((raddle.scratch / name).iterdir())) == 3

    monkeypatch.chdir(raddle.scratch)
    package.compile(Path(name, name)).save(f"{name}.python")
    assert Path(f"{name}.python").read_bytes() == Path(f"{name}.so").read_bytes()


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

"""The `raddle` command as a user meets it: its files, its messages and its exit status."""

import io
import os
import pickle
import re

import numpy as np
import pytest
from harness import BF16, ROOT, assert_close, from_bf16, has_gpu, to_bf16

SAXPY = ROOT / "examples" / "saxpy.mlir"
DOUBLE = """
func.func @main(%x: tensor<?x3xf32>) -> (tensor<?x3xf32>, index) {
  %y = arith.addf %x, %x : tensor<?x3xf32>
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x3xf32>
  return %y, %rows : tensor<?x3xf32>, index
}"""
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
ON_REFERENCE = ["--device", "reference"]
TWO_OUTPUTS = ["--output", "y.npy", "--output", "rows.npy"]
RUNTIME_KEYS = {"launches", "threads", "host_syncs", "transfer_bytes", "copy_bytes", "temp_bytes"}
SIMULATOR_KEYS = {
    *("footprint_bytes", "coalescing", "access_bytes", "bank_conflicts"),
    *("mma_flops", "wgmma_flops", "tma_bytes", "warp_instructions", "sector_bytes"),
}

without_gpu = pytest.mark.skipif(has_gpu(), reason="there is a GPU")


def identity(type_):
    return f"func.func @main(%x: {type_}) -> {type_} {{ return %x : {type_} }}"


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def npz(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


def with_header(text):
    """MATRIX in version 2 of the format, under another header."""
    return b"\x93NUMPY\x02\x00" + len(text).to_bytes(4, "little") + text + MATRIX.tobytes()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(raddle, *words, **environment):
    """The one error of a command that must fail with status 1, and change no file."""
    before = snapshot(raddle.scratch)
    done = raddle.command(*words, **environment)
    assert done.returncode == 1, done.stderr
    assert snapshot(raddle.scratch) == before
    (error,) = [line for line in done.stderr.splitlines() if "error:" in line]
    return error


@pytest.fixture
def double(raddle):
    """The words that run DOUBLE on x.npy."""
    np.save(raddle.scratch / "x.npy", MATRIX)
    return ["run", raddle.save(DOUBLE).name, "--input", "x.npy"]


class TestArrays:
    @pytest.mark.parametrize("device", ["reference", "sim"])
    def test_every_element_type_as_tensor_and_scalar(self, raddle, rng, device):
        dtypes = {"i1": "?", "index": "i8", "f16": "f2", "f32": "f4", "f64": "f8", "bf16": BF16}
        for size in (1, 2, 4, 8):
            dtypes |= {f"i{8 * size}": f"i{size}", f"ui{8 * size}": f"u{size}"}
        types, arguments = [], []
        for name, dtype in dtypes.items():
            values = rng.integers(-100, 100, 5)
            values = to_bf16(values) if name == "bf16" else values.astype(dtype)
            types += [f"tensor<5x{name}>", f"tensor<{name}>", name]
            arguments += [values, values[1:2].reshape(()), values[2:3].reshape(())]
        names = [f"%x{number}" for number in range(len(types))]
        program = f"""
            func.func @main({", ".join(map("{}: {}".format, names, types))})
                -> ({", ".join(types)}) {{
              return {", ".join(names)} : {", ".join(types)}
            }}"""
        results = raddle.run(program, *arguments, device=device).results
        for got, want in zip(results, arguments, strict=True):
            assert_close(got, want, 0)

    @pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
    @pytest.mark.parametrize("order", "CF")
    @pytest.mark.parametrize("dtype", ["<f4", ">f4"])
    def test_every_layout_gives_the_file_that_numpy_writes(self, raddle, version, order, dtype):
        clean = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        (raddle.scratch / "x.npy").write_bytes(npy(clean.astype(dtype, order), version))
        program = raddle.save(identity("tensor<2x?x4xf32>"))
        raddle.succeed("run", program, *ON_REFERENCE, "--input", "x.npy", "--output", "y.npy")
        assert (raddle.scratch / "y.npy").read_bytes() == npy(clean)

    @pytest.mark.parametrize(
        ("type_", "shape", "dtype"),
        [
            ("f64", (), ">f8"),
            ("tensor<i16>", (), ">i2"),
            ("tensor<?xf16>", (0,), ">f2"),
            ("tensor<3x?x2xi64>", (3, 0, 2), ">i8"),
            ("tensor<3x2xi1>", (3, 2), "?"),
        ],
    )
    def test_odd_arrays_in_a_foreign_layout(self, raddle, type_, shape, dtype):
        array = (np.arange(1, 1 + np.prod(shape)) % 3).astype(dtype).reshape(shape)
        # NumPy itself never marks an empty array, or one of rank 0, as in Fortran order.
        saved = npy(array.copy("F"), (3, 0)).replace(b"False", b"True ")
        (raddle.scratch / "x.npy").write_bytes(saved)
        program = raddle.save(identity(type_))
        raddle.succeed("run", program, *ON_REFERENCE, "--input", "x.npy", "--output", "y.npy")
        assert (raddle.scratch / "y.npy").read_bytes() == npy(array.astype(dtype.lstrip(">")))

    def test_a_header_as_python_2_or_another_library_wrote_it(self, raddle):
        header = b'{"shape":(2L,3L),"fortran_order":False,"descr":"=f4"}'
        (raddle.scratch / "x.npy").write_bytes(with_header(header))
        program = raddle.save(identity("tensor<2x3xf32>"))
        raddle.succeed("run", program, *ON_REFERENCE, "--input", "x.npy", "--output", "y.npy")
        assert (raddle.scratch / "y.npy").read_bytes() == npy(MATRIX)

    def test_bfloat16_as_ml_dtypes_saves_it(self, raddle):
        saved = npy(to_bf16([1.5, -2])).replace(b"|V2", b"<V2")
        (raddle.scratch / "x.npy").write_bytes(saved)
        program = raddle.save(identity("tensor<2xbf16>"))
        raddle.succeed("run", program, *ON_REFERENCE, "--input", "x.npy", "--output", "y.npy")
        assert from_bf16(np.load(raddle.scratch / "y.npy")).tolist() == [1.5, -2]

    @pytest.mark.parametrize("device", ["reference", "sim"])
    def test_empty(self, raddle, device):
        y, rows = raddle.run(DOUBLE, MATRIX[:0], device=device).results
        assert (y.shape, rows) == ((0, 3), 0)

    @pytest.mark.parametrize(
        ("contents", "message"),
        [
            (npy(MATRIX.astype(float)), r"tensor<\?x3xf32>.*float64.*astype\(numpy.float32\)"),
            (npy(MATRIX.T), r"tensor<\?x3xf32>.*shape \[3, 2\]"),
            (npy(MATRIX[0]), r"shape \[3\]"),
            (npy(MATRIX)[:-1], "cut short.* 24 bytes.* 23"),
            (npy(MATRIX)[:40], "header is damaged"),
            (npy(MATRIX).replace(b"(2, 3)", b"(-2,3)"), "header is damaged"),
            (npy(MATRIX).replace(b"(2, 3), }" + b" " * 18, b"(%d, 4), }" % 2**62), "cut short"),
            (npy(MATRIX).replace(b"\x01\x00", b"\x04\x00", 1), "version 4"),
            (npy(np.array([{}])), "pickled"),
            (npy(np.zeros(2, "f4,i4")), "records"),
            (npy(MATRIX.astype(complex)), "'<c16'"),
            (npy(np.zeros(2, [(f"f{n}", "f4") for n in range(5000)]), (2, 0)), "records"),
            (npy(np.array(["text"])), "'<U4'"),
            (npy(MATRIX)[:7], "header is damaged or cut short"),
            (with_header(b"'shape':(" * 200000), "header is damaged"),
            (
                with_header(b"{'descr':'<f4','fortran_order':True,'shape':(%b)}" % (b"1," * 65)),
                "header is damaged",
            ),
            (npz(MATRIX), r"\.npz.*numpy.save"),
            (pickle.dumps(MATRIX), "not a .npy file"),
            (b"0,1,2\n3,4,5\n", "not a .npy file"),
            (b"", "not a .npy file"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_bad_file(self, raddle, double, contents, message):
        (raddle.scratch / "x.npy").write_bytes(contents)
        error = refusal(raddle, *double, *ON_REFERENCE, *TWO_OUTPUTS)
        assert "x.npy" in error
        assert re.search(message, error)

    @pytest.mark.parametrize(("type_", "text"), [("i8", "128"), ("i32", "1.5"), ("ui8", "-1")])
    def test_number_that_does_not_fit(self, raddle, type_, text):
        error = refusal(raddle, "run", raddle.save(identity(type_)), *ON_REFERENCE, "--input", text)
        assert f"'{type_}', but '{text}' is no value" in error


class TestOutputs:
    @pytest.mark.parametrize(
        ("second", "message"),
        [
            ("absent/rows.npy", "No such file"),
            (".", "Is a directory"),
            ("./y.npy", "named as two outputs"),
            ("program.mlir", "would replace the program"),
            ("/dev/full", "No space left"),
        ],
    )
    def test_all_or_nothing(self, raddle, double, second, message):
        (raddle.scratch / "y.npy").write_text("an earlier result")
        words = [*double, *ON_REFERENCE, "--stats", "stats.json", "--output", "y.npy"]
        assert message in refusal(raddle, *words, "--output", second)

    def test_link_and_permissions_survive(self, raddle, double):
        kept = raddle.scratch / "kept.npy"
        kept.touch(0o600)
        (raddle.scratch / "y.npy").symlink_to(kept)
        raddle.succeed(*double, *ON_REFERENCE, "--output", "y.npy", "--output", os.devnull)
        assert_close(np.load(kept), 2 * MATRIX)
        assert kept.stat().st_mode & 0o777 == 0o600

    def test_awkward_names(self, raddle):
        folder = raddle.scratch / '100% "Zoë\'s" $HOME'
        folder.mkdir()
        (folder / "a b.mlir").write_text(DOUBLE)
        np.save(folder / "x.npy", MATRIX)
        raddle.succeed("compile", folder / "a b.mlir", "-o", folder / "a b.so")
        words = ["--device", "sim", "--input", folder / "x.npy", "--output-dir", folder]
        raddle.succeed("run", folder / "a b.so", *words)
        assert_close(np.load(folder / "result0.npy"), 2 * MATRIX)

    def test_statistics(self, raddle):
        stats = raddle.run(DOUBLE, np.ones((1024, 3), np.float32)).stats
        assert set(stats) == RUNTIME_KEYS | SIMULATOR_KEYS
        # Moving the argument there and the result back is not counted.
        assert (stats["launches"], stats["transfer_bytes"]) == (1, 0)
        assert stats["footprint_bytes"] == 2 * 1024 * 3 * 4


class TestArtifacts:
    @pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
    def test_runs_without_its_source(self, raddle, double, arch):
        raddle.succeed("compile", "program.mlir", "--arch", arch, "-o", "double.so")
        (raddle.scratch / "program.mlir").unlink()
        raddle.succeed("run", "double.so", "--device", "sim", "--input", "x.npy", *TWO_OUTPUTS)
        assert_close(np.load(raddle.scratch / "y.npy"), 2 * MATRIX)

    @pytest.mark.parametrize(
        ("words", "message"),
        [
            (["--arch", "sm_90"], "compiled for sm_80, not sm_90"),
            (["--entry", "other"], "no entry 'other'"),
            (["--verify"], "need the program's source"),
            (["--device", "sim", "--cubin-only"], "cubin"),
        ],
    )
    def test_refused_options(self, raddle, double, words, message):
        raddle.succeed("compile", "program.mlir", "--arch", "sm_80", "-o", "double.so")
        assert message in refusal(raddle, "run", "double.so", "--input", "x.npy", *words)

    def test_is_no_source(self, raddle, double):
        raddle.succeed("compile", "program.mlir", "-o", "double.so")
        assert "compiled already" in refusal(raddle, "check", "double.so")

    def test_truncated(self, raddle, double):
        raddle.succeed("compile", "program.mlir", "-o", "double.so")
        os.truncate(raddle.scratch / "double.so", 2000)
        assert "artifact" in refusal(raddle, "run", "double.so", "--input", "x.npy", *TWO_OUTPUTS)


class TestDevices:
    @without_gpu
    def test_auto_says_that_it_simulates(self, raddle, double):
        done = raddle.command(*double)
        assert "runs on the simulator, as sm_90" in done.stderr
        assert "result 0: tensor<2x3xf32> = [0, 2, 4, 6, 8, 10]" in done.stdout

    def test_sim_says_nothing(self, raddle, double):
        done = raddle.command(*double, "--device", "sim", *TWO_OUTPUTS)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    @without_gpu
    def test_no_driver(self, raddle, double):
        assert "driver" in refusal(raddle, *double, "--device", "cuda", *TWO_OUTPUTS)

    def test_no_ptxas(self, raddle, double):
        error = refusal(raddle, "compile", "program.mlir", "-o", "a.so", RADDLE_PTXAS="./absent")
        assert "ptxas" in error


class TestRandomInputs:
    def draw(self, raddle, *words):
        program = raddle.save(identity("tensor<?x2x?x?xf32>"))
        raddle.succeed(
            "run", program, *ON_REFERENCE, "--random-inputs", *words, "--output", "y.npy"
        )
        return np.load(raddle.scratch / "y.npy")

    def test_extents_are_taken_in_turn(self, raddle):
        values = self.draw(raddle, "--extent", "50,11")
        assert values.shape == (50, 2, 11, 11)
        assert abs(values.mean()) < 0.05
        assert abs(values.std() - 1) < 0.05

    def test_seed(self, raddle):
        first, again, other = (self.draw(raddle, "--extent", 3, "--seed", s) for s in (5, 5, 6))
        assert (first == again).all()
        assert (first != other).all()

    def test_verify_finds_a_difference(self, raddle):
        # The device contracts to an FMA and the reference does not, so the last bits differ.
        words = ["run", SAXPY, "--device", "sim", "--random-inputs", "--verify"]
        assert "result 0 agrees with the reference" in raddle.succeed(*words)
        error = refusal(raddle, *words, "--tolerance", 0, "--output", "y.npy")
        assert re.search(r"result 0 differs from the reference in \d+ of 128 elements; at", error)


class TestPrograms:
    @pytest.mark.parametrize("words", [["check"], ["compile", "-o", "a.so"], ["run"]])
    def test_missing_and_malformed(self, raddle, words):
        assert re.search("absent.mlir.*No such file", refusal(raddle, *words, "absent.mlir"))
        program = raddle.save("func.func @main() {\n  retrun\n}")
        assert "program.mlir:2:3: error:" in refusal(raddle, *words, program)

    @pytest.mark.parametrize("device", ["reference", "sim"])
    def test_entry(self, raddle, device):
        program = raddle.save(identity("i8") + identity("f32").replace("@main", "@other"))
        words = ["run", program, "--device", device, "--input", 7]
        assert raddle.succeed(*words) == "result 0: i8 = 7\n"
        assert raddle.succeed(*words, "--entry", "other") == "result 0: f32 = 7\n"
        assert "third" in refusal(raddle, *words, "--entry", "third")

    @pytest.mark.parametrize("device", ["reference", "sim"])
    def test_failed_check_names_its_line(self, raddle, device):
        program = raddle.save(
            'func.func @main(%ok: i1) {\n  cf.assert %ok, "at 1:2: 100%"\n  return\n}'
        )
        error = refusal(raddle, "run", program, "--device", device, "--input", 0, "--stats", "s")
        assert re.search("program.mlir:2:3: error: .*at 1:2: 100%$", error)

    def test_wrong_number_of_files(self, raddle, double):
        words = [*double, *ON_REFERENCE]
        assert "takes 1 argument, but" in refusal(raddle, *words, "--input", "x.npy")
        assert "has 2 results, but" in refusal(raddle, *words, "--output", "y.npy")

    def test_deep_nest(self, raddle):
        depth = 5000  # More than the parser can take on a default stack.
        program = "\n".join(
            [
                "func.func @main(%go: i1, %x: i32) -> i32 {",
                *(f"%r{level} = scf.if %go -> i32 {{" for level in range(depth)),
                f"%r{depth} = arith.addi %x, %x : i32",
                *(
                    f"scf.yield %r{level} : i32 }} else {{ scf.yield %x : i32 }}"
                    for level in range(depth, 0, -1)
                ),
                "return %r0 : i32 }",
            ]
        )
        assert raddle.reference(program, True, np.int32(21)).result == 42


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["launch", SAXPY],
        ["run"],
        ["run", SAXPY, "--no-such-option"],
        ["run", SAXPY, "--device", "tpu"],
        ["run", SAXPY, "--device", "reference", "--verify"],
        ["run", SAXPY, "--extent", "4"],
        ["run", SAXPY, "--random-inputs", "--extent=-4"],
        ["compile", SAXPY],
        ["compile", SAXPY, "--emit", "sass"],
        ["compile", SAXPY, "-o", "a.so", "--arch", "sm_70"],
        ["check", SAXPY, SAXPY],
    ],
    ids=lambda words: " ".join(str(word) for word in words if word != SAXPY),
)
def test_wrong_usage(raddle, words):
    done = raddle.command(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr
    assert not snapshot(raddle.scratch)

"""Artifacts and the runtime, as the command and a C program meet them."""

import subprocess

import numpy as np
import pytest
from harness import BF16, BUILD, ROOT, from_bf16, to_bf16


def test_c_example(raddle):
    raddle.succeed("compile", ROOT / "examples/saxpy.mlir", "-o", "saxpy.so")
    done = subprocess.run(
        [BUILD / "bin/raddle-call-from-c", "saxpy.so", BUILD / "lib/libraddle_sim.so"],
        cwd=raddle.scratch,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "12 24 36 48\n")


def test_kernel_assertion_names_its_line(raddle):
    program = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %r = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%v: f32, %old: f32) {
        %ok = arith.cmpf ord, %v, %v : f32
        cf.assert %ok, "not a \\22number\\22: 100%d ü"
        linalg.yield %v : f32
      }
      return %r : tensor<?xf32>
    }"""
    x = np.ones(1000, np.float32)
    np.testing.assert_array_equal(raddle.run(program, x).result, x)
    x[777] = np.nan
    error = raddle.error(program, x)
    assert "program.mlir:4:9" in error
    assert 'not a "number": 100%d ü' in error


@pytest.mark.parametrize("op", ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivui"])
def test_host_division_by_zero_fails_the_call(raddle, op):
    program = f"""func.func @main(%a: i64, %b: i64) -> i64 {{
      %r = arith.{op} %a, %b : i64
      return %r : i64
    }}"""
    error = raddle.error(program, 7, 0)
    assert "program.mlir:2:" in error
    assert "division by zero" in error


def test_scalar_results_share_one_wait(raddle):
    program = """func.func @main(%x: tensor<3xf32>) -> (f32, f32) {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %a = tensor.extract %x[%c0] : tensor<3xf32>
      %negated = arith.negf %a : f32
      %b = tensor.extract %x[%c2] : tensor<3xf32>
      return %negated, %b : f32, f32
    }"""
    run = raddle.run(program, np.float32([1, 2, 3]))
    assert run.results == [-1, 3]
    assert (run.stats["host_syncs"], run.stats["transfer_bytes"]) == (1, 8)


@pytest.mark.parametrize(
    ("element", "text", "wanted"),
    [
        ("i1", "[true, false, true]", np.bool_([1, 0, 1])),
        ("i8", "[-1, 2, 3]", np.int8([-1, 2, 3])),
        ("index", "[-1, 2, 4294967296]", np.int64([-1, 2, 2**32])),
        ("f16", "[0.5, -2.0, 3.0]", np.float16([0.5, -2, 3])),
    ],
)
def test_constants(raddle, element, text, wanted):
    program = f"""func.func @main() -> tensor<3x{element}> {{
      %c = arith.constant dense<{text}> : tensor<3x{element}>
      return %c : tensor<3x{element}>
    }}"""
    run = raddle.run(program)
    assert run.result.dtype == wanted.dtype
    np.testing.assert_array_equal(run.result, wanted)
    assert run.stats["transfer_bytes"] == 0


def emit(what, mapped):
    """Runs only the last stage, on hand-written kernels and launches."""
    command = [BUILD / "bin/raddle-emit", what]
    return subprocess.run(command, input=mapped.encode(), capture_output=True)


def build(raddle, mapped):
    done = emit("artifact", mapped)
    assert done.returncode == 0, done.stderr.decode()
    (raddle.scratch / "mapped.so").write_bytes(done.stdout)
    return raddle.scratch / "mapped.so"


def one_launch(parameters, body):
    """An entry that passes its arguments and a new `%out` to one thread, and returns that."""
    operands = f"{parameters}, %out: memref<i64>"
    return f"""module attributes {{gpu.container_module, raddle.target = "sm_80"}} {{
      gpu.module @kernels {{ gpu.func @only({operands}) kernel {{
        {body}
        memref.store %result, %out[] : memref<i64>
        gpu.return
      }} }}
      func.func @main({parameters}) -> memref<i64> {{
        %c1 = arith.constant 1 : index
        %out = memref.alloc() : memref<i64>
        gpu.launch_func @kernels::@only blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
            args({operands})
        return %out : memref<i64>
      }}
    }}"""


def sum_of_parameters(count):
    adds = [f"%s{k + 1} = arith.addi %s{k}, %p{k} : i64" for k in range(count)]
    body = ["%s0 = arith.constant 0 : i64", *adds, f"%result = arith.addi %s{count}, %s0 : i64"]
    return one_launch(", ".join(f"%p{k}: i64" for k in range(count)), "\n".join(body))


def test_parameter_limits(raddle):
    assert b".version 7.0" in emit("ptx", sum_of_parameters(511)).stdout
    assert b".version 8.1" in emit("ptx", sum_of_parameters(512)).stdout
    artifact = build(raddle, sum_of_parameters(512))
    assert raddle.run(artifact, *range(512), arch="sm_80").result == sum(range(512))
    assert b"needs 32768 bytes of parameters" in emit("ptx", sum_of_parameters(4095)).stderr


@pytest.mark.parametrize(("shape", "flip"), [((4, 3), False), ((5, 4), True)])
def test_views(raddle, shape, flip):
    rows = "memref<?x?xi64, strided<[?, ?], offset: ?>>"
    cube = "memref<?x2x?xi64, strided<[?, ?, ?], offset: ?>>"
    line = "memref<?xi64, strided<[?], offset: ?>>"
    body = f"""
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %plain = memref.cast %x : memref<?x?xi64> to {rows}
        %turned = memref.transpose %plain (i, j) -> (j, i) : {rows} to {rows}
        %either = arith.select %flip, %turned, %plain : {rows}
        %n = memref.dim %either, %c1 : {rows}
        %cube = memref.expand_shape %either [[0, 1], [2]] output_shape [%c2, 2, %n]
            : {rows} into {cube}
        %column = memref.subview %cube[0, 1, %c1] [%c2, 1, %c1] [1, 1, 1] : {cube} to {rows}
        %line = memref.collapse_shape %column [[0, 1]] : {rows} into {line}
        %result = memref.load %line[%c1] : {line}"""
    artifact = build(raddle, one_launch("%x: memref<?x?xi64>, %flip: i1", body))
    x = np.arange(shape[0] * shape[1]).reshape(shape)
    wanted = (x.T if flip else x).reshape(2, 2, -1)[1, 1, 1]
    assert raddle.run(artifact, x, flip, arch="sm_80").result == wanted


# Every arith and math op on every element type, against the reference. An op is a line of MLIR
# that defines %r from %a and %b, with the type of %r. None of them is undefined for any pair.

FLOATS = {"f16": np.float16, "bf16": BF16, "f32": np.float32, "f64": np.float64}
INTEGERS = {"i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
INTEGERS["index"] = np.int64
#: A few units in the last place: libdevice and libm differ by that much.
TOLERANCE = {"f16": 2e-3, "bf16": 1.6e-2, "f32": 1e-6, "f64": 2e-15}


def width(element):
    return 64 if element == "index" else int(element.lstrip("bfi"))


def float_ops(t):
    unary = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1
        floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""
    binary = "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"
    yield from ((f"%r = math.{op} %a : {t}", t) for op in unary.split())
    yield from ((f"%r = arith.{op} %a, %b : {t}", t) for op in binary.split())
    yield from ((f"%r = math.{op} %a, %b : {t}", t) for op in ("atan2", "copysign", "powf"))
    for test in ("isnan", "isinf", "isfinite", "isnormal"):
        yield f"%r = math.{test} %a : {t}", "i1"
    yield f"%r = math.fma %a, %b, %a : {t}", t
    yield f"%s, %r = math.sincos %a : {t}", t
    for exponent in (-3, 0, 3, 6):
        yield f"%s = arith.constant {exponent} : i32\n%r = math.fpowi %a, %s : {t}, i32", t
    for other in FLOATS:
        if width(other) > width(t):
            yield f"%r = arith.extf %a : {t} to {other}", other


def integer_ops(t):
    binary = "addi subi muli andi ori xori maxsi maxui minsi minui"
    yield from ((f"%r = arith.{op} %a, %b : {t}", t) for op in binary.split())
    yield from ((f"%r = math.{op} %a : {t}", t) for op in ("absi", "ctlz", "cttz", "ctpop"))
    for op in ("mulsi_extended", "mului_extended"):
        yield f"%s, %r = arith.{op} %a, %b : {t}", t
    yield f"%s, %r = arith.addui_extended %a, %b : {t}, i1", "i1"
    if t not in ("i1", "index"):
        for other in FLOATS:
            yield from (
                (f"%r = arith.{op} %a : {t} to {other}", other) for op in ("sitofp", "uitofp")
            )
    if t != "i1":
        yield f"%r = math.ipowi %a, %b : {t}", t
        for op in ["divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"]:
            yield f"%r = arith.{op} %a, %b : {t}", t


def numbered(text, suffix):
    for name in "abrs":
        text = text.replace(f"%{name}", f"%{name}{suffix[name in 'rs']}")
    return text


def on_host(t, ops, count):
    """Takes `count` values of a, then of b, and returns each op's result for each pair."""
    arguments = ", ".join(f"%{name}{i}: {t}" for name in "ab" for i in range(count))
    places = [(k, i) for k in range(len(ops)) for i in range(count)]
    body = "\n".join(numbered(ops[k][0], (i, f"{k}_{i}")) for k, i in places)
    values = ", ".join(f"%r{k}_{i}" for k, i in places)
    types = ", ".join(ops[k][1] for k, _ in places)
    return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}"


def on_device(t, ops, count):
    """Takes tensors of a and b, and returns a tensor for each op."""
    every = range(len(ops))
    types = [f"tensor<{count}x{result}>" for _, result in ops]
    listed = ", ".join(types)
    return f"""func.func @main(%x: tensor<{count}x{t}>, %y: tensor<{count}x{t}>) -> ({listed}) {{
      {" ".join(f"%e{k} = tensor.empty() : {types[k]}" for k in every)}
      %t:{len(ops)} = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [{", ".join(["affine_map<(i) -> (i)>"] * (2 + len(ops)))}]}}
          ins(%x, %y : tensor<{count}x{t}>, tensor<{count}x{t}>)
          outs({", ".join(f"%e{k}" for k in every)} : {listed}) {{
      ^bb0(%a: {t}, %b: {t}, {", ".join(f"%o{k}: {ops[k][1]}" for k in every)}):
        {" ".join(numbered(ops[k][0], ("", k)) for k in every)}
        linalg.yield {", ".join(f"%r{k}" for k in every)} : {", ".join(r for _, r in ops)}
      }} -> ({listed})
      return {", ".join(f"%t#{k}" for k in every)} : {listed}
    }}"""


def evaluate(raddle, place, t, ops, a, b, **options):
    """Returns an array for each op, with bf16 widened."""
    if place == "device":
        results = raddle.run(on_device(t, ops, len(a)), a, b, **options).results
    else:
        scalars = [x[i, ...] for x in (a, b) for i in range(len(a))]
        flat = raddle.run(on_host(t, ops, len(a)), *scalars, **options).results
        results = [np.stack(flat[k : k + len(a)]) for k in range(0, len(flat), len(a))]
    return [from_bf16(x) if x.dtype == BF16 else x for x in results]


def floats(t, values):
    return to_bf16(values) if t == "bf16" else np.array(values, FLOATS[t])


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("t", [*FLOATS, *INTEGERS])
def test_arithmetic(raddle, place, t):
    if t in FLOATS:
        ops = list(float_ops(t))
        a = floats(t, [0.3, -2.5, 1.75, 1001.0, 0.0, -np.inf, np.nan, 1e-5])
        b = floats(t, [1.5, 3.0, -0.7, 0.37, 2.0, 1.0, 4.0, np.nan])
    else:
        ops = list(integer_ops(t))
        least = -(2 ** (width(t) - 1))
        a = np.array([7, -7, 7, -1, 0, least, ~least, 1], np.int64).astype(INTEGERS[t])
        b = np.array([2, 2, -2, -3, 5, 3, least, -1], np.int64).astype(INTEGERS[t])
    wanted = evaluate(raddle, "device", t, ops, a, b, device="reference")
    results = evaluate(raddle, place, t, ops, a, b, arch="sm_80")
    for (op, result), got, want in zip(ops, results, wanted, strict=True):
        if result in FLOATS:
            np.testing.assert_allclose(got, want, rtol=TOLERANCE[result], err_msg=op)
        else:
            np.testing.assert_array_equal(got, want, err_msg=op)


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize(("t", "ulp"), [("f16", 2**-10), ("bf16", 2**-7), ("f32", 2**-23)])
def test_rounding_modes(raddle, place, t, ulp):
    # The third lies just above a tie, which rounding twice would miss.
    steps = np.array([0.25, 0.5, 0.5 + 2**-24, 1.5])
    modes = {
        "": [0, 0, 1, 2],
        "to_nearest_away": [0, 1, 1, 2],
        "toward_zero": [0, 0, 0, 1],
    }
    rounded = {mode: np.array([*up, *up]) for mode, up in modes.items()}
    rounded["upward"] = np.array([1, 1, 1, 2, 0, 0, 0, 1])
    rounded["downward"] = np.array([0, 0, 0, 1, 1, 1, 1, 2])
    signs = np.repeat([1, -1], 4)
    a = signs * (1 + np.tile(steps, 2) * ulp)
    ops = [(f"%r = arith.truncf %a {mode} : f64 to {t}", t) for mode in rounded]
    results = evaluate(raddle, place, "f64", ops, a, a, arch="sm_80")
    for (mode, up), got in zip(rounded.items(), results, strict=True):
        np.testing.assert_array_equal(got, signs * (1 + up * ulp), err_msg=mode)


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize(("t", "top"), [("i32", 2**30), ("i64", 2**62)])
def test_integers_round_once_to_bf16(raddle, place, t, top):
    tie = top + (top >> 8)
    a = np.array([tie + 1, tie, tie - 1, -tie - 1, -tie, -2 * top, 3, 0], INTEGERS[t])
    ops = [(f"%r = arith.{op} %a : {t} to bf16", "bf16") for op in ("sitofp", "uitofp")]
    signed, unsigned = evaluate(raddle, place, t, ops, a, a, arch="sm_80")
    above = top + (top >> 7)
    assert signed.tolist() == [above, top, top, -above, -top, -2 * top, 3, 0]
    assert unsigned.tolist() == [above, top, top, 3 * top, 3 * top, 2 * top, 3, 0]

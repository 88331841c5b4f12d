"""The reference interpreter against NumPy, where test/reference would need too many numbers."""

# Long lists of op names read best as words.
# ruff: noqa: SIM905

import numpy as np
import pytest
from harness import assert_close, from_bf16, to_bf16


def convert(op, source, target):
    types = f"tensor<?x{source}>", f"tensor<?x{target}>"
    return f"""
        func.func @main(%x: {types[0]}) -> {types[1]} {{
          %y = arith.{op} %x : {types[0]} to {types[1]}
          return %y : {types[1]}
        }}"""


def assert_same_floats(got, want):
    assert_close(got, want, 0)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def around_ties(values):
    """The values, the points halfway between them, and both neighbours of each of those."""
    values = np.sort(values[np.isfinite(values)])
    ties = values[:-1] + np.diff(values) / 2
    return np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


def test_every_f16_widens_and_every_tie_rounds(raddle):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float64)
        assert_same_floats(raddle.reference(convert("extf", "f16", "f64"), halves).result, wide)
        values = np.r_[around_ties(np.r_[wide, 65536, -65536]), 1e300, -1e-300, np.inf, np.nan]
        got = raddle.reference(convert("truncf", "f64", "f16"), values).result
        assert_same_floats(got, values.astype(np.float16))


def test_every_bf16_tie_rounds(raddle):
    with np.errstate(all="ignore"):
        floats = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
        values = np.r_[around_ties(floats), np.float32([3.4e38, -np.inf, np.nan])]
    got = raddle.reference(convert("truncf", "f32", "bf16"), values).result
    assert_same_floats(from_bf16(got), from_bf16(to_bf16(values)))


@pytest.mark.parametrize("shape", [(3, 300), (300, 3)])
def test_sums_round_in_the_order_of_the_loops(raddle, rng, shape):
    program = """
        func.func @main(%x: tensor<?x?xf16>, %start: tensor<?xf16>) -> tensor<?xf16> {
          %sums = linalg.reduce { arith.addf } ins(%x : tensor<?x?xf16>)
              outs(%start : tensor<?xf16>) dimensions = [1]
          return %sums : tensor<?xf16>
        }"""
    x = rng.standard_normal(shape).astype(np.float16)
    want = np.ones(len(x), np.float16)
    got = raddle.reference(program, x, want).result
    for column in x.T:
        want += column
    assert_close(got, want, 0)


def test_functions(raddle, rng):
    functions = {
        **{name: getattr(np, name) for name in "cbrt ceil cos cosh exp exp2 expm1 floor".split()},
        **{name: getattr(np, name) for name in "log log10 log1p log2 sin sinh sqrt tan".split()},
        **{f"a{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tanh".split()},
        **{"absf": np.abs, "roundeven": np.rint, "tanh": np.tanh, "trunc": np.trunc},
        "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
        "rsqrt": lambda x: x**-0.5,
    }
    types = ", ".join(["tensor<?xf64>"] * len(functions))
    program = "\n".join(
        [
            f"func.func @main(%x: tensor<?xf64>) -> ({types}) {{",
            *(f"%{name} = math.{name} %x : tensor<?xf64>" for name in functions),
            f"return {', '.join(f'%{name}' for name in functions)} : {types} }}",
        ]
    )
    x = np.r_[2 * rng.standard_normal(200), -2.5, -1.5, 0.5, 1, np.nan]
    for got, function in zip(raddle.reference(program, x).results, functions.values(), strict=True):
        with np.errstate(all="ignore"):
            assert_close(got, function(x), 1e-14)


def test_an_unused_index_overwrites_nothing(raddle):
    program = """
    func.func @main() -> (tensor<40xi32>, tensor<3xi32>) {
      %seven = arith.constant 7 : i32
      %long = tensor.empty() : tensor<40xi32>
      %a = linalg.map outs(%long : tensor<40xi32>) (%old: i32) {
        %unused = linalg.index 0 : index
        linalg.yield %seven : i32
      }
      %short = tensor.empty() : tensor<3xi32>
      %b = linalg.fill ins(%seven : i32) outs(%short : tensor<3xi32>) -> tensor<3xi32>
      return %a, %b : tensor<40xi32>, tensor<3xi32>
    }"""
    assert [r.tolist() for r in raddle.reference(program).results] == [[7] * 40, [7] * 3]

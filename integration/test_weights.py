"""Constants that come as resources: left in place if they are large, and packed only once."""

import subprocess

import numpy as np
import pytest
from harness import BUILD, assert_close
from matrix_moves import Moves
from test_products import convolution
from test_schedules import draw, tensor

#: What is done with `%w`, which is a `tensor<256x256xT>`: the result's shape, and its value.
USES = {
    "returned": ("%r = tensor.cast %w : W to R", "256x256", lambda w: w),
    "one element": (
        """%c3 = arith.constant 3 : index
        %v = tensor.extract %w[%c3, %c3] : W
        %r = tensor.splat %v : R""",
        "2",
        lambda w: w[[3, 3], 3],
    ),
    "slice": (
        "%r = tensor.extract_slice %w[1, 2] [8, 9] [3, 1] : W to R",
        "8x9",
        lambda w: w[1:25:3, 2:11],
    ),
    "reshape": ("%r = tensor.collapse_shape %w [[0, 1]] : W into R", "65536", np.ravel),
    "transpose": (
        """%e = tensor.empty() : R
        %r = linalg.transpose ins(%w : W) outs(%e : R) permutation = [1, 0]""",
        "256x256",
        np.transpose,
    ),
    "arithmetic": ("%r = arith.addK %w, %w : W", "256x256", lambda w: w + w),
    "overwritten": (
        """%row = tensor.extract_slice %w[5, 0] [1, 256] [1, 1] : W to tensor<256xT>
        %r = tensor.insert_slice %row into %w[0, 0] [1, 256] [1, 1] : tensor<256xT> into W""",
        "256x256",
        lambda w: np.concatenate([w[5:6], w[1:]]),
    ),
}
TYPES = {"i8": np.int8, "f16": np.float16, "f32": np.float32, "i64": np.int64}


def resource(values):
    data = values.tobytes().hex()
    return f'{{-# dialect_resources: {{ builtin: {{ w: "0x08000000{data}" }} }} #-}}'


def write(weights, element, body, shape):
    body = body.replace("W", "tensor<256x256xT>").replace("R", f"tensor<{shape}xT>")
    body = body.replace("xT>", f"x{element}>").replace("addK", f"add{element[0]}")
    return f"""func.func @main() -> tensor<{shape}x{element}> {{
      %w = arith.constant dense_resource<w> : tensor<256x256x{element}>
      {body}
      return %r : tensor<{shape}x{element}>
    }} {resource(weights)}"""


@pytest.mark.parametrize("element", ["f16", "i8"])
@pytest.mark.parametrize("use", USES)
def test_weights_stay_resources(raddle, rng, use, element):
    body, shape, expect = USES[use]
    weights = rng.integers(-60, 60, (256, 256)).astype(TYPES[element])
    text = write(weights, element, body, shape)
    assert "dense_resource<w>" in raddle.emit(text, "input")
    assert_close(raddle.run(text).result, expect(weights), 0)


def test_weights_in_bytecode(raddle, rng):
    weights = rng.standard_normal((256, 256)).astype(np.float16)
    text = raddle.save(write(weights, "f16", *USES["transpose"][:2]))
    bytecode = text.with_suffix(".mlirbc")
    subprocess.run([BUILD / "bin/raddle-opt", text, "--emit-bytecode", "-o", bytecode], check=True)
    assert_close(raddle.run(bytecode).result, weights.T, 0)


def test_equal_elements_are_stored_once(raddle):
    text = write(np.full((256, 256), 1.5, np.float16), "f16", *USES["arithmetic"][:2])
    assert "dense_resource" not in raddle.emit(text, "input")
    assert_close(raddle.run(text).result, np.full((256, 256), 3, np.float16), 0)


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("seed", range(8))
def test_a_rearranged_constant_takes_no_kernel(raddle, rng, element, seed):
    weights = rng.integers(-99, 99, (180, 190) if seed % 2 else (14, 12)).astype(TYPES[element])
    moves = Moves("w", weights, element)
    moves.transpose()
    moves.add_random(rng, 4)
    program = f"""func.func @main() -> {moves.type} {{
      %w = arith.constant dense_resource<w> : {tensor(weights.shape, element)}
      {moves.text}
      return {moves.value} : {moves.type}
    }} {resource(weights)}"""
    assert "linalg.generic" not in raddle.emit(program, "fused")
    assert_close(raddle.run(program).result, moves.array, 0)


def test_a_constant_filter_is_packed_by_the_compiler(raddle, rng):
    program, shapes = convolution("nchw", 3, 38, 64, 128, 3, 1, 1)
    x, w, y = (draw(rng, s, e) for s, e in zip(shapes, ("f16", "f16", "f32"), strict=True))
    given = raddle.run(program, x, w, y)
    kind = tensor(w.shape, "f16")
    program = program.replace(f"%w: {kind}, ", "").replace(
        "%zero = ", f"%w = arith.constant dense_resource<w> : {kind}\n%zero = "
    )
    run = raddle.run(program + resource(w), x, y)
    assert_close(run.result, given.result, 0)
    assert run.stats["launches"] == given.stats["launches"] - 1

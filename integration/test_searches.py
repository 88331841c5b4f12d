"""Reductions that look for an extreme element by comparing, in their usual spellings."""

import numpy as np
import pytest
from harness import assert_close

NAN_WINS = """%beats = arith.cmpf {}, %x, %best : f32
              %number = arith.cmpf ord, %best, %best : f32
              %wins = arith.andi %beats, %number : i1"""
LESSER_PLACE_WINS = """%beats = arith.cmpf olt, %x, %best : f32
                       %equal = arith.cmpf oeq, %x, %best : f32
                       %earlier = arith.cmpi slt, %here, %at : i64
                       %tie = arith.andi %equal, %earlier : i1
                       %wins = arith.ori %beats, %tie : i1"""
CONDITIONS = {
    "lesser position": ("f32", LESSER_PLACE_WINS),
    "kept unless greater": ("f32", "%stays = arith.cmpf uge, %best, %x : f32"),
    "kept if greater": ("i32", "%stays = arith.cmpi sgt, %best, %x : i32"),
    "last greatest": ("f32", "%wins = arith.cmpf oge, %x, %best : f32"),
    "last least": ("f32", "%wins = arith.cmpf oge, %best, %x : f32"),
    "first greatest or NaN": ("f32", NAN_WINS.format("ugt")),
    "first least or NaN": ("f32", NAN_WINS.format("ult")),
    "last signed": ("i32", "%wins = arith.cmpi sge, %x, %best : i32"),
    "last unsigned": ("i32", "%wins = arith.cmpi ule, %x, %best : i32"),
}


def rows(rng, element, length):
    """Rows with many ties, some NaN, and both ends of the type; and a start for each."""
    least, most = (-np.inf, np.inf) if element == "f32" else (-(2**31), 2**31 - 1)
    x = rng.integers(-40, 40, (12, length)).astype(np.float32 if element == "f32" else np.int32)
    start = np.array([least, most, least, most, 39, -40, 0, 0, 99, -99, 0, least], x.dtype)
    x[0], x[1] = least, most
    if element == "f32":
        x[6, length // 3 :: 97] = x[11] = start[10] = np.nan
    return x, start


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_search_is_shared_between_threads(raddle, rng, name):
    element, condition = CONDITIONS[name]
    pick = ("%wins, {}, {}" if "%wins" in condition else "%stays, {1}, {0}").format
    program = f"""
    !x = tensor<12x?x{element}>
    !best = tensor<12x{element}>
    !at = tensor<12xi64>
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    func.func @main(%in: !x, %start: !best, %from: !at) -> (!best, !at, !best) {{
      %r:2 = linalg.generic {{indexing_maps = [#all, #row, #row],
                             iterator_types = ["parallel", "reduction"]}}
          ins(%in : !x) outs(%start, %from : !best, !at) {{
      ^bb0(%x: {element}, %best: {element}, %at: i64):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i64
        {condition}
        %most = arith.select {pick("%x", "%best")} : {element}
        %place = arith.select {pick("%here", "%at")} : i64
        linalg.yield %most, %place : {element}, i64
      }} -> (!best, !at)
      %alone = linalg.reduce ins(%in : !x) outs(%start : !best) dimensions = [1]
          (%x: {element}, %best: {element}) {{
        %here = arith.constant 1 : i64
        %at = arith.constant 0 : i64
        {condition}
        %most = arith.select {pick("%x", "%best")} : {element}
        linalg.yield %most : {element}
      }}
      return %r#0, %r#1, %alone : !best, !at, !best
    }}"""
    for length in 0, 1501:
        arguments = *rows(rng, element, length), np.array([5000, -1] * 6)
        run = raddle.compare(program, *arguments, tolerance=0)
    assert run.stats["threads"] >= 12 * 32 and run.stats["coalescing"] > 0.7


def test_tosa_argmax_is_shared_between_threads(raddle, rng):
    program = """
    func.func @main(%x: tensor<12x2048xf32>) -> tensor<12xi32> {
      %r = tosa.argmax %x {axis = 1 : i32} : (tensor<12x2048xf32>) -> tensor<12xi32>
      return %r : tensor<12xi32>
    }"""
    x, _ = rows(rng, "f32", 2048)
    run = raddle.run(program, x)
    assert_close(run.results[0], x.argmax(1).astype(np.int32))
    assert run.stats["threads"] >= 12 * 32

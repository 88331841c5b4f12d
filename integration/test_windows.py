"""Depthwise convolutions and pooling: their values, and that overlapping windows share loads."""

import numpy as np
import pytest
from harness import assert_close
from numpy.lib.stride_tricks import sliding_window_view
from test_schedules import DTYPES, draw, tensor

OPS = {
    ("nhwc", "depthwise"): "depthwise_conv_2d_nhwc_hwc",
    ("nchw", "depthwise"): "depthwise_conv_2d_nchw_chw",
    **{
        (layout, kind): f"pooling_{layout}_{kind}"
        for layout in ("nhwc", "nchw")
        for kind in ("max", "sum")
    },
}


def make(rng, layout, kind, sizes, taps=3, stride=1, dilation=1, element="f32", dynamic=False):
    """Returns a padded op's program, arguments and result, for `sizes` in the order NCHW."""
    order = ["nchw".index(axis) for axis in layout]
    reach = (taps - 1) * dilation + 1
    padding = np.array([0, 0, reach // 2, reach // 2])
    image, filters = draw(rng, sizes, element), draw(rng, (sizes[1], taps, taps), element)
    outside = -8 if kind == "max" else 0
    padded = np.pad(image, np.c_[padding, padding], constant_values=outside)
    windows = sliding_window_view(padded, (reach, reach), (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    start = draw(rng, windows.shape[:4], element)
    if kind == "depthwise":
        want = start + np.einsum("nchwij,cij->nchw", windows, filters)
        filters = filters.transpose(1, 2, 0) if layout == "nhwc" else filters
    else:
        want = (
            np.maximum(start, windows.max((4, 5))) if kind == "max" else start + windows.sum((4, 5))
        )
        filters = np.zeros((taps, taps), image.dtype)
    image, padded, start, want = (a.transpose(order) for a in (image, padded, start, want))

    x, framed, y = (tensor(a.shape, element, dynamic) for a in (image, padded, start))
    w, widths = tensor(filters.shape, element), padding[order].tolist()
    program = f"""
    func.func @main(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %outside = arith.constant {outside}{".0" * (element[0] == "f")} : {element}
      %framed = tensor.pad %x low{widths} high{widths} {{
      ^bb0(%i: index, %j: index, %k: index, %l: index):
        tensor.yield %outside : {element}
      }} : {x} to {framed}
      %r = linalg.{OPS[layout, kind]}
          {{strides = dense<{stride}> : vector<2xi64>,
            dilations = dense<{dilation}> : vector<2xi64>}}
          ins(%framed, %w : {framed}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    return program, (image, filters, start), want.astype(DTYPES[element])


def check(raddle, rng, *problem, **options):
    program, arguments, want = make(rng, *problem, **options)
    assert any("windows" in kernel["kernel"] for kernel in raddle.kernels(program))
    run = raddle.run(program, *arguments)
    assert_close(run.result, want, 0)
    return run.stats


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    ("kind", "sizes", "options"),
    [
        ("depthwise", (2, 16, 12, 16), {"element": "f16"}),
        ("depthwise", (2, 6, 13, 11), {"stride": 2}),
        ("depthwise", (1, 8, 9, 12), {"dilation": 2}),
        ("depthwise", (1, 8, 14, 14), {"taps": 7}),
        ("depthwise", (2, 4, 11, 8), {"taps": 5, "dynamic": True}),
        ("max", (2, 16, 16, 16), {"stride": 2, "element": "f16"}),
        ("max", (1, 16, 7, 16), {"element": "i8"}),
        ("max", (3, 5, 7, 9), {"stride": 2, "dynamic": True}),
        ("sum", (2, 8, 10, 14), {"taps": 2, "stride": 2, "element": "f64"}),
        ("sum", (0, 8, 6, 6), {"dynamic": True}),
    ],
)
def test_values(raddle, rng, layout, kind, sizes, options):
    check(raddle, rng, layout, kind, sizes, **options)


@pytest.mark.parametrize(("kind", "stride", "most"), [("depthwise", 1, 3.4), ("max", 2, 1.8)])
def test_overlapping_windows_share_loads(raddle, rng, kind, stride, most):
    stats = check(raddle, rng, "nhwc", kind, (4, 64, 56, 56), stride=stride)
    assert stats["sector_bytes"] <= most * stats["footprint_bytes"]
    assert stats["access_bytes"] == 16
    assert stats["coalescing"] == 1


def test_average_pooling(raddle, rng):
    """TOSA divides each sum by the taps that are inside the image."""
    program = """
    func.func @main(%x: tensor<2x9x12x8xf32>) -> tensor<2x5x6x8xf32> {
      %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %r = tosa.avg_pool2d %x, %zero, %zero {acc_type = f32, kernel = array<i64: 3, 3>,
          pad = array<i64: 1, 1, 1, 0>, stride = array<i64: 2, 2>}
          : (tensor<2x9x12x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x5x6x8xf32>
      return %r : tensor<2x5x6x8xf32>
    }"""
    assert [kernel["kernel"] for kernel in raddle.kernels(program)] == ["windows"]
    raddle.compare(program, draw(rng, (2, 9, 12, 8), "f32"))


@pytest.mark.parametrize("axes", ["c, d + i, h + j, w + k", "d + i, h * 2 + j, w + k * 2, c"])
def test_each_result_sees_its_taps_in_order(raddle, rng, axes):
    """Three axes slide, there are two results, and neither can be reordered."""
    shape = (8, 6, 12, 12) if axes[0] == "c" else (6, 20, 16, 8)
    x, y = tensor(shape, "i32"), tensor((8, 5, 9, 8), "i32")
    loops = "(c, d, h, w, i, j, k)"
    program = f"""
    #y = affine_map<{loops} -> (c, d, h, w)>
    func.func @main(%x: {x}, %y: {y}) -> ({y}, {y}) {{
      %window = tensor.empty() : tensor<2x3x3xi32>
      %r:2 = linalg.generic {{
          indexing_maps = [affine_map<{loops} -> ({axes})>,
                           affine_map<{loops} -> (i, j, k)>, #y, #y],
          iterator_types = [{", ".join(['"parallel"'] * 4 + ['"reduction"'] * 3)}]}}
          ins(%x, %window : {x}, tensor<2x3x3xi32>) outs(%y, %y : {y}, {y}) {{
      ^bb0(%tap: i32, %unused: i32, %a: i32, %b: i32):
        %sum = arith.addi %a, %b : i32
        %next = arith.subi %tap, %sum : i32
        linalg.yield %b, %next : i32, i32
      }} -> ({y}, {y})
      return %r#0, %r#1 : {y}, {y}
    }}"""
    assert [kernel["kernel"] for kernel in raddle.kernels(program)] == ["windows"]
    raddle.compare(program, draw(rng, shape, "i32"), draw(rng, (8, 5, 9, 8), "i32"))


def test_a_window_of_dynamic_size_needs_no_division_in_128_bits(raddle, rng):
    program = """
    !image = tensor<9x?x5x12xf16>
    !result = tensor<9x?x?x12xf16>
    func.func @main(%x: tensor<9x?x?x12xf16>, %w: tensor<9x?xf16>) -> !result {
      %zero = arith.constant 0.0 : f16
      %padded = tensor.pad %x low[0, 0, 1, 0] high[0, 0, 1, 0] {
      ^bb0(%a: index, %b: index, %c: index, %d: index):
        tensor.yield %zero : f16
      } : tensor<9x?x?x12xf16> to !image
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %rows = tensor.dim %x, %c1 : tensor<9x?x?x12xf16>
      %columns = tensor.dim %x, %c2 : tensor<9x?x?x12xf16>
      %zeros = tensor.splat %zero[%rows, %columns] : !result
      %r = linalg.generic {
          indexing_maps = [affine_map<(n, i, j, c, k) -> (n, k)>,
                           affine_map<(n, i, j, c, k) -> (n, i, j * 2 + k, c)>,
                           affine_map<(n, i, j, c, k) -> (n, i, j, c)>],
          iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]}
          ins(%w, %padded : tensor<9x?xf16>, !image) outs(%zeros : !result) {
      ^bb0(%a: f16, %b: f16, %sum: f16):
        %product = arith.mulf %a, %b : f16
        %next = arith.addf %sum, %product : f16
        linalg.yield %next : f16
      } -> !result
      return %r : !result
    }"""
    x, w = (rng.integers(-8, 9, shape).astype(np.float16) for shape in [(9, 2, 3, 12), (9, 1)])
    raddle.compare(program, x, w, tolerance=0)

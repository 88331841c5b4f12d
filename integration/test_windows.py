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

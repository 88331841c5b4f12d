"""Each family of lowerings at the edges that OpInfo's small samples miss."""

import math

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, check, compiled, normal

aten = torch.ops.aten


def test_integer_and_boolean_arithmetic():
    def mix(wide, divisor, byte, flags):
        rounded = wide // divisor, wide % divisor, wide.div(divisor, rounding_mode="trunc")
        shifted = wide >> divisor.abs(), byte << 9, byte >> 1, divisor**3, 2**divisor
        promoted = byte * divisor, byte > 127, flags + flags, flags * 2.5, byte == 0.5
        return rounded, shifted, promoted, byte.sum(0), byte.argmax(1), flags.all(1)

    divisor = torch.randint(1, 80, (7, 19), dtype=torch.int32) * (torch.randint(2, (19,)) * 2 - 1)
    byte = torch.randint(256, (7, 19), dtype=torch.uint8)
    check(mix, (torch.randint(-(2**55), 2**55, (7, 19)), divisor, byte, byte > 20))


def test_nan_and_ties_in_searches():
    def search(x):
        pooled = F.max_pool2d(x[None], 3, 2, 1, return_indices=True)
        return x.argmax(1), x.argmin(1), x.max(0), x.sort(stable=True), x.argmax(), pooled

    x = torch.randint(-2, 3, (9, 40)).float()
    x[1, 5] = x[1, 6] = x[4, 0] = math.nan
    x[2], x[3, ::2], x[6:] = -0.0, 0.0, -math.inf
    check(search, (x,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_sort(dynamic):
    def order(keys, x):
        return keys.sort(dim=0, descending=True, stable=True), x.topk(7, largest=False)

    check(order, (torch.randint(-50, 50, (777, 2)), torch.randn(3, 512)), dynamic=dynamic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
@pytest.mark.parametrize("count", [5, 300])
@pytest.mark.parametrize("deterministic", [False, True])
def test_scatter_strategies(dtype, count, deterministic):
    def write(x, repeated, distinct, values):
        columns = repeated.abs()[:, None].expand_as(values)
        return (
            x.index_put((repeated,), values, accumulate=True),
            x.index_put((distinct,), values),
            x.index_fill(0, repeated, 3),
            x.scatter_reduce(0, columns, values, "amin", include_self=False),
            x.scatter_reduce(0, columns, values % 2, "mean"),
        )

    x, values = (torch.randint(-9, 9, (rows, 6)).to(dtype) for rows in (400, count))
    torch.use_deterministic_algorithms(deterministic)
    try:
        check(write, (x, torch.randint(-9, 9, (count,)), torch.randperm(400)[:count], values))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_windows_and_their_gradients(layout):
    def filter_(x, dense, depthwise, transposed):
        return (
            F.conv2d(x, dense, stride=(2, 3), padding=(1, 3), dilation=(2, 1)),
            F.conv2d(x, depthwise, padding=1, groups=8),
            F.conv_transpose2d(x, transposed, stride=2, padding=2, output_padding=1, groups=2),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (4, 3)),
        )

    shapes = (2, 8, 10, 11), (9, 8, 3, 2), (16, 1, 3, 3), (8, 3, 2, 3)
    check(filter_, [torch.randn(s).to(memory_format=layout).requires_grad_() for s in shapes])


def test_windows_over_dynamic_images():
    def filter_(x, w):
        return F.max_pool2d(F.conv2d(x, w, stride=2, padding=1), 3, 2, 1).mean((2, 3))

    w = torch.nn.Parameter(torch.randn(8, 3, 3, 3))
    calls = [(normal(2, 3, 17, 20), w), (normal(3, 3, 22, 15), w)]
    assert check(filter_, *calls, dynamic=True)["graphs"] == 2


def test_attention_and_its_gradients():
    def attend(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q[:, :2], k, v, attn_mask=mask, scale=0.3),
        )

    mask = torch.rand(2, 1, 33, 47) < 0.7
    mask[0, 0, 5] = False
    check(attend, (normal(2, 4, 33, 16), normal(2, 2, 47, 16), normal(2, 2, 47, 16), mask))


GPU_ATTENTION = {
    "flash": lambda q, k, v, b, p: aten._scaled_dot_product_flash_attention(q, k, v, p, True),
    "efficient": lambda q, k, v, b, p: aten._scaled_dot_product_efficient_attention(
        q, k, v, b, True, p, True
    ),
    "cudnn": lambda q, k, v, b, p: aten._scaled_dot_product_cudnn_attention(
        q, k, v, None, True, p, True
    ),
}


@pytest.mark.parametrize("p", [0.0, 0.4])
@pytest.mark.parametrize("kernel", GPU_ATTENTION)
def test_attention_as_traced_on_a_gpu(kernel, p):
    """These operators trace on any device. Values that begin with the identity show the mask."""
    q, k, bias = normal(2, 3, 24, 32), normal(2, 3, 24, 32), normal(2, 3, 24, 24)
    v = torch.cat(
        [torch.eye(24).expand(2, 3, -1, -1), torch.randn(2, 3, 24, 8)], 3
    ).requires_grad_()
    got = compiled(lambda *x: GPU_ATTENTION[kernel](*x, p)[0])(q, k, v, bias)

    is_visible, is_kept = torch.ones(24, 24).tril().bool(), got[..., :24] != 0
    scores = q @ k.mT / 32**0.5 + bias * (kernel == "efficient")
    want = scores.masked_fill(~is_visible, -math.inf).softmax(-1) * is_kept / (1 - p) @ v
    assert is_kept.sum() / (6 * is_visible.sum()) == pytest.approx(1 - p, abs=0.05)
    weights = torch.randn_like(want)
    ours, theirs = (
        torch.autograd.grad(out, (q, k, v, bias), weights, materialize_grads=True)
        for out in (got, want)
    )
    assert_same((got, ours), (want, theirs))


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layer(norm_first):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, norm_first=norm_first)
    x, padding = torch.randn(2, 9, 32), torch.arange(9) >= torch.tensor([[4], [9]])
    causal = torch.ones(9, 9).triu(1).bool()
    with torch.no_grad():
        check(layer.eval(), (x,), (x, None, padding), (x, causal, padding))


def test_embedding_bags():
    def pool(table, ids, offsets, weights):
        return (
            F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(ids, table, offsets, mode="mean", padding_idx=2),
            F.embedding_bag(ids, table, offsets, mode="max", include_last_offset=True),
        )

    check(
        pool, (normal(5, 7), torch.randint(5, (30,)), torch.tensor([0, 4, 4, 19, 30]), normal(30))
    )


def test_empty_tensors():
    def hollow(none, x):
        return none + 1, none.sum(0), none.mean(0), none.t() @ none, torch.cat([none, x]), x[:0]

    check(hollow, (torch.randn(0, 19), torch.randn(3, 19)))


def test_an_integer_linspace_truncates_its_ends():
    def spaces(end):
        return [torch.linspace(4.3, last, 50, dtype=torch.int64) for last in (end, -2.7)]

    check(spaces, (torch.tensor(-3.5),))

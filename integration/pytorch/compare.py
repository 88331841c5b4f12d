"""Compares compiled functions with eager mode."""

import copy

import torch
from torch.utils import _pytree as pytree

import raddle.torch


def compiled(function, dynamic=None, **options):
    options = {"strict": True} | options
    return torch.compile(
        function, backend="raddle", fullgraph=True, dynamic=dynamic, options=options
    )


def tensors(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def assert_same(got, want, tolerance=1e-4):
    """Floats agree within `tolerance` x (|wanted| + their root mean square); the rest exactly."""
    for ours, theirs in zip(tensors(got), tensors(want), strict=True):
        if not theirs.is_floating_point():
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
            continue
        finite = theirs.detach()[theirs.isfinite()].double()
        scale = float(finite.square().mean().sqrt()) if finite.numel() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )


def strides(x):
    return [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]


def _observe(call, owner, arguments):
    arguments = copy.deepcopy(arguments)
    results = tensors(call(*arguments))
    state = tensors(arguments)
    if isinstance(owner, torch.nn.Module):
        state += [*owner.parameters(), *owner.buffers()]
    gradients = []
    if roots := [result for result in results if result.requires_grad]:
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.randn(root.shape, generator=seeded).to(root) for root in roots]
        leaves = [x for x in state if x.requires_grad]
        gradients = torch.autograd.grad(roots, leaves, weights, materialize_grads=True)
    return results, state, gradients


def check(function, *calls, tolerance=1e-4, dynamic=None, **options):
    """Compares results, their strides, mutations and gradients for each tuple of arguments.

    Returns how much each of the back end's counters grew.
    """
    twin, before = copy.deepcopy(function), raddle.torch.counters()
    ours = compiled(twin, dynamic, **options)
    for arguments in calls:
        got, want = _observe(ours, twin, arguments), _observe(function, function, arguments)
        assert_same(got, want, tolerance)
        assert list(map(strides, got[0])) == list(map(strides, want[0]))
    grown = {name: count - before[name] for name, count in raddle.torch.counters().items()}
    assert grown["launches"] > 0
    return grown


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_()

"""`EmbeddingBag`: sums, means or maxima of runs of a table's rows."""

from __future__ import annotations

from typing import Any

import torch

from .._generic import full, generate, generate_many, pointwise, reduce
from .._ir import INDEX, Unsupported, repeat
from .._layout import pad
from .._scalars import Scalar, constant, where, widened
from .._sizes import evaluate, plain
from .._tensors import Spec, Tensor
from .indexing import index_select, position
from .scatter import index_put, scatter_add
from .searching import search
from .table import lowers

_MEAN, _MAX = 1, 2


def _bag_of(indices: Tensor, offsets: Tensor, count: Any) -> Tensor:
    places = generate(indices.shape, torch.int64, lambda at: at[0])
    begun = search(offsets, places, right=True)
    return pointwise(torch.int64, lambda n: n.min(evaluate(count, n.dtype)) - 1, begun)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def forward(
    out: list[Spec],
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int,
) -> list[Tensor]:
    """Gives the bags, each index's bag, each bag's size, and the rows that the maxima are from."""
    dtype = widened(weight.dtype)
    bounds = pad(offsets, {0: (0, 1)}, indices.shape[0])

    def element(at: list[Scalar]) -> list[Scalar]:
        start, end = (bounds.read([i]).to(INDEX) for i in (at[0], at[0] + 1))

        def step(i: Scalar, total: Scalar, size: Scalar, source: Scalar) -> list[Scalar]:
            row = indices.read([start + i]).to(torch.int64)
            item, counts = (
                weight.read([position(weight, 0, row), at[1]]).wide(),
                row.ne(padding_idx),
            )
            if per_sample_weights:
                item *= per_sample_weights.read([start + i]).wide()
            takes = counts & (size.eq(0) | (item > total)) if mode == _MAX else counts
            total = where(takes, item if mode == _MAX else total + item, total)
            return [total, size + counts.to(size.dtype), where(takes, row, source)]

        zero = constant(0, torch.int64)
        total, size, source = repeat(end - start, [constant(0, dtype), zero, zero], step)
        return [total / size.max(1).to(dtype) if mode == _MEAN else total, size, source]

    bags, sizes, sources = generate_many(out[0].shape, [dtype, torch.int64, torch.int64], element)
    count = bags.shape[0]
    sizes = pad(sizes.view([count], [0, None]), {0: (0, plain(out[2].shape[0] - count))}, 0)
    owners = (
        _bag_of(indices, offsets, count) if out[1].shape != (0,) else full((0,), torch.int64, 0)
    )
    return [bags, owners, sizes, sources if mode == _MAX else full(*out[3], 0)]


@lowers("_embedding_bag_backward")
def backward(
    out: Spec,
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int,
) -> Tensor:
    if scale_grad_by_freq or sparse:
        raise Unsupported("a sparse gradient, or one scaled by frequency")
    zeros = full(out.shape, widened(out.dtype), 0)
    if mode == _MAX:
        sizes = bag_size.view(grad.shape, [0])
        shares = pointwise(grad.dtype, lambda g, size: where(size > 0, g, 0), grad, sizes)
        return scatter_add(zeros, 0, maximum_indices, shares)
    owners = _bag_of(indices, offsets, grad.shape[0])
    factors = per_sample_weights or full(indices.shape, grad.dtype, 1)

    def share(at: list[Scalar], owner: Scalar, row: Scalar, factor: Scalar) -> Scalar:
        item = grad.read([owner.to(INDEX), at[1]]).wide() * factor.wide()
        if mode == _MEAN:
            item /= bag_size.read([owner.to(INDEX)]).to(item.dtype)
        return where(row.ne(padding_idx), item, 0)

    shape = indices.shape[0], grad.shape[1]
    columns = (x.along(shape, 0) for x in (owners, indices, factors))
    return index_put(zeros, [indices], generate(shape, zeros.dtype, share, *columns), True)


@lowers("_embedding_bag_per_sample_weights_backward")
def weights_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, padding_idx: int
) -> Tensor:
    pulls = index_select(grad, 0, _bag_of(indices, offsets, grad.shape[0]))

    def term(pull: Scalar, item: Scalar, row: Scalar) -> Scalar:
        return where(row.ne(padding_idx), pull.wide() * item.wide(), 0)

    rows = index_select(weight, 0, indices)
    return reduce("sum", [1], grad.dtype, term, pulls, rows, indices.along(rows.shape, 0))

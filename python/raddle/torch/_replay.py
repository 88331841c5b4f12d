"""Lets a checkpointed region draw the same random numbers again in the backward pass.

PyTorch would save and restore its generator around each such operator, outside the graph. Here
they all read one seed instead, which is a tensor, and is saved like any other.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._functorch.partitioners import must_recompute
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from ._graphs import fake
from ._operators import find_lowering


def replay(seed: torch.Tensor, site: int, operator: Any, *args: Any, **kwargs: Any) -> Any:
    """A random operator as a function of `seed`. This body runs only if it is left to PyTorch."""
    with torch.random.fork_rng([seed.device] * seed.is_cuda):
        torch.manual_seed(int(seed) + site)
        return operator(*args, **kwargs)


def unwrap(node: Node) -> Node:
    """The call that `node` replays, in no graph's list of nodes."""
    _, _, operator, *args = node.args
    inner = Node(Graph(), node.name, "call_function", operator, (), {})
    inner._args, inner._kwargs, inner.meta = tuple(args), node.kwargs, node.meta
    return inner


def share_seed(joint: Graph) -> None:
    drawn = [
        node
        for node in joint.nodes
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and must_recompute(node)
        and find_lowering(node.target)
    ]
    if not drawn:
        return
    model, where = tree_leaves(fake(drawn[0]))[0], drawn[0]
    options = {"dtype": torch.int64, "device": model.device}
    with joint.inserting_before(where), model.fake_mode:
        seed = joint.call_function(torch.ops.aten.randint.default, (2**62, []), options)
        seed.meta["val"] = torch.empty((), **options)
    for site, node in enumerate(drawn):
        node.args, node.target = (seed, site, node.target, *node.args), replay

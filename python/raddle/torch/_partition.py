"""Divides a graph between compiled parts and PyTorch.

Nodes go into stages: the even ones are compiled, and the odd ones hold what is left to PyTorch. A
node takes the first stage of its kind that its operands allow, so most graphs are stage 0 alone.

Views belong to no stage. A part that reads one lowers it anew from its base, and one that leaves
the graph is made by PyTorch from its base, which gives results the aliasing that they have in eager
mode, and stores nothing twice.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from ._graphs import (
    base_of,
    defines_size,
    dense_order,
    fake,
    is_arithmetic,
    is_operator,
    is_update,
    is_view,
)
from ._importer import Context, Importer, Tf32
from ._operators import find_lowering
from ._replay import replay
from ._signature import Argument, Result, Source, find_sources
from ._sizes import as_python, plain, symbols_in


@dataclass
class Part:
    """One program."""

    text: str
    arguments: list[Argument]
    results: list[Result]
    #: What the shapes of its results depend on, where that is known before the call.
    sizes: dict[Any, Source]

    @property
    def inputs(self) -> list[Node]:
        nodes = [argument.node for argument in self.arguments]
        nodes += [source.node for source in self.sizes.values()]
        return [node for node in dict.fromkeys(nodes) if node is not None]


def _tensors(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(fake(node)) if isinstance(leaf, torch.Tensor)]


def device_of(graph: Graph) -> torch.device:
    """The first GPU that the graph uses, or else the CPU."""
    devices = (tensor.device for node in graph.nodes for tensor in _tensors(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def return_updated_inputs(graph: Graph) -> None:
    """Has results that are views of a mutated input come from that input, and not from a copy.

    Not for a training graph, where the same node may be a value that is saved for the gradient.
    """
    updates = {node.args[1]: node for node in graph.nodes if is_update(node)}
    output = graph.output_node()

    def rebase(node: Node) -> Node:
        if node in updates:
            return updates[node]
        return graph.node_copy(node, lambda n: rebase(n) if n is node.args[0] else n)

    def is_whole(value: Node) -> bool:
        return (
            value in updates
            and value.op != "placeholder"
            and dense_order(fake(value)) == dense_order(fake(updates[value]))
        )

    with graph.inserting_before(output):
        output.args = map_arg(output.args, lambda n: rebase(n) if is_whole(base_of(n)) else n)


class Partition:
    def __init__(self, module: GraphModule, tf32: Tf32) -> None:
        self._module, self.nodes, self._tf32 = module, list(module.graph.nodes), tf32
        self.device = device_of(module.graph)
        #: The nodes left to PyTorch, and why. Copies and scalars on the host need no reason.
        self.outside: dict[Node, str | None] = {}
        self._sources = find_sources(self.nodes)
        for node in self.nodes:
            self._screen(node)
        # Some uses of an operator prove to have no lowering only when it is tried.
        while refused := self._import():
            self.outside.update(refused)

    def _screen(self, node: Node) -> None:
        if node.op != "call_function" or is_arithmetic(node) or node.target is operator.getitem:
            return
        own = _tensors(node) or [t for operand in node.all_input_nodes for t in _tensors(operand)]
        if is_update(node):
            if own[0].device != self.device or dense_order(fake(node.args[0])) is None:
                self.outside[node] = None
        elif own and own[0].device != self.device:
            is_free = is_view(node) or node.target is torch.ops.aten._to_copy.default
            is_free |= own[0].device.type == "cpu" and not own[0].dim()
            self.outside[node] = None if is_free else f"it is on {own[0].device}, not {self.device}"
        elif node.target is not replay and find_lowering(node.target) is None:
            self.outside[node] = "no lowering"

    def _floats(self, node: Node) -> bool:
        """Whether the node is made wherever it is needed."""
        if node in self.outside:
            return False
        if node.target is operator.getitem:
            return node.args[0] in self.outside or is_view(node)
        return is_view(node) or is_arithmetic(node)

    def _assign_stages(self) -> dict[int, list[Node]]:
        stages: dict[int, list[Node]] = defaultdict(list)
        self._stage: dict[Node, int] = {}
        last_outside = latest = 0
        for node in self.nodes:
            stage = max((self._stage[operand] for operand in node.all_input_nodes), default=-1)
            if node.op == "call_function" and (
                not self._floats(node) or (is_view(node) and defines_size(node))
            ):
                is_outside = node in self.outside
                writes = is_operator(node) and getattr(node.target, "_schema", None)
                stage = max(stage, latest if writes and writes.is_mutable else 0)
                stage = max(stage, last_outside if is_outside else 0)
                stage += stage % 2 != is_outside
                last_outside = stage if is_outside else last_outside
                latest = max(latest, stage)
                stages[stage].append(node)
            self._stage[node] = stage
        return dict(sorted(stages.items()))

    def _operands(self, node: Node) -> list[Node]:
        """What PyTorch needs to make the node."""
        if is_update(node) and node not in self.outside:
            return [node.args[0]]
        if symbols := self._formula(node):
            return [self._sources[symbol].node for symbol in symbols]
        return list(node.all_input_nodes)

    def _formula(self, node: Node) -> list[Any]:
        """The symbols from which a number is computed, so that no tensor is made for its size."""
        symbols = symbols_in([plain(fake(node))]) if is_arithmetic(node) else []
        known = all(s in self._sources and self._sources[s].node < node for s in symbols)
        return symbols if known else []

    def _import(self) -> dict[Node, str]:
        """Goes backwards, since what a part must return is what the later ones read."""
        self._stages = self._assign_stages()
        self.parts: dict[int, Part] = {}
        self._needed: set[Node] = set()
        self._need([self.nodes[-1], *self.outside])
        refused: dict[Node, str] = {}
        for stage, nodes in reversed(self._stages.items()):
            if stage % 2:
                continue
            sources = {s: at for s, at in self._sources.items() if self._stage[at.node] < stage}
            context = Context(self.device, self._tf32, sources, {}, self.outside)
            importer = Importer(context, nodes)
            text = importer.run(
                n for n in nodes if n in self._needed and not is_update(n) and not self._floats(n)
            )
            refused |= importer.refused
            sizes = [size for result in importer.results for part in result.layout for size in part]
            early = {symbol: sources[symbol] for symbol in symbols_in(sizes) if symbol in sources}
            self.parts[stage] = Part(text, importer.arguments, importer.results, early)
            self._need(self.parts[stage].inputs)
        return refused

    def _need(self, nodes: list[Node]) -> None:
        while nodes:
            node = nodes.pop()
            if node not in self._needed:
                self._needed.add(node)
                if (
                    node.op == "output"
                    or node in self.outside
                    or self._floats(node)
                    or is_update(node)
                ):
                    nodes += self._operands(node)

    def link(self, load: Callable[[Part], Callable[..., Any]]) -> GraphModule:
        """The graph that PyTorch runs: calls of the parts, and what is outside them."""
        graph = Graph()
        made: dict[Node, Node] = {}

        def make(node: Node) -> Node:
            if node in made:
                return made[node]
            if symbols := self._formula(node):
                sources = [self._sources[symbol] for symbol in symbols]
                values = [
                    graph.call_method(s.method, (make(s.node), s.axis))
                    if s.method
                    else make(s.node)
                    for s in sources
                ]
                made[node] = graph.call_function(as_python(symbols, plain(fake(node))), (*values,))
            else:
                made[node] = graph.node_copy(node, make)
            return made[node]

        for node in self._module.graph.find_nodes(op="placeholder"):
            make(node)
        for stage, nodes in self._stages.items():
            if stage % 2:
                for node in nodes:
                    make(node)
                continue
            part = self.parts[stage]
            call = graph.call_function(load(part), tuple(map(make, part.inputs)))
            for i, result in enumerate(part.results):
                made[result.node] = graph.call_function(operator.getitem, (call, i))
        make(self.nodes[-1])
        return GraphModule(self._module, graph)

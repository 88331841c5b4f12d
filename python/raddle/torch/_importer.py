"""Turns nodes of a functional ATen graph into one MLIR function.

Operators are lowered in the graph's order. Views and arithmetic on sizes are lowered when they are
read, and whatever else is read and not among the nodes becomes an argument.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from ._generic import convert, full
from ._graphs import (
    arguments_of,
    dense_order,
    fake,
    is_arithmetic,
    is_update,
    is_view,
    source_line,
)
from ._ir import Function, Unsupported, element, emit_constant
from ._layout import reshape, store
from ._operators import find_lowering
from ._operators.table import name_of
from ._operators.views import strided
from ._replay import replay, unwrap
from ._scalars import Scalar, is_float, is_unsigned, require
from ._signature import Argument, Result, Source, as_dense, as_span, span_of
from ._sizes import SYMBOLIC, define, dtype_of, evaluate, is_unknown, plain, shape_of
from ._tensors import Spec, Tensor, Value, empty

#: A constant of the graph with more elements than this is passed, and not compiled in.
_MAX_LITERAL = 4096


class Tf32(NamedTuple):
    products: bool = False
    convolutions: bool = False


class Context(NamedTuple):
    """What all the parts of one graph share."""

    device: torch.device
    tf32: Tf32
    sources: Mapping[sympy.Symbol, Source]
    #: Inputs whose values are compiled in.
    frozen: Mapping[Node, torch.Tensor]
    #: The nodes that are left to PyTorch.
    outside: Container[Node] = ()
    #: Whether arguments and results are row-major, whatever their strides were when traced.
    row_major: bool = False


def _spec(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_spec(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return None
    if value.layout is not torch.strided or value.is_nested:
        raise Unsupported("a sparse or nested tensor")
    element(value.dtype)
    return Spec(shape_of(value.shape), value.dtype)


def _is_empty(out: Any) -> bool:
    if isinstance(out, list):
        return bool(out) and all(map(_is_empty, out))
    return out is not None and 0 in out.shape


def _conform(result: Any, wanted: Any) -> Any:
    """Gives a lowering's result the type and shape of the fake one, and names unknown numbers."""
    if isinstance(wanted, list | tuple):
        return [_conform(*pair) for pair in zip(result, wanted, strict=True)]
    if isinstance(wanted, torch.Tensor) and result is not None:
        return reshape(convert(result, wanted.dtype), shape_of(wanted.shape))
    if isinstance(wanted, (*SYMBOLIC, int, float)):
        if is_unknown(plain(wanted)):
            define(plain(wanted), evaluate(result))
        return plain(wanted)
    return None


def _stand_in(value: Any) -> Any:
    """A result for a node that has no lowering, so that the others can still be tried."""
    if isinstance(value, list | tuple):
        return [_stand_in(item) for item in value]
    if isinstance(value, torch.Tensor):
        return Tensor.of(Value("%none", value.dtype, shape_of(value.shape)))
    return plain(value)


def _literal(tensor: torch.Tensor) -> Tensor:
    # Hexadecimal booleans would have to be packed.
    dtype = torch.uint8 if tensor.dtype is torch.bool else tensor.dtype
    value = Value("", dtype, tuple(tensor.shape))
    with _disable_current_modes():
        data = tensor.detach().to("cpu", dtype).flatten().contiguous().view(torch.uint8).numpy()
    if not data.size:
        return Tensor.of(empty(value.shape, tensor.dtype))
    name = emit_constant(f'dense<"0x{data.tobytes().hex()}"> : {value.type}')
    return convert(Tensor.of(value.named(name)), tensor.dtype)


def _require_within(size: sympy.Symbol, bounds: Any) -> None:
    # A lower bound of 2 only records that tracing took the size to be neither 0 nor 1.
    if bounds.lower > 2:
        require(evaluate(size) >= int(bounds.lower), f"a size is less than {bounds.lower}")
    if bounds.upper.is_Integer:
        require(evaluate(size) <= int(bounds.upper), f"a size is greater than {bounds.upper}")


def _attributes(dtype: Any, *others: str) -> str:
    marks = [*others, *["raddle.unsigned"] * (dtype is not torch.bool and is_unsigned(dtype))]
    return f" {{{', '.join(marks)}}}" if marks else ""


class Importer:
    def __init__(self, context: Context, nodes: Sequence[Node]) -> None:
        self.arguments: list[Argument] = []
        self.results: list[Result] = []
        #: The nodes that could not be lowered, and why. If there are any, there is no function.
        self.refused: dict[Node, str] = {}
        self.tf32 = context.tf32
        #: Inside loops, a number that differs in each trip.
        self.trip: Tensor | None = None
        self._context, self._nodes = context, nodes
        self._function = Function(self._resolve)
        self._values: dict[Node, Any] = {}
        self._inputs: dict[Node, tuple[Any, int]] = {}
        self._symbols: dict[sympy.Symbol, Scalar] = {}
        self._updated = {node.args[0] for node in nodes if is_update(node)}
        self._seed: Tensor | None = None
        self._sites = itertools.count()

    def run(self, wanted: Iterable[Node], inputs: Sequence[Node] = (), ranges: Any = None) -> str:
        """Returns the function that gives the `wanted` nodes.

        Its first arguments are `inputs`, and it checks that their sizes are within `ranges`.
        """
        wanted = [*wanted, *filter(is_update, self._nodes)]
        # A result is laid out as soon as it is known, so that its own kernel can do that.
        made: dict[Node, Any] = dict.fromkeys(wanted)
        with self._function.building():
            for node in inputs:
                self._input(node)
            for size, bounds in (ranges or {}).items():
                if size in self._context.sources:
                    _require_within(size, bounds)
            for node in self._nodes:
                try:
                    self._values[node] = self._lower(node)
                    if node in made:
                        made[node] = self._result(node)
                except Unsupported as reason:
                    self.refused.setdefault(node, str(reason))
                    self._values[node] = _stand_in(fake(node))
            if self.refused:
                return ""
            values, marks = [], []
            for node in wanted:
                result, value = made[node] or self._result(node)
                self.results.append(result)
                values.append(value)
                place = [] if result.updates is None else [f"raddle.in_place = {result.updates}"]
                marks.append(_attributes(value.dtype, *place))
            return self._function.finish(values, marks)

    # What lowerings use.

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._fetch(node)
        return self._values[node]

    def values(self, arguments: Any) -> Any:
        if isinstance(arguments, list | tuple):
            return [self.values(item) for item in arguments]
        if isinstance(arguments, dict):
            return {name: self.values(item) for name, item in arguments.items()}
        return self.value(arguments) if isinstance(arguments, Node) else arguments

    def inline(
        self, module: GraphModule, operands: Sequence[Any], trip: Tensor | None = None
    ) -> Any:
        """Lowers a whole subgraph here, and returns its results."""
        outer = self._values, self.trip
        self._values, self.trip = {}, trip or self.trip
        try:
            given = iter(operands)
            for node in module.graph.nodes:
                if node.op == "placeholder":
                    item = next(given)
                    self._values[node] = _conform(item, fake(node)) if "val" in node.meta else item
                elif node.op == "output":
                    return self.values(node.args[0])
                elif node.op == "call_function" and not is_arithmetic(node):
                    try:
                        self._values[node] = self._lower(node)
                    except Unsupported as reason:
                        raise Unsupported(f"it holds {name_of(node.target)}: {reason}") from None
        finally:
            self._values, self.trip = outer

    def seed(self) -> Tensor:
        if self._seed is None:
            seed = self._add_argument(Argument(None, lambda x: x), Value("", torch.int64, ()))
            self._seed = Tensor.of(seed)
        return self._seed

    def next_random_site(self) -> int:
        return next(self._sites)

    # Nodes.

    def _fetch(self, node: Node) -> Any:
        if node in self._context.frozen:
            return _literal(self._context.frozen[node])
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            if not isinstance(held, torch.Tensor):
                return held
            if held.numel() <= _MAX_LITERAL or node.graph is not self._nodes[0].graph:
                return _literal(held)
        if not isinstance(fake(node), torch.Tensor | list | tuple):
            return plain(fake(node))
        whole = node.args[0] if node.target is operator.getitem else node
        if is_view(node) and whole not in self._context.outside:
            try:
                return self._lower(node)
            except Unsupported as reason:
                self.refused.setdefault(node, str(reason))
                return _stand_in(fake(node))
        return self._input(node)

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        if node.target is replay:
            return self._replay(node)
        if is_update(node):
            target = self.value(node.args[0])
            return convert(self.value(node.args[1]), target.dtype).expand(target.shape)
        lowering = find_lowering(node.target)
        if lowering is None:
            raise Unsupported("no lowering")
        out = _spec(fake(node))
        if _is_empty(out) and isinstance(node.target, torch._ops.OpOverload):
            if isinstance(out, list):
                return [Tensor.of(empty(*spec)) for spec in out]
            return Tensor.of(empty(*out))

        named = arguments_of(node) if isinstance(node.target, torch._ops.OpOverload) else {}
        named = {"x" if n in ("self", "input", "a", "inp") else n: a for n, a in named.items()}
        if lowering.parameters is not None:
            named = {name: item for name, item in named.items() if name in lowering.parameters}
        given = self.values(named)
        if isinstance(given.get("dim"), int) and isinstance(given.get("x"), Tensor):
            given["dim"] %= max(given["x"].rank, 1)
        # PyTorch's own modules leave no lines in a trace.
        self._function.locate(*source_line(node) or (f"<{name_of(node.target)}>", 1))
        if lowering.parameters is None:
            return _conform(lowering.function(out, *given.values()), fake(node))
        extras = {"out": out, "node": node, "importer": self}
        given |= {name: item for name, item in extras.items() if name in lowering.parameters}
        return _conform(lowering.function(**given), fake(node))

    def _replay(self, node: Node) -> Any:
        usual = self._seed, self._sites
        self._seed, self._sites = self.value(node.args[0]), itertools.count(node.args[1])
        try:
            return self._lower(unwrap(node))
        finally:
            self._seed, self._sites = usual

    # The signature.

    def _add_argument(self, argument: Argument, value: Any, *marks: str) -> Any:
        value = value.named(f"%arg{len(self.arguments)}")
        self._function.arguments.append(f"{value}: {value.type}{_attributes(value.dtype, *marks)}")
        self.arguments.append(argument)
        return value

    def _input(self, node: Node) -> Any:
        if node not in self._inputs:
            position = len(self.arguments)
            self._inputs[node] = self._declare(node, fake(node)), position
        known = self._inputs[node][0]
        return known() if callable(known) else known

    def _declare(self, node: Node, tensor: Any) -> Any:
        """Adds an argument. Returns its tensor, or a function that builds it in the open region."""
        if isinstance(tensor, SYMBOLIC):
            return self._resolve(plain(tensor))
        marks = ["bufferization.writable = true"] * (node in self._updated)
        if self._context.row_major:
            shape, dtype = _spec(tensor)
            given = Argument(node, as_dense(range(len(shape)), ()))
            return Tensor.of(self._add_argument(given, Value("", dtype, shape), *marks))
        (shape, dtype), stride, device = (
            _spec(tensor),
            shape_of(tensor.stride()),
            self._context.device,
        )
        if tensor.device != device and not shape:
            number = Scalar("", torch.float64 if is_float(dtype) else torch.int64)
            convert_ = float if is_float(dtype) else int
            number = self._add_argument(Argument(node, convert_), number)
            return lambda: full((), dtype, number)
        order = dense_order(tensor, broadcasts=True)
        if tensor.device != device:
            moved = Argument(node, lambda x: x.to(device).contiguous())
            return Tensor.of(self._add_argument(moved, Value("", dtype, shape)))
        if order is None and node.op == "placeholder":
            span = Value("", dtype, (plain(span_of(shape, stride)),))
            memory = Tensor.of(self._add_argument(Argument(node, as_span), span))
            return lambda: strided(memory, shape, stride, 0)
        repeated = [a for a, n in enumerate(shape) if stride[a] == 0 and n != 1 and 0 not in shape]
        order = order or list(range(len(shape)))
        value = Value("", dtype, tuple(1 if axis in repeated else shape[axis] for axis in order))
        value = self._add_argument(Argument(node, as_dense(order, repeated)), value, *marks)
        return Tensor.of(value, order).expand(shape)

    def _resolve(self, symbol: sympy.Symbol) -> Scalar:
        if symbol not in self._symbols:
            with self._function.appending_to(self._function.prologue):
                self._symbols[symbol] = self._find(symbol)
        return self._symbols[symbol]

    def _find(self, symbol: sympy.Symbol) -> Scalar:
        for known, _ in self._inputs.values():
            if isinstance(known, Tensor) and symbol in known.value.shape:
                return known.value.extent(known.value.shape.index(symbol))
        if symbol not in self._context.sources:
            raise Unsupported(f"the size {symbol}, which no tensor has")
        source = self._context.sources[symbol]
        number: Scalar = self._add_argument(
            Argument(source.node, source.read), Scalar("", dtype_of(symbol))
        )
        return number

    def _result(self, node: Node) -> tuple[Result, Value | Scalar]:
        target = node.args[0] if is_update(node) else node
        item, tensor = self.value(node), fake(target)
        if not isinstance(tensor, torch.Tensor):
            return Result(node), evaluate(item)
        dense = dense_order(tensor)
        order = range(item.rank) if dense is None or self._context.row_major else dense
        updates = self._inputs[target][1] if is_update(node) else None
        if updates is None and not self._context.row_major:
            order = [axis for axis in order if item.shape[axis] != 1]
        layout = shape_of(tensor.shape), shape_of(tensor.stride())
        return Result(node, order, layout, dense is None, updates), store(item, order)

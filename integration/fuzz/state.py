"""The values that a loop or a branch passes on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuzz.builder import SMALL, Builder, Value, Varying, most
from fuzz.reductions import total
from fuzz.scalars import convert, mix, sample, tame
from fuzz.tensors import Window, converted

#: The extent of a list: a vector whose length may change whenever it is passed on.
LIST = Varying("", 0, 48)


def absorb(b: Builder, x: Value, other: Value) -> Value:
    """A value like `x` that depends on `other` too."""
    with b.draw.group("absorb"):
        if other.is_tensor and x.is_tensor and other.shape == x.shape:
            return b.map([x, other], x.element, lambda own, more: mix(b, own, more))
        if other.is_tensor and (other.is_empty or not x.shape or b.draw.chance(0.3)):
            other = total(b, other)
        if not x.is_tensor:
            return mix(b, x, other)

        def body(own: Value) -> Value:
            if not other.is_tensor:
                return mix(b, own, other)
            return mix(b, own, sample(b, other, b.loop_indices(len(x.shape))))

        return b.map([x], x.element, body)


def latest_like(b: Builder, x: Value, since: int) -> Value:
    """A tensor with the shape and the elements of `x`, which depends on the work done since the
    scope had that many values."""
    same = [v for v in b.scope if v.type == x.type and v.shape == x.shape and not v.tolerance]
    result = b.draw.recent(same or [x], 0.9)
    for other in b.unused(b.scope[since:])[-2:]:
        if other != result:
            result = absorb(b, result, other)
    return result


class State:
    """`x`, and up to three more values. Floats among them are at most SMALL."""

    def __init__(self, b: Builder, x: Value) -> None:
        self.b = b
        values = [x]
        options = [v for v in b.scope if v.element != "index" and not v.tolerance]
        options = [value for value in options if b.fits(value.shape)]
        for group in b.draw.several("value", [0, 1, 1, 2, 3]):
            with group():
                values.append(b.draw.recent(options, 0) if options and b.draw.chance(0.5) else x)
        self.slots = [self._slot(value) for value in values]
        self.first = [
            replace(slot, name=self._fit(value, slot).name)
            for value, slot in zip(values, self.slots, strict=True)
        ]

    def _slot(self, value: Value) -> Value:
        b = self.b
        is_short = len(value.shape) == 1 and most(value.shape[0]) <= LIST.most
        if is_short and b.place.level == "host" and b.draw.chance(0.2):
            return b.value((LIST,), value.element, SMALL)
        return replace(value, bound=SMALL)

    def _fit(self, value: Value, slot: Value) -> Value:
        b = self.b
        if not slot.is_tensor:
            return tame(b, convert(b, value, slot.element))
        value = converted(b, value, slot.element, SMALL)
        if slot.shape == (LIST,) and most(value.shape[0]) > LIST.most:
            length = b.arithmetic("minsi", b.length(value.shape[0]), LIST.most)
            value = Window([0], [replace(LIST, name=length)], [1]).extract(b, value)
        if value.type != slot.type:
            return b.tensor(f"tensor.cast {value} : {value.type} to", slot.shape, slot.element)
        return value

    def fresh(self) -> list[Value]:
        return self.b.renamed(self.slots)

    def receive(self, values: Sequence[Value]) -> int:
        """Puts them in scope, the first one last. Returns how many values were there before."""
        b, since = self.b, len(self.b.scope)
        for value in reversed(values):
            if value.shape == (LIST,):
                length = b.op(f"tensor.dim {value}, {b.index(0)} : {value.type}")
                value = replace(value, shape=(replace(LIST, name=length),))
            b.scope.append(value)
        return since

    def following(self, since: int) -> list[Value]:
        """What to pass on. Slots of one type may swap their values, or share one."""
        b = self.b
        with b.draw.group("following"):
            chosen: list[Value] = []
            for slot in self.slots:
                same = [value for value in [*b.tensors(), *b.scalars()] if self._suits(value, slot)]
                others = [value for value in same if value not in chosen]
                chosen.append(b.draw.recent(others if others and not b.draw.chance(0.2) else same))
            work = [value for value in b.scope[since + len(chosen) :] if value not in chosen]
            for other in b.unused(work)[-2:]:
                at = b.draw.below(len(chosen))
                chosen[at] = absorb(b, chosen[at], other)
            return [self._fit(value, slot) for value, slot in zip(chosen, self.slots, strict=True)]

    def _suits(self, value: Value, slot: Value) -> bool:
        if value.tolerance or (value.element, value.is_tensor) != (slot.element, slot.is_tensor):
            return False
        if slot.shape == (LIST,):
            return len(value.shape) == 1 and self.b.fits(value.shape, 4)
        return value.shape == slot.shape

    def body(self, values: Sequence[Value], counts: Sequence[int]) -> list[Value]:
        since = self.receive(values)
        self.b.chain(counts)
        return self.following(since)

    def finish(self, results: Sequence[Value]) -> Value:
        """Puts all in scope but the first, which is the step's value."""
        self.receive(results)
        return self.b.scope.pop()

"""The random choices that make a program, recorded as a tree so that they can be shrunk.

Any tree, however it was cut, replays to a valid program: a missing choice is 0, and 0 is the
simplest. So the shrinker knows nothing of programs. Cutting one group leaves the others' choices
where they were, which a flat list would not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import TypeVar

T = TypeVar("T")
#: Enters one group, as often as it is called.
Entrance = Callable[[], AbstractContextManager[None]]


@dataclass
class Group:
    numbers: list[int] = field(default_factory=list)
    children: dict[str, list[Group]] = field(default_factory=dict)


class Choices:
    """Draws from a seed, or replays a tree. Either way, `record` gets what was chosen."""

    def __init__(self, source: int | Group) -> None:
        self.random = Random(source) if isinstance(source, int) else None
        self.replayed = source if isinstance(source, Group) else Group()
        self.record = Group()

    def number(self, most: int, sample: Callable[[Random], int]) -> int:
        """From 0 to `most`. A replay may give any of those, whatever `sample` prefers."""
        at = len(self.record.numbers)
        if self.random:
            number = sample(self.random)
        else:
            number = self.replayed.numbers[at] if at < len(self.replayed.numbers) else 0
        self.record.numbers.append(min(number, most))
        return self.record.numbers[-1]

    def below(self, end: int) -> int:
        return self.number(end - 1, lambda random: random.randrange(end))

    def chance(self, probability: float) -> bool:
        return bool(self.number(1, lambda random: int(random.random() < probability)))

    def pick(self, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        places = range(len(options))
        return options[self.number(places[-1], lambda r: r.choices(places, weights)[0])]

    def recent(self, options: Sequence[T], probability: float = 0.6) -> T:
        """Mostly the last, which makes chains, but often an earlier one, which makes conflicts."""
        back = self.number(
            len(options) - 1, lambda r: (r.random() > probability) * r.randrange(len(options))
        )
        return options[-1 - back]

    def size(self, options: Sequence[int]) -> int:
        """One of `options`, but it shrinks through the numbers between them."""
        least = min(options)
        return least + self.number(max(options) - least, lambda r: r.choice(options) - least)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.below(len(rest))) for _ in items]

    @contextmanager
    def _inside(self, replayed: Group, record: Group) -> Iterator[None]:
        outer = self.replayed, self.record
        self.replayed, self.record = replayed, record
        yield
        self.replayed, self.record = outer

    def _add(self, label: str) -> Entrance:
        siblings = self.record.children.setdefault(label, [])
        known = self.replayed.children.get(label, [])
        replayed = known[len(siblings)] if len(siblings) < len(known) else Group()
        siblings.append(Group())
        return partial(self._inside, replayed, siblings[-1])

    def group(self, label: str) -> AbstractContextManager[None]:
        return self._add(label)()

    def several(self, label: str, counts: Sequence[int]) -> list[Entrance]:
        """New groups. Shrinking may leave fewer than any of `counts`."""
        with self.group(f"{label}s"):
            known = len(self.replayed.children.get(label, []))
            count = self.random.choice(counts) if self.random else known
            return [self._add(label) for _ in range(count)]


def _walk(group: Group) -> Iterator[tuple[str, list[Group], int]]:
    """Each group below `group`, outermost first: its label, its siblings and its place."""
    for label, siblings in group.children.items():
        yield from ((label, siblings, at) for at in reversed(range(len(siblings))))
    for siblings in group.children.values():
        for child in siblings:
            yield from _walk(child)


@contextmanager
def _spliced(items: list[T], at: int, new: list[T]) -> Iterator[None]:
    old = items[at]
    items[at : at + 1] = new
    yield
    items[at : at + len(new)] = [old]


def _cuts(root: Group) -> Iterator[None]:
    """Changes `root` in each way that drops a group, or puts an inner one in its place."""
    for label, siblings, at in list(_walk(root)):
        inner = [others[k] for name, others, k in _walk(siblings[at]) if name == label]
        for new in [[], *([group] for group in inner)]:
            with _spliced(siblings, at, new):
                yield


def _decrements(root: Group) -> Iterator[None]:
    for group in [root, *(siblings[at] for _, siblings, at in _walk(root))]:
        for at, number in enumerate(group.numbers):
            for smaller in (0, number // 2, number - 1):
                with _spliced(group.numbers, at, [max(smaller, 0)]):
                    yield


def shrink(root: Group, improve: Callable[[Group], Group | None]) -> Group:
    """`improve` replays a tree, and returns its record if that is simpler and still fails."""
    is_settled = False
    while not is_settled:
        is_settled = True
        for changes in (_cuts, _decrements):
            # After a success the tree is new, but the changes before that one need no second try.
            done = 0
            while True:
                tries = (k for k, _ in enumerate(changes(root)) if k >= done)
                found = next(((k, better) for k in tries if (better := improve(root))), None)
                if not found:
                    break
                (done, root), is_settled = found, False
    return root

"""Finds the stretches of a list that an earlier list already holds."""

from collections.abc import Iterator, Sequence
from typing import AnyStr, Generic, NamedTuple

SHORTEST = 128  # bytes or characters: less is as cheap to repeat as to refer to


class Repeat(NamedTuple):
    """The items from `start` up to `stop` of the list that was added as `source`."""

    source: int
    start: int
    stop: int


class Repeats(Generic[AnyStr]):
    def __init__(self) -> None:
        self.saved = 0  # the size of all that `parts` found repeated
        self._lists: dict[int, list[AnyStr]] = {}
        self._places: dict[AnyStr, tuple[int, int]] = {}
        self._held: dict[AnyStr, AnyStr] = {}

    def parts(self, items: Sequence[AnyStr]) -> Iterator[int | Repeat]:
        """In order, the position of each new item, and each stretch that is not new."""
        at = 0
        while at < len(items):
            source, start = self._places.get(items[at], (-1, 0))
            earlier, end, stop, size = self._lists.get(source, ()), at, start, 0
            while end < len(items) and stop < len(earlier) and items[end] == earlier[stop]:
                end, stop, size = end + 1, stop + 1, size + len(items[end])
            if size >= SHORTEST:
                self.saved, at = self.saved + size, end
                yield Repeat(source, start, stop)
            else:
                yield at
                at += 1

    def add(self, source: int, items: Sequence[AnyStr]) -> None:
        held = self._lists[source] = list(map(self._held.setdefault, items, items))
        # An item's first place in the latest list begins the longest stretch of a growing one.
        self._places.update((held[at], (source, at)) for at in reversed(range(len(held))))

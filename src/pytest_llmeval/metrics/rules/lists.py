"""Checks on the items of a list: duplicates, counts, order and coverage."""

from bisect import bisect_right
from collections.abc import Mapping
from decimal import Decimal

from msgspec import UNSET

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import leaves, listed, miss, quoted, wanted, words
from pytest_llmeval.metrics.rules.itemized import PASSED, Itemized, Picker
from pytest_llmeval.metrics.rules.json_paths import select
from pytest_llmeval.metrics.rules.json_values import structure
from pytest_llmeval.metrics.rules.number import check_tolerances, exact, is_near
from pytest_llmeval.metrics.rules.time_limits import limited

# Finding near-duplicates compares all pairs, so the number and length of items have limits.
MAX_NEAR_ITEMS = 5_000
MAX_NEAR_CHARS = 250_000


def _words(item: object) -> list[str]:
    text = item if isinstance(item, str) else " ".join(leaves(plain(item)))
    # "C++" is not "C#", nor -5 5: where signs may be all that differs, they stay.
    if len(found := words(text)) > 1 or (found and text.strip(" .!?。").isalnum()):
        return found
    return [text.strip().casefold()]


class _Texts:
    """Items seen so far, to be searched for one that is the same or nearly so."""

    def __init__(self, similarity: float) -> None:
        self._similarity = similarity
        # Items with different numbers in them are different, however alike the rest.
        self._groups: dict[tuple[str, ...], dict[str, object]] = {}
        self._chars: dict[tuple[str, ...], int] = {}

    @staticmethod
    def key(item: object) -> tuple[tuple[str, ...], str]:
        found = _words(item)
        return tuple(w for w in found if not w.isalpha()), " ".join(sorted(found))

    def add(self, key: tuple[tuple[str, ...], str], item: object) -> None:
        numbers, text = key
        self._groups.setdefault(numbers, {}).setdefault(text, item)
        self._chars[numbers] = self._chars.get(numbers, 0) + len(text)

    def like(self, key: tuple[tuple[str, ...], str], *, capped: bool = False) -> list[object]:
        """The nearest item in a list of one, or an empty list."""
        numbers, text = key
        group = self._groups.get(numbers, {})
        if text in group:
            return [group[text]]
        if self._similarity == 1 or not group:
            return []
        if capped and (len(group) >= MAX_NEAR_ITEMS or self._chars[numbers] > MAX_NEAR_CHARS):
            raise CannotScore(
                f"near-duplicates are sought in up to {MAX_NEAR_ITEMS:,} items and "
                f"{MAX_NEAR_CHARS:,} characters. Set similarity=1 to find exact ones."
            )
        rapidfuzz = library("rapidfuzz")
        found = rapidfuzz.process.extractOne(
            text, group.keys(), scorer=rapidfuzz.fuzz.ratio, score_cutoff=self._similarity * 100
        )
        return [group[found[0]]] if found else []


class _Alike(Itemized, frozen=True, kw_only=True):
    similarity: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.similarity <= 1:
            raise ValueError(f"similarity={self.similarity!r} must be over 0 and at most 1.")


class NoDuplicates(_Alike, frozen=True):
    """The share of the output's items that repeat no earlier one.

    Case, punctuation and word order are ignored. Items whose characters are alike by `similarity`
    or more are duplicates too, unless their numbers differ. It compares spelling, not meaning.
    """

    items: Picker = None

    def measure(self, sample: Sample) -> Score:
        if isinstance(items := self._items(sample), Score):
            return items
        seen, results = _Texts(self.similarity), []
        for item in items:
            if item is None or (isinstance(item, str) and not item.strip()):
                results.append((item, miss("is empty")))
            elif earlier := seen.like(key := seen.key(item), capped=True):
                results.append((item, miss(f"repeats {quoted(earlier[0])}")))
            else:
                results.append((item, PASSED))
                seen.add(key, item)
        return self._share(results)


class Covers(_Alike, frozen=True):
    """The share of the items in `value`, or else in `expected`, that are among the output's.

    An item counts when one of the output's is alike, as for `NoDuplicates`, or holds its words in
    a row.
    """

    value: object = UNSET
    items: Picker = None
    requires = ("expected",)

    def measure(self, sample: Sample) -> Score:
        if not (expected := listed(structure(wanted(self.value, sample)))):
            raise CannotScore("no items are expected. Give the items to look for.")
        if isinstance(items := self._items(sample), Score):
            return items
        given = _Texts(self.similarity)
        for item in items:
            given.add(given.key(item), item)
        text = "\n".join(f" {' '.join(_words(item))} " for item in items)

        def is_there(item: object) -> bool:
            return bool(given.like(given.key(item))) or f" {' '.join(_words(item))} " in text

        absent = miss("is not in the output")
        return limited(
            lambda: self._share((e, PASSED if is_there(e) else absent) for e in expected)
        )


def _numbers(value: object, what: str) -> dict[str, Decimal]:
    value = structure(value)
    found = {k: exact(v) for k, v in value.items()} if isinstance(value, dict) else {"": None}
    if None in found.values():
        raise CannotScore(f"the {what} {quoted(value)} must map each name to a number.")
    return {name: number for name, number in found.items() if number is not None}


class Counts(Itemized, frozen=True):
    """The share of names whose number in the output is that in `value`, or else in `expected`.

    Both are mappings of name to number. A number may be off by `tolerance`, or by the share
    `relative` of the expected one. A name that is missing or extra misses.
    """

    value: object = UNSET
    items: Picker = None
    tolerance: float = 0.0
    relative: float = 0.0
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tolerances(self.tolerance, self.relative)

    def measure(self, sample: Sample) -> Score:
        expected = _numbers(wanted(self.value, sample), "expected counts")
        if isinstance(found := self._picked(sample), Score):
            return found
        if isinstance(self.items, str) and isinstance(found, list) and len(found) == 1:
            found = found[0]
        if not isinstance(found, Mapping):
            return miss(f"{quoted(found)} is not a mapping of name to number")
        given = plain(found)
        return self._share(
            ((n, self._count(n, given, expected)) for n in expected | given), "counts"
        )

    def _count(self, name: str, given: dict[str, object], expected: dict[str, Decimal]) -> Score:
        if name not in expected:
            return miss("is not expected")
        if name not in given:
            return miss(f"is missing, expected {expected[name]}")
        if (number := exact(given[name])) is None:
            return miss(f"{quoted(given[name])} is not a number")
        if is_near(number, expected[name], self.tolerance, self.relative):
            return PASSED
        return miss(f"is {number}, expected {expected[name]}")


class Ranked(Itemized, frozen=True):
    """The share of the output's items that stand in order, largest first. Ties are allowed.

    `key`, a path or a function, picks each item's number. Where it picks a name, or the items are
    names, their numbers come from `weights`, or else from the case's `expected`. The fewest items
    that would have to move are those that miss.
    """

    key: Picker = None
    items: Picker = None
    weights: object = None
    descending: bool = True

    def measure(self, sample: Sample) -> Score:
        if isinstance(items := self._items(sample), Score):
            return items
        given = sample.get("expected") if self.weights is None else self.weights
        keys = [self._key(item) for item in items]
        named = self.weights is not None or (
            isinstance(structure(given), dict) and any(isinstance(key, str) for key in keys)
        )
        weights = _numbers(given, "weights") if named else {}
        numbers = [weights.get(as_text(key)) if named else exact(key) for key in keys]
        sign = -1 if self.descending else 1
        kept = _longest_run({at: sign * n for at, n in enumerate(numbers) if n is not None})
        unknown = miss("has no expected weight" if named else "has no number to rank it by")

        def result(at: int) -> Score:
            if numbers[at] is None:
                return unknown
            return PASSED if at in kept else miss(f"is out of order, with {numbers[at]}")

        return self._share((item, result(at)) for at, item in enumerate(items))

    def _key(self, item: object) -> object:
        if isinstance(self.key, str):
            return next(iter(select(self.key, plain(item))), None)
        return item if self.key is None else self.key(item)


def _longest_run(numbers: dict[int, Decimal]) -> set[int]:
    """The places of a longest subsequence that never falls."""
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for at, number in numbers.items():
        length = bisect_right(ends, number, key=numbers.__getitem__)
        before[at] = ends[length - 1] if length else None
        ends[length : length + 1] = [at]
    kept, last = set(), ends[-1] if ends else None
    while last is not None:
        kept.add(last)
        last = before[last]
    return kept

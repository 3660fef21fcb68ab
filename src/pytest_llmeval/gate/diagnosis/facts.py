"""How an answer was made, as a set of facts, and how two such sets differ."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple, TypeVar

from pytest_llmeval.runs.verdict import Aspect

T = TypeVar("T")
_KINDS = {"passages": "retrieval", "ranking": "retrieval", "arguments": "tool"}
_NAMED = ("step", "served", "parameter", "tool")  # each name varies, or not, on its own


class Fact(NamedTuple):
    step: str  # a traced step's name. A model call has that of the step around it, if any.
    aspect: Aspect
    name: str = ""  # a step's kind, a parameter, a tool, the model asked for, or hashed arguments
    value: str = ""


class Topic(NamedTuple):
    """One way in which a trial can depart from another."""

    step: str
    aspect: Aspect
    name: str
    gained: bool


class Usual(NamedTuple):
    """How a case is answered."""

    facts: list[Fact]  # those that most of its trials have, with the steps in their order
    varied: dict[Topic, float]  # how many of its trials departed from the others


def in_most(trials: Collection[Iterable[T]]) -> list[T]:
    """In the order in which they first appear. No trial may list an item twice."""
    return [item for item, n in Counter(chain(*trials)).items() if 2 * n > len(trials)]


def usual(trials: list[list[Fact]]) -> Usual:
    if all(trial == trials[0] for trial in trials):
        return Usual(trials[0], {})
    counts, others = Counter(chain(*trials)), len(trials) - 1
    common = [fact for fact, n in counts.items() if _lead(fact, n, others) >= 0]
    varied: dict[Topic, float] = defaultdict(float)
    for trial in map(set, trials):
        # Each is held against the others, as a later trial will be. A tie among them counts half.
        leads = {fact: _lead(fact, counts[fact] - (fact in trial), others) for fact in common}
        for least in (0, 1):
            for topic in departures([fact for fact in common if leads[fact] >= least], trial):
                varied[topic] += 0.5
    facts = [fact for fact in common if _lead(fact, counts[fact], len(trials)) > 0]
    return Usual(facts, dict(sorted(varied.items())))


def _lead(fact: Fact, having: int, trials: int) -> int:
    """Above 0 where enough trials have a fact for it to be usual, and 0 for a tie."""
    if fact.aspect == "passages":  # of the many that come and go, some are in most trials by chance
        return 1 if having >= trials else -1
    return 2 * having - trials


def departures(before: Collection[Fact], now: Collection[Fact]) -> dict[Topic, list[Fact]]:
    """What is lost and gained. Nothing is said about the inside of a step that only one has."""
    found = defaultdict(list)
    for side, other, gained in ((before, set(now), False), (now, set(before), True)):
        if alone := [fact for fact in side if fact not in other]:
            holders = {None, *(fact[:3] for fact in other)}
            for fact in alone:
                if _holder(fact) in holders:
                    name = fact.name if fact.aspect in _NAMED else ""
                    found[Topic(fact.step, fact.aspect, name, gained)].append(fact)
    return found


def _holder(fact: Fact) -> tuple[str, str, str] | None:
    """What the other side must have too, for this fact to be compared."""
    if fact.aspect in ("step", "sequence"):
        return None
    if fact.aspect in ("served", "result", "output"):  # for the same model or arguments
        return fact[:3]
    if fact.aspect == "passages":  # which a span may not show
        return fact.step, "ranking", ""
    return fact.step, "step", kind_of(fact.aspect)


def kind_of(aspect: Aspect) -> str:
    return _KINDS.get(aspect, "model")

"""Each case's differences from its baseline, the earliest first, and what cases have in common."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, get_args

from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.diagnosis.facts import Fact, Topic, departures, kind_of
from pytest_llmeval.gate.diagnosis.traces import MOST_TEXTS
from pytest_llmeval.runs.verdict import Aspect, Change, Difference

_ORDER = {aspect: place for place, aspect in enumerate(get_args(Aspect))}
_UNSHOWN = ("step", "result", "output", "ranking", "text")  # their values say nothing to a reader
_REPLACED = ("served", "sequence", "arguments", "result", "output", "ranking", "text")
_LAST_RESORT = ("output", "text")  # nearly any other difference brings these about
_MOST_CASES, _MOST_VALUES, _LONGEST, _LEAD = 50, 40, 400, 60


class Key(NamedTuple):
    step: str
    aspect: Aspect
    name: str
    change: Change


class Departure(NamedTuple):
    topic: Topic
    place: float  # of its step
    values: tuple[str, ...]


class Values(NamedTuple):
    removed: tuple[str, ...]
    added: tuple[str, ...]


def case_departures(before: list[Fact], now: list[Fact]) -> list[Departure]:
    if not (found := departures(before, now)):
        return []
    places = _places(before, now)
    first_call = next((step for step, kind in places if kind == "model"), None)
    listed = []
    for topic, facts in found.items():
        step, aspect = topic.step, topic.aspect
        if aspect in ("prompt", "text"):
            was, sent = ({f for f in side if f[:2] == (step, "text")} for side in (before, now))
            # A later prompt is made of earlier replies, and those differ for any reason.
            if aspect == "text" and (step != first_call or was & sent):
                continue
            # The prompts are the same, and only more of them has been taken for the template.
            same = was == sent and 0 < len(was) < MOST_TEXTS
            if same and topic._replace(gained=False) not in found:
                continue
        kind = {"step": topic.name, "result": "tool", "output": "function"}.get(aspect)
        place = places.get((step, kind or kind_of(aspect)), 0)
        values = tuple(fact.value for fact in facts)
        listed.append(
            Departure(topic, _first_tool(places) if aspect == "sequence" else place, values)
        )
    return listed


def _places(before: list[Fact], now: list[Fact]) -> dict[tuple[str, str], float]:
    """The baseline's order of steps. A new step comes just after the one that it follows."""
    steps = [(fact.step, fact.name) for fact in before if fact.aspect == "step"]
    places: dict[tuple[str, str], float] = {step: place for place, step in enumerate(steps)}
    last = -1.0
    for step in ((fact.step, fact.name) for fact in now if fact.aspect == "step"):
        last = places.setdefault(step, (last + int(last + 1)) / 2)
    return places


def _first_tool(places: dict[tuple[str, str], float]) -> float:
    return min((place for (_, kind), place in places.items() if kind == "tool"), default=0)


def case_differences(found: Iterable[Departure]) -> dict[Key, Values]:
    """In order, and less those that only say again what another says."""
    sides: dict[tuple[str, Aspect, str], dict[bool, tuple[str, ...]]] = defaultdict(dict)
    for topic, _, values in sorted(found, key=lambda d: (d.place, _ORDER[d.topic.aspect])):
        sides[topic[:3]][topic.gained] = values

    def is_implied(step: str, aspect: Aspect, name: str) -> bool:
        steps = [(at, kind) for at, what, kind in sides if what == "step"]
        if aspect == "step" and name == "model":
            return any(at == step and kind != "model" for at, kind in steps)
        if aspect == "sequence":
            return any(kind == "tool" for _, kind in steps)
        return aspect == "ranking" and (step, "passages", "") in sides

    made = {}
    for (step, aspect, name), side in sides.items():
        change: Change = "changed" if len(side) == 2 else "added" if True in side else "removed"
        if (change == "changed" or aspect not in _REPLACED) and not is_implied(step, aspect, name):
            change = "changed" if aspect in ("prompt", "passages") else change
            shown = {} if aspect in _UNSHOWN or (aspect == "tool" and change != "changed") else side
            made[Key(step, aspect, name, change)] = Values(
                shown.get(False, ()), shown.get(True, ())
            )
    return {key: made[key] for key in made if key.aspect not in _LAST_RESORT} or made


def difference(
    key: Key, having: dict[str, Values], broken: set[str], first: list[str]
) -> Difference:
    """`having` holds the cases that differ so, and `first` the broken ones that do so first."""
    shown = {case: values for case, values in having.items() if case in broken} or having
    made = Difference(*key, cases=first[:_MOST_CASES], first=len(first))
    made.broken = len(broken.intersection(having))
    made.others = len(having) - made.broken
    removed, added = (
        [value for value, n in Counter(v for vs in side for v in vs).items() if 2 * n > len(shown)]
        for side in zip(*shown.values(), strict=True)
    )
    if key.aspect != "prompt" or not (removed or added):
        counts = Counter(shown.values())
        common, number = counts.most_common(1)[0]
        removed, added = map(list, common)
        if number < len(shown):
            made.example = next(case for case, values in shown.items() if values == common)
    made.removed = [_around_edit(line, added[:_MOST_VALUES]) for line in removed[:_MOST_VALUES]]
    made.added = [_around_edit(line, removed[:_MOST_VALUES]) for line in added[:_MOST_VALUES]]
    made.unlisted = len(removed) + len(added) - len(made.removed) - len(made.added)
    return made


def _around_edit(line: str, others: list[str]) -> str:
    """A long line, from shortly before it parts from the nearest of the others."""
    from rapidfuzz.distance import Prefix

    same = max((Prefix.similarity(line, other) for other in others), default=0)
    start = line.rfind(" ", 0, same - _LEAD) + 1 or same - _LEAD if same > _LONGEST // 2 else 0
    return "…" * bool(start) + excerpt(line[start:], _LONGEST)

"""Facts as a baseline holds them: once if cases share them, or else on their case's own line.

A shared group is named by a hash of its content, so a merge cannot make a case point at another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import cast, get_args

import msgspec

from pytest_llmeval.files import digest, to_json
from pytest_llmeval.gate.baseline import Baseline, BaselineCase, Listed
from pytest_llmeval.gate.diagnosis.cases import Cases, lines_by_step
from pytest_llmeval.gate.diagnosis.facts import Fact, Topic, Usual, usual
from pytest_llmeval.gate.diagnosis.templates import FEW
from pytest_llmeval.runs.records import Record, Result, SpansOf
from pytest_llmeval.runs.verdict import Aspect

_SHARE = 0.1  # of the cases, from which a line is a template's
_GROUP, _REFERENCE, _FACT = 100, 11, 20  # bytes, about, that each costs beside its content
_WORTH_A_CONFLICT = 4000  # bytes


class _Steps(Record):
    shared: list[str] = []
    own: Listed = {}
    varied: dict[str, dict[str, float]] = {}  # by step, then as in Listed after a + or a -


_decode = msgspec.json.Decoder(_Steps).decode


class Stored:
    def __init__(self, baseline: Baseline | None) -> None:
        shared = baseline.shared_steps if baseline else {}
        self.groups = {name: list(_facts(listed)) for name, listed in shared.items()}

    def shared(self) -> Iterator[Fact]:
        return (fact for facts in self.groups.values() for fact in facts)

    def usual(self, case: BaselineCase) -> Usual | None:
        """None where it holds no steps, or a merge or an edit has lost some."""
        try:
            steps = _decode(case.steps or b"")
            facts = [fact for name in steps.shared for fact in self.groups[name]]
        except (msgspec.DecodeError, KeyError):
            return None
        facts += _facts(steps.own)
        places = sorted((len(f.value), f.value, f) for f in facts if f.aspect == "step")
        ordered = [fact._replace(value="") for *_, fact in places]
        varied = {
            Topic(step, *_split(label[1:]), label.startswith("+")): number
            for step, labels in steps.varied.items()
            for label, number in labels.items()
        }
        return Usual(ordered + [fact for fact in facts if fact.aspect != "step"], varied)


def add_steps(
    new: Baseline,
    results: Mapping[str, list[Result]],
    spans_of: SpansOf,
    old: Baseline | None,
    *,
    amending: bool,
) -> None:
    """An amendment refers to the old baseline's groups, and seldom adds any of its own."""
    cases, stored = Cases({case.id: results[case.id] for case in new.cases}, spans_of), Stored(old)
    if len(new.cases) >= FEW or not (amending and stored.groups):
        cases.learn(_SHARE)
    before = lines_by_step(stored.shared() if amending else ())
    found: dict[str, Usual] = {}
    interned: dict[Fact, Fact] = {}
    for case in new.cases:
        if (trials := cases.trials(case.id, before)) and (made := usual(trials)).facts:
            facts = [interned.setdefault(fact, fact) for fact in _numbered(made.facts)]
            found[case.id] = made._replace(facts=facts)
    taken, rest = _take_known({case: made.facts for case, made in found.items()}, stored.groups)
    groups, names = _group(rest, _WORTH_A_CONFLICT if amending else 0)
    grouped = {fact for facts in groups.values() for fact in facts}
    for case in (case for case in new.cases if case.id in found):
        steps = _Steps(sorted(taken[case.id] + names[case.id]))
        steps.own = _listed(fact for fact in rest[case.id] if fact not in grouped)
        for topic, number in found[case.id].varied.items():
            label = "-+"[topic.gained] + _label(topic.aspect, topic.name)
            steps.varied.setdefault(topic.step, {})[label] = number
        case.steps = msgspec.Raw(to_json(steps))
    if not amending:
        groups |= {name: stored.groups[name] for used in taken.values() for name in used}
    new.shared_steps = {name: _listed(groups[name]) for name in sorted(groups)}
    if old and not amending:
        _keep_noise(old, new)


def _keep_noise(old: Baseline, new: Baseline) -> None:
    """How often trials vary never repeats, so a case with the same facts keeps its old counts.

    It does not where it varies in a way that the old baseline never showed.
    """
    stored, same = Stored(old), {case.id: case for case in old.cases if case.steps}
    noisy = {t for case in same.values() if (was := stored.usual(case)) for t in was.varied}
    renewed = Stored(new)
    for case in new.cases:
        if (before := same.get(case.id)) and before.steps != case.steps:
            was, now = renewed.usual(before), renewed.usual(case)
            if was and now and set(was.facts) == set(now.facts) and now.varied.keys() <= noisy:
                kept = msgspec.structs.replace(case, steps=before.steps, pace=before.pace)
                case.steps = before.steps if kept == before else case.steps


def _numbered(facts: list[Fact]) -> Iterator[Fact]:
    """Groups lose the order of the steps, so each has its place as its value."""
    steps = 0
    for fact in facts:
        steps += fact.aspect == "step"
        yield fact._replace(value=str(steps)) if fact.aspect == "step" else fact


def _take_known(
    cases: dict[str, list[Fact]], groups: dict[str, list[Fact]]
) -> tuple[dict[str, list[str]], dict[str, list[Fact]]]:
    """The groups that each case has whole, and its other facts."""
    starting = defaultdict(list)
    for name, facts in groups.items():
        starting[facts[0] if facts else None].append(name)
    names: dict[str, list[str]] = {case: [] for case in cases}
    rest = {}
    for case, facts in cases.items():
        left = set(facts)
        for name in (name for fact in facts for name in starting.get(fact, ())):
            if left.issuperset(groups[name]):
                left.difference_update(groups[name])
                names[case].append(name)
        rest[case] = [fact for fact in facts if fact in left]
    return names, rest


def _group(
    cases: dict[str, list[Fact]], least_saving: int
) -> tuple[dict[str, list[Fact]], dict[str, list[str]]]:
    """Facts that the same cases have are a group, if that saves room. Returns each case's too."""
    holders = defaultdict(list)
    for case, facts in cases.items():
        for fact in facts:
            holders[fact].append(case)
    alike = defaultdict(list)
    for fact, ids in holders.items():
        # Lines apart from the rest, so that a later case that differs elsewhere can refer to them.
        alike[fact.aspect == "prompt", tuple(ids)].append(fact)
    groups, names = {}, defaultdict(list)
    for (_, sharing), facts in alike.items():
        size = sum(len(fact.name) + len(fact.value) + _FACT for fact in facts)
        saving = size * (len(sharing) - 1) - _GROUP - _REFERENCE * len(sharing)
        if saving > least_saving or (not least_saving and len(sharing) == len(cases)):
            groups[name := digest(sorted(facts), 8)] = facts
            for case in sharing:
                names[case].append(name)
    return groups, names


def _listed(facts: Iterable[Fact]) -> Listed:
    steps: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step, aspect, name, value in facts:
        steps[step][_label(aspect, name)].append(value)
    return {
        step: {label: values if values[1:] else values[0] for label, values in labels.items()}
        for step, labels in steps.items()
    }


def _facts(listed: Listed) -> Iterator[Fact]:
    for step, labels in listed.items():
        for label, given in labels.items():
            aspect, name = _split(label)
            values = [given] if isinstance(given, str) else given
            if aspect in get_args(Aspect):  # a later release may know more
                yield from (Fact(step, aspect, name, value) for value in values)


def _label(aspect: Aspect, name: str) -> str:
    return f"{aspect} {name}" if name else aspect


def _split(label: str) -> tuple[Aspect, str]:
    aspect, _, name = label.partition(" ")
    return cast(Aspect, aspect), name

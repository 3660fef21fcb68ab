"""The diagnoses of a blocked verdict."""

from collections import defaultdict

from pytest_llmeval.gate.alignment import Table
from pytest_llmeval.gate.diagnosis.cases import Cases, lines_by_step
from pytest_llmeval.gate.diagnosis.differences import (
    Departure,
    Key,
    Values,
    case_departures,
    case_differences,
    difference,
)
from pytest_llmeval.gate.diagnosis.facts import departures, in_most
from pytest_llmeval.gate.diagnosis.noise import Noise
from pytest_llmeval.gate.diagnosis.one_trial import evident
from pytest_llmeval.gate.diagnosis.stored import Stored
from pytest_llmeval.gate.diagnosis.templates import FEW
from pytest_llmeval.runs.records import SpansOf
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.verdict import Diagnosis, Verdict

# Of the cases, from which a line is a template's. It is more than a baseline asks, so that a line
# near the limit is not taken for new.
_SHARE = 0.2
_MOST_DIFFERENCES = 8


def diagnoses(
    tables: list[Table], report: Report, verdict: Verdict, spans_of: SpansOf
) -> list[Diagnosis]:
    """Shared stages first, since they ran first; then blocked tests, by how many cases broke."""
    broken = defaultdict(set)
    for change in verdict.broke:
        if change.before is not None:
            broken[change.test].add(change.case)
    blocked = {c.test for c in verdict.comparisons if c.standing == "blocked"}
    blocked |= {b.test for b in verdict.budgets if b.standing == "blocked"}
    found = []
    for table in tables:
        if failed := {result.case for result in table.unfinished if result.status == "failed"}:
            blocked.add(table.test)
        stage = table.test in report.tests and report.tests[table.test].shared
        if table.baseline and (stage or table.test in blocked or table.test in broken):
            made, fell = Diagnosis(table.test, stage), broken[table.test] | failed
            _group(made, _compare(made, table, fell, spans_of), fell)
            if made.differences or made.broken or made.unrecorded:
                found.append(made)
    return sorted(found, key=lambda d: (not d.stage, d.test not in blocked, -d.broken))


def _compare(
    made: Diagnosis, table: Table, broken: set[str], spans_of: SpansOf
) -> dict[str, list[Departure]]:
    """Each case's departures beyond noise, where both the baseline and the run have its steps."""
    assert table.baseline is not None
    paired = {old.id: (old, rs) for old, rs in zip(table.pairs, table.every, strict=True) if old}
    cases = Cases({case: results for case, (_, results) in paired.items()}, spans_of)
    stored, noise = Stored(table.baseline), Noise()
    recorded = any(old.steps for old, _ in paired.values())
    if recorded and len(paired) >= min(FEW, len(table.baseline.cases)):
        cases.learn(_SHARE)
    cases.know(stored.shared())
    departed: dict[str, list[Departure]] = {}
    for case, (old, _) in paired.items():
        if (before := stored.usual(old)) is None:
            # A stage has no broken cases, though those that read it may.
            if case in broken or made.stage:
                made.unrecorded += any(cases.trials(case, {}))
        elif trials := cases.trials(case, lines_by_step(before.facts)):
            draws = len(list(filter(None, old.draws([1] * table.baseline.trials))))
            made.trials = max(made.trials, draws)
            noise.add(
                before.varied, draws, [departures(before.facts, t) for t in trials], table.trials
            )
            departed[case] = case_departures(before.facts, in_most(trials))
    if made.trials == 1:
        real = evident(departed, broken)
    else:
        topics = {departure.topic for found in departed.values() for departure in found}
        real = {topic for topic in topics if not noise.explains(topic)}
    kept = {case: [d for d in found if d.topic in real] for case, found in departed.items()}
    made.doubtful = made.trials == 1 and any(
        case_differences(departed[case]) != case_differences(kept[case])
        for case in broken.intersection(departed)
    )
    return kept


def _group(made: Diagnosis, departed: dict[str, list[Departure]], broken: set[str]) -> None:
    """With no broken cases, as where a budget blocks, by what all the cases have first."""
    broken = broken.intersection(departed)
    made.broken, made.others = len(broken), len(departed) - len(broken)
    having: dict[Key, dict[str, Values]] = defaultdict(dict)
    first, ranks = defaultdict(list), defaultdict(list)
    for case, found in departed.items():
        differences = case_differences(found)
        made.unexplained += case in broken and not differences
        for rank, (key, values) in enumerate(differences.items()):
            having[key][case] = values
            if case in broken or not broken:
                ranks[key].append(rank)
            if case in broken and not rank:
                first[key].append(case)
    keys = sorted(ranks, key=lambda key: (-ranks[key].count(0), min(ranks[key]), -len(ranks[key])))
    made.differences = [
        difference(k, having[k], broken, first[k]) for k in keys[:_MOST_DIFFERENCES]
    ]
    made.unlisted = len(keys) - len(made.differences)

"""A run summarised: its totals, and a short row for each case, the worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.alignment import by_test_and_case, slice_names
from pytest_llmeval.gate.metric_checks import unpaired
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.runs.causes import Miss, cause_of, origins
from pytest_llmeval.runs.merge import not_run
from pytest_llmeval.runs.records import MetricScore, Outcome, Record, Result, oriented
from pytest_llmeval.runs.report import Eval, Report
from pytest_llmeval.runs.verdict import CaseChange, Comparison, Verdict
from pytest_llmeval.summary.evals import changed_cases, whole_metrics
from pytest_llmeval.summary.score_columns import (
    ScoreColumns,
    Totals,
    columns_of,
    tables_of,
    totals_of,
)

STATES = ("broke", "error", "miss", "fixed", "pass", "skip", "stage")  # in the order of a list
MAX_SLICE_VALUES = 50  # a metadata key with more values than this is an id, not a slice
_WORST_FIRST: tuple[Outcome, ...] = ("error", "miss", "pass", "skip")


class CaseScore(Record):
    """One metric on one case, over its trials."""

    metric: str
    value: float | None
    outcome: Outcome  # of the worst trial
    before: float | None = None  # in the baseline, where the case broke or was fixed
    moved: str = ""  # broke or fixed
    higher_is_better: bool = True

    def gain(self) -> float:
        """The change in quality since the baseline, where the case moved."""
        if self.before is None:
            return 0
        now = 0 if self.value is None else oriented(self.value, self.higher_is_better)
        return now - oriented(self.before, self.higher_is_better)


class CaseRow(Record):
    test: str
    case: str
    state: str  # the first of STATES that applies
    outcome: str  # the worst of its scores, or `stage` for a shared stage that ran
    trial: int  # the one that best shows the state
    input: str
    output: str
    reason: str
    scores: list[CaseScore] = msgspec.field(name="chips")
    slices: list[str] = []
    was: str | None = None  # the start of the baseline's output, where the case moved
    fails: bool = False  # its test fails, and did not in the baseline

    def tags(self) -> set[str]:
        """A filter asks for cases that have all of its tags: see `wanted_tags`."""
        tags = {f"test:{self.test}", self.outcome, *(f"slice:{name}" for name in self.slices)}
        if self.fails:
            tags.add("broke")
        for mean in self.scores:
            tags |= {f"metric:{mean.metric}", f"{mean.outcome}:{mean.metric}"}
            if moved := mean.moved or (self.fails and mean.outcome == "error" and "broke"):
                tags |= {moved, f"{moved}:{mean.metric}"}
        return tags


def wanted_tags(outcome: str = "", metric: str = "", test: str = "", slice: str = "") -> list[str]:
    scores = f"{outcome or 'metric'}:{metric}" if metric else outcome
    return list(filter(None, [scores, test and f"test:{test}", slice and f"slice:{slice}"]))


class Tally(Record):
    """One metric of one test, in cases."""

    test: str
    metric: str
    misses: int = 0  # errors too
    causes: dict[str, int] = {}  # those not run, by the need that stopped them
    origins: dict[str, str] = {}  # the test in which each of those needs missed
    errors: int = 0  # of the misses with no such cause, those that failed or were not measured


class RunSummary(Record):
    """Its size does not grow with the number of cases."""

    run: str
    created: str
    complete: bool
    partial: bool
    wrote_baseline: bool
    commit: str | None
    branch: str | None
    seconds: float | None
    gate: Verdict  # without its lists of cases
    tests: dict[str, Eval]  # likewise
    counts: dict[str, int]  # cases in each of STATES, and "all"
    slices: list[str]
    tallies: list[Tally]
    totals: Totals = msgspec.field(name="figures")
    order: list[str] = []  # of the tests, as they were collected
    trials: int | None = None  # when fixed beforehand
    not_run: dict[str, int] = {}  # by test, the cases that it never reached


@dataclass(frozen=True)
class SummarisedRun:
    summary: RunSummary
    columns: list[ScoreColumns]
    rows: list[CaseRow]
    results: list[list[Result]]  # each row's trials


def summarise(report: Report) -> SummarisedRun:
    moves: dict[tuple[str, str], dict[str, CaseChange]] = defaultdict(dict)
    for change in (*report.gate.broke, *report.gate.fixed):
        if change.before is not None:
            moves[change.test, change.case][change.metric] = change
    cases = [  # in their datasets' order, which a log does not keep
        trials[case]
        for test, trials in by_test_and_case(report).items()
        for case in dict.fromkeys([*getattr(report.tests.get(test), "cases", ()), *trials])
        if case in trials
    ]
    tables = tables_of(report)
    # A run that was killed has results, and no verdict on them.
    metrics = whole_metrics(
        report.gate.comparisons or [unpaired(t, m) for t in tables for m in t.columns]
    )
    counted = [[_as_counted(result, metrics.values()) for result in rs] for rs in cases]
    keys = _slice_keys(cases)
    rows = [_row(rs, moves.get((rs[0].test, rs[0].case), {}), keys) for rs in counted]
    stages = {test for test, info in report.tests.items() if info.shared}
    for row in rows:
        if row.test in stages and row.state == "skip":
            row.state = row.outcome = "stage"
    order = sorted(range(len(rows)), key=lambda n: (STATES.index(rows[n].state), _fall(rows[n])))
    counts = Counter(row.outcome for row in rows)
    counts.update(changed_cases(report.gate), all=len(rows))
    columns = [columns_of(table, report) for table in tables]
    selected = any(info.selected is not None for info in report.tests.values())
    summary = RunSummary(
        report.run,
        report.created,
        report.complete,
        report.gate.partial or report.lacks_shards or selected,
        report.wrote_baseline,
        report.commit,
        report.branch,
        report.seconds,
        msgspec.structs.replace(report.gate, broke=[], fixed=[]),
        {t: msgspec.structs.replace(e, cases=[], selected=None) for t, e in report.tests.items()},
        {state: counts[state] for state in ("all", *STATES)},
        sorted({name for row in rows for name in row.slices}),
        _tallies(counted, report),
        totals_of(columns, (metric.quality for metric in metrics.values())),
        list(report.tests),
        report.trials,
        {} if report.complete else not_run(report),
    )
    return SummarisedRun(summary, columns, [rows[n] for n in order], [cases[n] for n in order])


def _as_counted(result: Result, metrics: Iterable[Comparison]) -> Result:
    """A trial that did not end well is an error of each metric whose mean it lowers."""
    if result.status not in ("failed", "error"):
        return result
    given = {score.metric for score in result.scores}
    lost = [
        MetricScore(c.metric, None, "error", "", higher_is_better=c.higher_is_better)
        for c in metrics
        if c.test == result.test and c.now is not None and c.metric not in given
        if result.was_asked(c.metric)
    ]
    return msgspec.structs.replace(result, scores=result.scores + lost)


def _fall(row: CaseRow) -> float:
    return sum(min(mean.gain(), 0) for mean in row.scores) - row.fails


def _slice_keys(cases: list[list[Result]]) -> set[str]:
    seen: dict[str, set[str]] = defaultdict(set)
    for results in cases:
        for key in results[0].metadata:
            if len(seen[key]) <= MAX_SLICE_VALUES:
                seen[key].update(slice_names(results[0], key))
    return {key for key, values in seen.items() if len(values) <= MAX_SLICE_VALUES}


def _row(results: list[Result], moves: dict[str, CaseChange], keys: set[str]) -> CaseRow:
    first = results[0]
    means = _case_scores(results, moves)
    outcomes = {mean.outcome for mean in means}
    if any(result.status in ("failed", "error") for result in results):
        outcomes.add("error")
    outcome = min(outcomes, key=_WORST_FIRST.index, default="skip")
    directions = ("broke" if change.gain < 0 else "fixed" for change in moves.values())
    state = min({outcome, *directions}, key=STATES.index)
    moved = {mean.metric for mean in means if mean.moved == state}

    def merit(result: Result) -> float:
        scores = [s for s in result.scores if s.outcome != "skip"]
        # As a shortfall, since a further trial may have scored only some metrics.
        counted = (s for s in scores if not moved or s.metric in moved)
        return -sum(2 if s.value is None else 1 - s.quality for s in counted) - bool(result.error)

    shown = first if len(results) == 1 else (max if state == "fixed" else min)(results, key=merit)
    faults = [s for s in shown.scores if s.outcome in ("miss", "error") and s.reason]
    faults.sort(key=lambda s: ("cause" in (s.details or ()), s.metric not in moved))
    return CaseRow(
        first.test,
        first.case,
        state,
        outcome,
        shown.trial,
        _short(first.input),
        _short(answer_of(shown.output)),
        _short(shown.error or (faults[0].reason if faults else None)),
        means,
        [name[:200] for key in first.metadata if key in keys for name in slice_names(first, key)],
        next((change.output_before for change in moves.values()), None),
        "" in moves,
    )


def _short(value: object) -> str:
    return "" if value is None else excerpt(value, 200)


def _case_scores(results: list[Result], moves: dict[str, CaseChange]) -> list[CaseScore]:
    by_metric = defaultdict(list)
    for result in results:
        for score in result.scores:
            by_metric[score.metric].append(score)
    means = []
    for metric, scores in by_metric.items():
        counted = [score.quality for score in scores if score.outcome != "skip"]
        measured = any(score.value is not None for score in scores)
        outcome = min((score.outcome for score in scores), key=_WORST_FIRST.index)
        rising = scores[0].higher_is_better
        value = oriented(sum(counted) / len(counted), rising) if measured else None
        mean = CaseScore(metric, value, outcome, higher_is_better=rising)
        if change := moves.get(metric):
            mean.before = change.before
            mean.moved = "broke" if change.gain < 0 else "fixed"
        means.append(mean)
    return means


def _tallies(cases: list[list[Result]], report: Report) -> list[Tally]:
    tallies: dict[tuple[str, str], Tally] = {}
    misses = []
    for results in cases:
        test, case = results[0].test, results[0].case
        missed: dict[str, str | None] = {}
        errors = set()
        for score in (score for result in results for score in result.scores):
            if (test, score.metric) not in tallies:
                tallies[test, score.metric] = Tally(test, score.metric)
            if score.outcome in ("miss", "error"):
                missed[score.metric] = missed.get(score.metric) or cause_of(score)
            if score.outcome == "error":
                errors.add(score.metric)
        for metric in errors:
            tallies[test, metric].errors += not missed[metric]
        misses += [Miss(test, case, metric, cause) for metric, cause in missed.items()]
    # What broke is traced as the verdict has it, whatever else has always missed.
    began = origins(misses, report.has_stages)
    began |= {(c.test, c.cause): c.origin for c in report.gate.broke if c.cause and c.origin}
    for test, _, metric, cause in misses:
        tally = tallies[test, metric]
        tally.misses += 1
        if cause:
            tally.causes[cause] = tally.causes.get(cause, 0) + 1
            tally.origins[cause] = began[test, cause]
    return list(tallies.values())

"""One test's results, lined up with its baseline."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import takewhile

from msgspec import structs

from pytest_llmeval.config.policy import MACRO_F1
from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.baseline import Baseline, BaselineCase, PerTrial, reuses_answer
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.runs.causes import cause_of
from pytest_llmeval.runs.records import (
    MetricScore,
    Result,
    awaits_review,
    labels_of,
    oriented,
    total,
)
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.verdict import CaseChange

# What a column's cell holds in place of a value. SHARED is for a trial that shares its draw.
ERROR, SKIP, ABSENT, SHARED = -1.0, -2.0, -3.0, -4.0
SLACK = 1e-9  # a mean exactly at its limit is accepted, whatever floating point makes of it


@dataclass
class Column:
    """One metric's scores: a cell for each trial of each case in turn, where 1 is the best."""

    cells: list[float]
    passed: list[bool]
    higher_is_better: bool  # of its own values
    trials: int = 1  # in which it scored every case: the cells of later ones are absent
    further: dict[int, list[float]] = field(default_factory=dict)  # by row, its trials after those
    changed: set[int] = field(default_factory=set)  # rows where it is not the baseline's metric
    revised: set[int] = field(default_factory=set)  # rows where only llmeval's revision is later


class Table:
    """A row for each case that ran, in the order of their ids, so no verdict depends on order.

    `rows` has the whole trials, which every case had. Only those count toward a mean.
    """

    def __init__(self, test: str, trials: dict[str, list[Result]], baseline: Baseline | None):
        self.test, self.baseline = test, baseline
        self.skipped = sorted(case for case, rs in trials.items() if _all_skipped(rs))
        self.ids = sorted(trials.keys() - self.skipped)
        self.every = [_unbroken(trials[case], baseline) for case in self.ids]
        self.trials = min(map(len, self.every), default=1)
        self.rows = [results[: self.trials] for results in self.every]
        self.known = {case.id: case for case in baseline.cases} if baseline else {}
        # The baseline's case for each row, unless the row is new or was edited.
        self.pairs: list[BaselineCase | None] = [
            old
            if (old := self.known.get(rs[0].case)) and old.fingerprint == rs[0].fingerprint
            else None
            for rs in self.rows
        ]
        self.columns: dict[str, Column] = {}
        self.labelling: set[str] = set()  # the metrics that predict a label
        self.awaiting: dict[str, set[int]] = {}  # by metric, the rows that a person has to rate
        self.unfinished: list[Result] = []  # trials whose body failed or met an error
        self.shared_draws = 0
        self.replayed: list[int] = []  # the rows that had all their replies from recordings
        self._held_back: list[tuple[str, int, object]] = []  # metric, row, the metric it needed
        self._fill()
        self.rescored = self._rescored()

    def _fill(self) -> None:
        columns, trials = self.columns, self.trials
        usual = self.baseline.metrics if self.baseline else {}
        broken = []
        for row, results in enumerate(self.every):
            old = self.pairs[row]
            marks = usual | old.metrics if old and old.metrics else usual
            for trial, result in enumerate(results):
                cell = row * trials + trial
                if result.status in ("failed", "error"):
                    self.unfinished.append(result)
                    broken += [(row, cell)] * (trial < trials)
                shared = shares_draw(result, results[0])
                self.shared_draws += shared
                for score in result.scores:
                    column = columns.get(score.metric) or self._add(
                        score.metric, score.higher_is_better
                    )
                    if trial < column.trials:
                        column.cells[cell] = _value(score, shared)
                        column.passed[cell] = score.outcome == "pass"
                    if score.details:
                        self._note_details(score, row)
                    if (mark := marks.get(score.metric)) != score.fingerprint and mark and old:
                        later = _is_later_revision(score.fingerprint, mark)
                        (column.revised if later else column.changed).add(row)
        # A case that crashed must worsen the mean, not leave it, nor give one to a metric
        # that was skipped or unrated on all the rest.
        lower = self.baseline.lower_is_better if self.baseline else []
        meanless = {
            name
            for name, column in (columns.items() if broken else ())
            if SKIP in column.cells and max(column.cells) < ERROR
        }
        for row, cell in broken:
            old = self.pairs[row]
            for name in old.scores if old else list(columns):
                column = columns.get(name) or self._add(name, name not in lower)
                if column.cells[cell] == ABSENT and name not in meanless:
                    column.cells[cell] = ERROR
        for row, results in enumerate(self.every):
            for name, column in columns.items() if len(results) > 1 else ():
                if more := [r for r in results[column.trials :] if r.was_asked(name)]:
                    column.further[row] = [_cell(result, results[0], name) for result in more]

    def _note_details(self, score: MetricScore, row: int) -> None:
        if labels_of(score):
            self.labelling.add(score.metric)
        elif awaits_review(score):
            self.awaiting.setdefault(score.metric, set()).add(row)
        elif score.details and "cause" in score.details:
            self._held_back.append((score.metric, row, score.details["cause"]))

    def _rescored(self) -> dict[str, set[int]]:
        """By metric, the rows whose scores llmeval's upgrade may have moved."""

        def moved(metric: str, row: int) -> bool:
            old, now = self.pairs[row], mean(self.cells(metric, row))
            before = [v for v in self.qualities(old, metric) if v is not None] if old else []
            return abs(average(before) - now) > SLACK if before and now is not None else False

        found = {
            metric: set(column.revised)
            for metric, column in self.columns.items()
            if any(moved(metric, row) for row in column.revised)
        }
        for metric, row, cause in self._held_back:
            if row in found.get(str(cause), ()):
                found.setdefault(metric, set()).add(row)
        return found

    def pairs_for(self, metric: str) -> list[BaselineCase | None]:
        """`pairs`, less those whose scores tell nothing of the application."""
        rows = self.rescored.get(metric, ())
        return [None if row in rows else pair for row, pair in enumerate(self.pairs)]

    def _add(self, metric: str, higher_is_better: bool) -> Column:
        size = len(self.rows) * self.trials
        column = self.columns[metric] = Column([ABSENT] * size, [False] * size, higher_is_better)
        asked = (all(rs[n].was_asked(metric) for rs in self.rows) for n in range(1, self.trials))
        column.trials = 1 + sum(takewhile(bool, asked))
        return column

    def qualities(self, case: BaselineCase, metric: str) -> PerTrial:
        """The baseline's scores, on the scale of the column's cells."""
        return case.qualities(metric, self.columns[metric].higher_is_better)

    def metric_names(self) -> set[str]:
        """All that a rule may name."""
        before = self.baseline.metrics if self.baseline else ()
        return {*self.columns, *before, *(name + MACRO_F1 for name in self.labelling)}

    def cells(self, metric: str, row: int) -> list[float]:
        column, start = self.columns[metric], row * self.trials
        return column.cells[start : start + column.trials]

    def slices(self, key: str) -> dict[str, list[int]]:
        """The rows for each value of a metadata key. A list puts its case in several."""
        groups = defaultdict(list)
        for row, results in enumerate(self.rows):
            for name in slice_names(results[0], key):
                groups[name].append(row)
        return dict(sorted(groups.items()))


def _is_later_revision(now: str, before: str) -> bool:
    (rest, revision), (old_rest, old_revision) = _split_revision(now), _split_revision(before)
    return rest == old_rest and revision > old_revision


def _split_revision(fingerprint: str) -> tuple[str, int]:
    found = re.fullmatch(r"([\da-f]+)r(\d{1,9})(-.*)?", fingerprint)
    return (found[1] + (found[3] or ""), int(found[2])) if found else (fingerprint, 0)


def slice_names(result: Result, key: str) -> list[str]:
    value = result.metadata.get(key)
    values = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(f"{key}={item}" for item in values if item is not None))


def _unbroken(results: list[Result], baseline: Baseline | None) -> list[Result]:
    """Up to the first that is missing. A test need not work past the baseline's trials."""
    if len(results) == 1:
        return results
    known = baseline.trials if baseline else math.inf
    kept = [result for trial, result in enumerate(results) if result.trial == trial] or results[:1]
    return [
        r
        if r.trial < known or r.status == "ran" or r.only is None
        else structs.replace(r, status="skipped")
        for r in kept
    ]


def _value(score: MetricScore, shared: bool) -> float:
    if score.value is None:
        return SKIP if score.outcome == "skip" else ERROR
    return SHARED if shared else score.quality


def _cell(result: Result, first: Result, metric: str) -> float:
    scores = (score for score in result.scores if score.metric == metric)
    return next((_value(score, shares_draw(result, first)) for score in scores), ABSENT)


def note_replayed(tables: list[Table], report: Report) -> None:
    """A case that calls no model itself counts if the shared stages were all replayed."""

    def replayed(results: list[Result], reads_stage: bool) -> bool:
        usage = total(u for result in results for u in (result.usage, result.judge_usage))
        return usage.cached == usage.calls and not usage.unseen and bool(usage.calls or reads_stage)

    stages = [r for r in report.results if r.usage and report.tests[r.test].shared]
    whole = bool(stages) and replayed(stages, False)
    for table in tables:
        table.replayed = [
            row for row, results in enumerate(table.every) if replayed(results, whole)
        ]


def shares_draw(result: Result, first: Result) -> bool:
    calls = result.usage.calls if result.usage else 0
    first_calls = first.usage.calls if first.usage else 0
    return result.status == "ran" and reuses_answer(calls, first_calls, result.repeats_draw)


def _all_skipped(results: list[Result]) -> bool:
    return results[0].status == "skipped" and all(r.status == "skipped" for r in results)


def mean(cells: list[float]) -> float | None:
    """Errors count as 0, and skips do not count."""
    counted = [max(cell, 0.0) for cell in cells if cell >= ERROR]
    return average(counted) if counted else None


def average(values: Collection[float]) -> float:
    # The statistics module takes longer to import than a small run takes to decide.
    return math.fsum(values) / len(values)


def by_test_and_case(report: Report) -> dict[str, dict[str, list[Result]]]:
    """Each case's results, in the order of their trials."""
    tests: dict[str, dict[str, list[Result]]] = {test: defaultdict(list) for test in report.tests}
    for result in sorted(report.results, key=lambda result: result.trial):
        tests.setdefault(result.test, defaultdict(list))[result.case].append(result)
    return {test: dict(cases) for test, cases in sorted(tests.items())}


def case_change(
    table: Table, metric: str, row: int, before: float | None, after: float
) -> CaseChange:
    """It shows the worst trial of a case that fell, and the best of one that rose.

    `before` and `after` are on the scale of the table's cells.
    """
    sign = -1 if before is not None and after > before else 1
    _, _, result, score = min(
        (sign * score.quality, result.trial, result, score)
        for result in table.every[row]
        for score in result.scores
        if score.metric == metric and score.value is not None
    )
    old = table.pairs[row]
    return CaseChange(
        table.test,
        result.case,
        metric,
        None if before is None else oriented(before, score.higher_is_better),
        oriented(after, score.higher_is_better),
        excerpt(score.reason, 400),
        excerpt(result.input, 200),
        old.excerpt if old else "",
        excerpt(answer_of(result.output), 200),
        result.line,
        cause_of(score),
        score.higher_is_better,
    )


def new_failures(table: Table) -> list[CaseChange]:
    """The baseline's cases on which the test fails. It did not when the baseline was written."""
    failed = (r for r in reversed(table.unfinished) if r.status == "failed")
    return [
        CaseChange(
            table.test,
            case,
            metric="",
            before=1,
            after=0,
            reason=excerpt(result.error or "", 400),
            input=excerpt(result.input, 200),
            output_before=old.excerpt,
            output_after="" if result.output is None else excerpt(answer_of(result.output), 200),
            line=result.line,
        )
        for case, result in sorted({result.case: result for result in failed}.items())
        if (old := table.known.get(case)) and old.fingerprint == result.fingerprint
    ]

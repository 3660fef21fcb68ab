"""Runs, versions or models side by side. Each is held against the first, by the gate's rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from pytest_llmeval.config.policy import BUDGETS, Gate
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.alignment import SLACK
from pytest_llmeval.gate.alpha_spending import FEW_CASES, look_at, share_out
from pytest_llmeval.gate.paired import Paired, Rows, values_of
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.runs.records import Record, oriented
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import Comparison
from pytest_llmeval.runs.wording import count, label, points, some
from pytest_llmeval.summary.evals import whole_metrics
from pytest_llmeval.summary.run import RunSummary
from pytest_llmeval.summary.score_columns import ScoreColumns, Totals, totals_of

FORMAT = 1
MAX_VARIANTS = 12
Standing = Literal["", "worse", "better", "level", "unclear"]


@dataclass(frozen=True)
class Variant:
    """A run, a version or one model of a run."""

    name: str
    run: Report | RunSummary
    tests: dict[str, ScoreColumns]  # by the name under which tests are paired
    label: str = ""  # what it is, in a few words

    def has(self, test: str, metric: str) -> bool:
        return test in self.tests and metric in self.tests[test].cells

    def higher_is_better(self, test: str, metric: str) -> bool:
        return metric not in self.tests[test].lower_is_better

    def cells(self, test: str, metric: str, higher_is_better: bool) -> Trials:
        """On a scale where 1 is the best by this direction, which may not be the run's own."""
        columns = self.tests[test]
        cells = np.frombuffer(columns.cells[metric], np.float64).reshape(-1, columns.trials)
        same = higher_is_better == self.higher_is_better(test, metric)
        return cells if same else np.where(cells < 0, cells, 1 - cells)

    def by_model(self) -> "dict[str, Variant]":
        """A run of tests with `models=[...]`, as a variant for each model."""
        models: dict[str, Variant] = {}
        for test, columns in self.tests.items():
            if model := columns.model:
                own = models.setdefault(model, Variant(model, self.run, {}, "model"))
                if test.endswith(f"-{model}]"):  # after the test's own parameters
                    own.tests[test.removesuffix(f"-{model}]") + "]"] = columns
                else:
                    own.tests[test.removesuffix(f"[{model}]")] = columns
        return models


class Move(Record):
    case: str
    before: float
    after: float


class Cell(Record, omit_defaults=False):
    """One variant's score on one metric. From `paired` on, it is against the first variant."""

    test: str  # its id in that variant's run
    score: float | None
    scored: int
    cases: int
    trials: int
    paired: int = 0
    change: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    standing: Standing = ""
    why: str = ""
    broke: int = 0
    fixed: int = 0
    moves: list[Move] = []  # the largest losses, then the largest gains


class Row(Record):
    test: str
    metric: str
    cells: list[Cell | None]  # one for each variant
    higher_is_better: bool = True  # as the last variant has it


class VariantSummary(Record):
    name: str
    run: str
    label: str
    totals: Totals = msgspec.field(name="figures")  # over the metrics that every variant has


class RunComparison(Record, omit_defaults=False):
    format: int
    rows: list[Row]
    usage: dict[str, list[Totals | None]]  # by test
    notes: list[str]
    variants: list[VariantSummary] = msgspec.field(name="sides")


def compare(variants: list[Variant], gate: Gate, most: int | None = None) -> RunComparison:
    """At `most` so many broken cases are listed for each metric, and as many fixed ones."""
    if not 2 <= len(variants) <= MAX_VARIANTS:
        raise InputError(f"give from 2 to {MAX_VARIANTS} runs, versions or models to compare.")
    first, *others = variants
    names = dict.fromkeys((t, m) for v in variants for t in v.tests for m in v.tests[t].cells)
    pairs = sum(first.has(*name) and other.has(*name) for name in names for other in others)
    if not pairs:
        listed = some(other.name for other in others)
        raise InputError(
            f"shares no eval and metric with {listed}. Compare runs of one suite.",
            subject=first.name,
        )
    budgets = sum(
        gate.limits(test, name).max_rise is not None
        and (columns.usage.tokens != 0 or "latency" in name)
        for test, columns in first.tests.items()
        for name in BUDGETS
    )
    share = share_out(pairs, len(gate.slices), budgets)[0]
    rows = []
    for test, metric in sorted(names, key=lambda name: name[0]):
        rising = [v.higher_is_better(test, metric) for v in variants if v.has(test, metric)][-1]
        check = _MetricCheck(test, metric, rising, gate, share, most)
        cells = [check.cell(first, v) if v.has(test, metric) else None for v in variants]
        rows.append(Row(test, metric, cells, rising))
    tests = sorted({test for variant in variants for test in variant.tests})
    usage = {t: [v.tests[t].usage if t in v.tests else None for v in variants] for t in tests}
    notes = list(_notes(variants, rows))
    return RunComparison(FORMAT, rows, usage, notes, _summaries(variants, rows))


@dataclass(frozen=True)
class _MetricCheck:
    """Holds one variant against another as `llmeval gate` holds a report against its baseline."""

    test: str
    metric: str
    higher_is_better: bool
    gate: Gate
    share: float  # of the false alarms
    most: int | None

    def cell(self, first: Variant, variant: Variant) -> Cell:
        columns = variant.tests[self.test]
        # The run's own verdict also knows which of the baseline's scores a crash took away.
        own = whole_metrics(variant.run.gate.comparisons).get((columns.test, self.metric))
        against = first if variant is not first and first.has(self.test, self.metric) else None
        if own and not against:
            return Cell(columns.test, own.now, own.scored, own.cases, own.trials)
        paired, made = self._compare(against, variant)
        own = own or made
        cell = Cell(columns.test, own.now, own.scored, own.cases, own.trials, made.paired)
        if made.gain is None or made.tolerance is None:
            return cell
        cell.change, cell.interval = made.change, made.interval
        # The gate asks only whether a score got worse, so a gain is put to it the other way round.
        if rose := made.gain > made.tolerance + SLACK:
            _, made = self._compare(variant, first)
        cell.p_value, cell.why = made.p_value, f"{first.name if rose else variant.name} {made.why}"
        if made.standing == "pass":
            cell.standing = "level"
            cell.why = (
                cell.why
                if made.why
                else f"It is within the tolerance of {points(made.tolerance or 0)}."
            )
        elif made.standing == "blocked":
            cell.standing = "better" if rose else "worse"
        else:
            cell.standing = "unclear"
        moved = paired.moved()
        cell.broke, cell.fixed = map(len, moved)
        for rows in moved:
            sizes = np.abs(paired.after[rows] - paired.before[rows])
            largest = paired.means(rows[np.argsort(-sizes, kind="stable")][: self.most])
            cell.moves += [
                Move(columns.ids[row], *(oriented(mean, self.higher_is_better) for mean in means))
                for row, *means in largest
            ]
        return cell

    def _compare(self, old: Variant | None, new: Variant) -> tuple[Paired, Comparison]:
        test, metric, gate = self.test, self.metric, self.gate
        columns = new.tests[test]
        cells = new.cells(test, metric, self.higher_is_better)[:, : columns.fewer.get(metric)]
        earlier = np.full((len(cells), old.tests[test].trials if old else 1), np.nan)
        if old:
            theirs, ours = _shared_rows(old.tests[test], new.tests[test])
            earlier[ours] = values_of(old.cells(test, metric, self.higher_is_better)[theirs])
        look = look_at(
            cells.shape[1], gate, fixed=bool(new.run.trials), few=len(cells) <= FEW_CASES
        )
        if not look.alpha:  # it ran under a policy with other trials
            look = look_at(cells.shape[1], gate, fixed=True)
        look = replace(look.share(self.share), can_rerun=False, can_exceed=True)
        paired = Paired(
            test, metric, earlier, cells, self.higher_is_better, columns.further.get(metric, {})
        )
        return paired, paired.comparison(gate.limits(test, metric).tolerance, look, gate.evidence)


def _shared_rows(one: ScoreColumns, other: ScoreColumns) -> tuple[Rows | slice, Rows | slice]:
    """The rows of each that hold the same case, unedited."""
    if one.keys == other.keys:
        return slice(None), slice(None)
    keys = np.frombuffer(one.keys, np.int64), np.frombuffer(other.keys, np.int64)
    return np.intersect1d(*keys, True, return_indices=True)[1:]


def _scored_alike(one: ScoreColumns, other: ScoreColumns, metric: str) -> bool:
    was, now = (
        np.frombuffer(columns.marks[metric], np.uint32)[rows]
        for columns, rows in zip((one, other), _shared_rows(one, other), strict=True)
    )
    return not ((was != now) & (was > 0) & (now > 0)).any()  # 0 is a case with no score


def _summaries(variants: list[Variant], rows: list[Row]) -> list[VariantSummary]:
    shared = [row for row in rows if all(c and c.score is not None for c in row.cells)]
    tests = {row.test for row in shared}
    summaries = []
    for n, variant in enumerate(variants):
        used = [each for test, each in variant.tests.items() if test in tests or each.shared]
        cells = ((row.cells[n], row.higher_is_better) for row in shared)
        totals = totals_of(used, (oriented(c.score or 0, rising) for c, rising in cells if c))
        summaries.append(VariantSummary(variant.name, variant.run.run, variant.label, totals))
    return summaries


def _notes(variants: list[Variant], rows: list[Row]) -> Iterator[str]:
    first = variants[0]
    for variant in variants:
        if not variant.run.complete:
            yield f"{variant.name} is incomplete, so its figures cover part of it."
    if lacking := [label(row.test, row.metric) for row in rows if not all(row.cells)]:
        yield f"Not on every side, and so left out of the totals: {some(lacking)}."
    for n, other in enumerate(variants[1:], 1):
        paired: dict[str, int] = {}
        for row in rows:
            if row.cells[0] and (cell := row.cells[n]):
                was, now = first.tests[row.test], other.tests[row.test]
                if not _scored_alike(was, now, row.metric):
                    name = label(row.test, row.metric)
                    yield f"{name}: {other.name} has another metric or judge."
                if was.keys != now.keys:
                    paired[row.test] = max(paired.get(row.test, 0), cell.paired)
        for test, shared in paired.items():
            cases = len(other.tests[test].ids)
            yield (
                f"{short_name(test)}: {other.name} has other cases than {first.name}. Its changes "
                f"are over the {count(shared, 'case')} that they share, of its {cases:,}."
            )

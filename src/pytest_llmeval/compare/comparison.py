"""Runs, versions or models side by side. Each is held against the first, by the gate's rule."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.config.policy import Gate
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate import sequential
from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import ERROR, SKIP, SLACK
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.paired import moved
from pytest_llmeval.runs.records import Record
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.wording import chance, count, label, points, some
from pytest_llmeval.summary.score_columns import Figures, Sheet, overall

FORMAT = 1
MAX_SIDES = 12
Standing = Literal["", "worse", "better", "level", "unclear"]


@dataclass(frozen=True)
class Side:
    name: str
    run: str
    sheets: dict[str, Sheet]  # by the name under which tests are paired
    complete: bool = True
    label: str = ""  # what it is, in a few words


class Move(Record):
    case: str
    before: float
    after: float


class Cell(Record, omit_defaults=False):
    """One side's score on one metric. From `paired` on, it is against the first side."""

    test: str  # its id in that side's run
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
    moves: list[Move] = []  # the largest falls, then the largest rises


class Row(Record):
    test: str
    metric: str
    cells: list[Cell | None]  # one for each side


class Summary(Record):
    name: str
    run: str
    label: str
    figures: Figures  # over the tests and metrics that every side has


class Versus(Record, omit_defaults=False):
    format: int
    sides: list[Summary]
    rows: list[Row]
    usage: dict[str, list[Figures | None]]  # by test
    notes: list[str]


def side_of(name: str, run: str, sheets: list[Sheet], complete: bool, label: str = "") -> Side:
    return Side(name, run, {sheet.test: sheet for sheet in sheets}, complete, label)


def by_model(side: Side) -> dict[str, Side]:
    """A run of tests with `models=[...]`, as a side for each model."""
    models: dict[str, Side] = {}
    for test, sheet in side.sheets.items():
        if model := sheet.model:
            own = models.setdefault(model, Side(model, side.run, {}, side.complete, "model"))
            if test.endswith(f"-{model}]"):  # after the test's own parameters
                own.sheets[test.removesuffix(f"-{model}]") + "]"] = sheet
            else:
                own.sheets[test.removesuffix(f"[{model}]")] = sheet
    return models


def compare(sides: list[Side], gate: Gate, most: int | None = None) -> Versus:
    """At `most` so many broken cases are listed for each metric, and as many fixed ones."""
    if not 2 <= len(sides) <= MAX_SIDES:
        raise InputError(f"give from 2 to {MAX_SIDES} runs, versions or models to compare.")
    sheets = [named for side in sides for named in side.sheets.items()]
    names = dict.fromkeys((test, metric) for test, sheet in sheets for metric in sheet.cells)
    pairs = sum(_has(sides[0], *name) and _has(s, *name) for name in names for s in sides[1:])
    if not pairs:
        listed = some(side.name for side in sides[1:])
        raise InputError(
            f"{sides[0].name} shares no eval and metric with {listed}. Compare runs of one suite."
        )
    look = Look(gate.false_alarms / pairs, None, can_rerun=False)
    notes = [
        f"{s.name} is incomplete, so its figures cover part of it." for s in sides if not s.complete
    ]
    rows = []
    for test, metric in sorted(names, key=lambda name: name[0]):
        columns = [
            _Column(s.sheets[test], metric) if _has(s, test, metric) else None for s in sides
        ]
        cells = [column.cell() if column else None for column in columns]
        for side, column, cell in zip(sides[1:], columns[1:], cells[1:], strict=True):
            if columns[0] and column and cell:
                tolerance = gate.limits(test, metric).tolerance
                old, new = _pair(columns[0], column)
                if (columns[0].marks[old] != column.marks[new]).any():
                    notes.append(f"{label(test, metric)}: {side.name} has another metric or judge.")
                if len(old):
                    _assess(cell, columns[0].values[old], column.values[new], tolerance, look, gate)
                    _list_moves(cell, columns[0].values[old], column, new, most)
        rows.append(Row(test, metric, cells))
    tests = sorted({test for side in sides for test in side.sheets})
    usage = {t: [s.sheets[t].usage if t in s.sheets else None for s in sides] for t in tests}
    return Versus(FORMAT, _summaries(sides, rows), rows, usage, [*notes, *_gaps(sides, rows)])


def _has(side: Side, test: str, metric: str) -> bool:
    return test in side.sheets and metric in side.sheets[test].cells


class _Column:
    def __init__(self, sheet: Sheet, metric: str) -> None:
        self.sheet, self.metric = sheet, metric
        self.cells = np.frombuffer(sheet.cells[metric], np.float64).reshape(-1, sheet.trials)
        self.values = np.where(self.cells <= SKIP, np.nan, np.maximum(self.cells, 0))
        self.counted = np.asarray((self.cells > SKIP).any(1))
        self.keys = np.frombuffer(sheet.keys, np.int64)
        self.marks = np.frombuffer(sheet.marks[metric], np.uint32)

    def cell(self) -> Cell:
        scored = int((self.counted & ~(self.cells == ERROR).any(1)).sum())
        sheet = self.sheet
        return Cell(sheet.test, sheet.means[self.metric], scored, len(sheet.ids), sheet.trials)


def _pair(first: _Column, other: _Column) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of each that hold the same cases, where both have a value."""
    if first.sheet.keys == other.sheet.keys:
        old = new = np.arange(len(first.keys))
    else:
        _, old, new = np.intersect1d(first.keys, other.keys, True, return_indices=True)
        old, new = np.sort(old), np.sort(new)  # both are in the order of their ids
    both = first.counted[old] & other.counted[new]
    return old[both], new[both]


def _assess(
    cell: Cell, old: stats.Trials, new: stats.Trials, tolerance: float, look: Look, gate: Gate
) -> None:
    """The gate asks only whether a score fell, so a rise is put to it the other way round."""
    found = sequential.assess(old, new, tolerance, look, evidence=gate.evidence)
    cell.paired, cell.change = len(old), found.change
    cell.interval = stats.interval(stats.case_means(new) - stats.case_means(old))
    if found.change > tolerance + SLACK:
        found = sequential.assess(new, old, tolerance, look, evidence=gate.evidence)
    cell.p_value = found.p_value
    odds = f"chance alone does that in {chance(found.p_value)}" if found.p_value else ""
    # One trial cannot show that a side is free of noise, and here no more can be run.
    single = 1 in (old.shape[1], new.shape[1])
    if found.standing == "blocked" and not (single and (found.p_value or 0) > look.alpha):
        cell.standing = "better" if cell.change > 0 else "worse"
        cell.why = {
            "no noise": odds if single else "no score varies by trial",
            "interval": "the whole interval over cases is on one side of zero",
        }.get(found.ground, odds)
    elif found.standing == "pass":
        cell.standing, cell.why = "level", f"within the tolerance of {points(tolerance)}"
    else:
        cell.standing = "unclear"
        cell.why = odds or "noise could hide a change; more trials or cases would tell"


def _list_moves(
    cell: Cell, old: stats.Trials, column: _Column, rows: NDArray[np.intp], most: int | None
) -> None:
    new = column.values[rows]
    before, after = stats.case_means(old), stats.case_means(new)
    fell, rose = moved(old, new, column.cells[rows])
    cell.broke, cell.fixed = int(fell.sum()), int(rose.sum())
    for chosen in map(np.flatnonzero, (fell, rose)):
        largest = chosen[np.argsort(-np.abs(after - before)[chosen], kind="stable")][:most]
        cell.moves += [
            Move(column.sheet.ids[rows[n]], float(before[n]), float(after[n])) for n in largest
        ]


def _summaries(sides: list[Side], rows: list[Row]) -> list[Summary]:
    shared = [row for row in rows if all(c and c.score is not None for c in row.cells)]
    tests = {row.test for row in shared}
    return [
        Summary(
            side.name,
            side.run,
            side.label,
            overall(
                [sheet for test, sheet in side.sheets.items() if test in tests or sheet.shared],
                [cell.score for row in shared if (cell := row.cells[n])],
            ),
        )
        for n, side in enumerate(sides)
    ]


def _gaps(sides: list[Side], rows: list[Row]) -> list[str]:
    notes = []
    if lacking := [label(row.test, row.metric) for row in rows if not all(row.cells)]:
        notes.append(f"Not on every side, and so left out of the totals: {some(lacking)}.")
    for n, side in enumerate(sides[1:], 1):
        paired: dict[str, tuple[int, int]] = {}
        for row in rows:
            first, cell = row.cells[0], row.cells[n]
            if first and cell and sides[0].sheets[row.test].keys != side.sheets[row.test].keys:
                paired[row.test] = max(paired.get(row.test, (0, 0)), (cell.paired, cell.cases))
        notes += [
            f"{short_name(test)}: {side.name} has other cases than {sides[0].name}. Its changes "
            f"are over the {count(shared, 'case')} that they share, of its {cases:,}."
            for test, (shared, cases) in paired.items()
        ]
    return notes

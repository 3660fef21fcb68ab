"""One metric's scores on every side, made alike: in one direction, under the same labels, and
with the cases marked that all sides have."""

from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.compare.sides import Side
from pytest_llmeval.gate.alignment import ERROR, SKIP
from pytest_llmeval.gate.paired import Rows
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.summary.score_columns import ScoreColumns

Mask = NDArray[np.bool_]


@dataclass(eq=False)
class Scores:
    """One side's. The arrays have a row for each of `columns.ids`."""

    side: Side
    columns: ScoreColumns
    cells: Trials  # a Table's, where 1 is the best
    further: dict[int, list[float]]
    relabelled: list[int] = field(default_factory=list)  # rows that took another side's label
    counted: Mask = field(init=False)  # those that make its mean

    @property
    def has_score(self) -> Mask:
        return np.asarray((self.cells >= ERROR).any(1))

    @property
    def failed(self) -> Mask:
        return np.isin(np.arange(len(self.cells)), self.columns.failed)

    @property
    def errors(self) -> Mask:
        """The rows that lack a score through no fault of the application."""
        return np.asarray((self.cells == ERROR).any(1) & ~self.failed)


@dataclass(frozen=True)
class MetricScores:
    test: str
    metric: str
    higher_is_better: bool  # as the last side has it
    sides: list[Scores | None]
    in_totals: bool  # whether all sides have it, and on some of the same cases


def metric_scores(sides: list[Side], test: str, metric: str) -> MetricScores:
    having = [s.tests[test] for s in sides if test in s.tests and metric in s.tests[test].cells]
    rising = metric not in having[-1].lower_is_better
    each = [_scores(side, test, metric, rising) for side in sides]
    present = [scores for scores in each if scores]
    _share_labels(present, metric)
    common = common_rows([s.columns for s in present], [s.has_score for s in present])
    for scores, rows in zip(present, common, strict=True):
        scores.counted = rows if rows.any() else scores.has_score
    # Crashes alone are no measure, as of a rating that nobody has given yet.
    measured = any((s.cells[rows] >= 0).any() for s, rows in zip(present, common, strict=True))
    return MetricScores(test, metric, rising, each, all(each) and measured)


def _scores(side: Side, test: str, metric: str, higher_is_better: bool) -> Scores | None:
    if (columns := side.tests.get(test)) is None or not columns.ids:
        return None
    if metric not in columns.cells:  # where no case got so far, nothing names the metric
        none_ran = len({*columns.failed, *columns.errors}) == len(columns.ids)
        cells = np.full((len(columns.ids), columns.trials), ERROR)
        return Scores(side, columns, cells, {}) if none_ran else None
    turned = higher_is_better == (metric in columns.lower_is_better)

    def alike(cells: Trials) -> Trials:
        return np.where(cells < 0, cells, 1 - cells) if turned else cells.copy()

    cells = np.frombuffer(columns.cells[metric], np.float64).reshape(-1, columns.trials)
    further = {
        row: alike(np.array(more)).tolist() for row, more in columns.further.get(metric, {}).items()
    }
    return Scores(side, columns, alike(cells[:, : columns.fewer.get(metric)]), further)


def _share_labels(present: list[Scores], metric: str) -> None:
    """A label is about an output, whichever run came before it. The newest run's counts."""
    labels: dict[tuple[int, int], float] = {}
    for scores in sorted(present, key=lambda scores: scores.side.run.created):
        for row, trial in scores.columns.labelled.get(metric, ()):
            if trial < scores.cells.shape[1] and scores.cells[row, trial] >= 0:
                labels[_output(scores.columns, row, trial)] = scores.cells[row, trial]
    for scores in (scores for scores in present if labels and scores.columns.outputs):
        known = np.isin(keys_of(scores.columns), [case for case, _ in labels])
        known[scores.columns.failed] = False
        for row in np.flatnonzero(known).tolist():
            cells = scores.cells[row]
            now = [
                labels.get(_output(scores.columns, row, trial), cell) if cell >= SKIP else cell
                for trial, cell in enumerate(cells)
            ]
            if now != cells.tolist():
                scores.cells[row] = now
                scores.further.pop(row, None)  # they are the judge's
                scores.relabelled.append(row)


def _output(columns: ScoreColumns, row: int, trial: int) -> tuple[int, int]:
    outputs = np.frombuffer(columns.outputs, np.uint32)
    return int(keys_of(columns)[row]), int(outputs[row * columns.trials + trial])


def keys_of(columns: ScoreColumns) -> NDArray[np.int64]:
    return np.frombuffer(columns.keys, np.int64)


def common_rows(tests: list[ScoreColumns], among: list[Mask] | None = None) -> list[Mask]:
    """For each, the rows of the cases that all have, unedited."""
    among = among or [np.full(len(columns.ids), True) for columns in tests]
    if all(columns.keys == tests[0].keys for columns in tests):
        return [np.logical_and.reduce(among)] * len(tests)
    kept = [keys_of(columns)[rows] for columns, rows in zip(tests, among, strict=True)]
    common = reduce(partial(np.intersect1d, assume_unique=True), kept)
    return [np.isin(keys_of(columns), common, assume_unique=True) for columns in tests]


def paired_rows(one: ScoreColumns, other: ScoreColumns) -> tuple[Rows | slice, Rows | slice]:
    """The rows of each that hold the same case, in one order."""
    if one.keys == other.keys:
        return slice(None), slice(None)
    return _paired(one.keys, other.keys)


@lru_cache(maxsize=4)  # each metric asks again, and sorting a large run is most of a comparison
def _paired(one: bytes, other: bytes) -> tuple[Rows, Rows]:
    first, second = np.frombuffer(one, np.int64), np.frombuffer(other, np.int64)
    return np.intersect1d(first, second, True, return_indices=True)[1:]

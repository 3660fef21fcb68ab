"""One metric's scores against earlier ones, for the gate and for `llmeval compare`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.gate import sequential
from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import ERROR, SKIP, SLACK, Table
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.follow_up import SURPRISE, follow_up
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.verdict import Comparison
from pytest_llmeval.runs.wording import chance, count, percent, points, worsened

Rows = NDArray[np.intp]
CLEAR_MOVE = 0.5  # of a case's mean; less counts only if no trial overlaps the baseline's


def grid(rows: Sequence[Sequence[float | None] | None], width: int = 0) -> Trials:
    """Rows of values as an array, with NaN for what is missing."""
    width = width or max(len(row or ()) for row in rows)
    blank = [math.nan] * width
    flat = [
        value
        for row in rows
        for value in (row if row and len(row) == width else [*(row or ()), *blank][:width])
    ]
    try:
        values = np.fromiter(flat, float, len(flat))
    except TypeError:
        values = np.array(flat, float)
    return values.reshape(len(rows), width)


def values_of(cells: Trials) -> Trials:
    """A column's cells as scores: an error is 0, and what does not count is NaN."""
    return np.where(cells <= SKIP, np.nan, np.maximum(cells, 0))


class Paired:
    """`old` has the earlier values of each row of `cells`, or NaN where there are none.

    In both, 1 is the best. A comparison has the metric's own values.
    """

    def __init__(
        self,
        test: str,
        metric: str,
        old: Trials,
        cells: Trials,
        higher_is_better: bool,
        further: dict[int, list[float]],
    ) -> None:
        """`further` has the cells of the trials that only some rows had."""
        self.suspects: dict[str | None, dict[int, int]] = {}  # by slice, the trials that rows need
        self.higher_is_better = higher_is_better
        self.test, self.metric, self.old, self.new = test, metric, old, values_of(cells)
        self.before, self.after = stats.case_means(old), stats.case_means(self.new)
        self.errors = (cells == ERROR).any(1)
        self.ran, self.runs = np.full(len(cells), cells.shape[1]), self.new
        if further:
            later = np.full((len(cells), max(map(len, further.values()))), np.nan)
            later[list(further)] = values_of(grid(list(further.values())))
            self.ran[list(further)] += list(map(len, further.values()))
            self.runs = np.hstack([self.new, later])

    @classmethod
    def of(cls, table: Table, metric: str) -> "Paired":
        assert table.baseline is not None
        column = table.columns[metric]
        cells = np.fromiter(column.cells, float).reshape(-1, table.trials)[:, : column.trials]
        pairs = table.pairs_for(metric)
        scores = [case.draws(table.qualities(case, metric)) if case else None for case in pairs]
        old = grid(scores, table.baseline.trials)
        made = cls(table.test, metric, old, cells, column.higher_is_better, column.further)
        made._hold_still([row for row in table.replayed if pairs[row]])
        return made

    @property
    def is_steady(self) -> bool:
        return not stats.varies(self.old[~np.isnan(self.before)])

    def _hold_still(self, rows: list[int]) -> None:
        """Replayed cases that score as they did in those trials of the baseline add no noise.

        If any does not, the recordings may be of another run, and picking the equal ones would
        bias the test.
        """
        trials = self.new.shape[1]
        if (
            rows
            and trials <= self.old.shape[1]
            and np.allclose(self.new[rows], self.old[rows, :trials], equal_nan=True)
        ):
            self.old[rows] = self.new[rows] = self.runs[rows] = self.before[rows, None]

    def comparison(
        self,
        tolerance: float,
        look: Look,
        evidence: str,
        group: tuple[str, list[int]] | None = None,
    ) -> Comparison:
        """Over all rows, or over a slice's name and rows."""
        name, rows = group or (None, slice(None))
        before, after = self.before[rows], self.after[rows]
        counted = ~np.isnan(after)
        both = counted & ~np.isnan(before)
        rising = self.higher_is_better
        now = oriented(float(after[counted].mean()), rising) if counted.any() else None
        scored = int((counted & ~self.errors[rows]).sum())
        made = Comparison(
            self.test, self.metric, "new", now, scored, len(after), self.new.shape[1], name
        )
        made.higher_is_better = rising
        if both.any():
            old, new = self.old[rows][both], self.new[rows][both]
            runs, ran, whole = self.runs[rows][both], self.ran[rows][both], new.shape[1]
            look = replace(look, can_rerun=True) if runs.shape[1] > whole else look
            found = sequential.assess(
                old, new, tolerance, look, evidence=evidence, rule_out=not name
            )
            found = follow_up(found, old, runs, ran, whole, tolerance, look, bool(name))
            places = np.arange(len(self.old))[rows][both][list(found.suspects)]
            self.suspects[name] = dict.fromkeys(places.tolist(), found.trials)
            made.standing, made.change, made.interval = found.standing, found.change, found.interval
            if not rising:  # subtracted from 0, so that no change is not -0.0
                made.change = 0 - found.change
                made.interval = found.interval and (0 - found.interval[1], 0 - found.interval[0])
            made.baseline = oriented(float(before[both].mean()), rising)
            made.p_value = found.p_value
            made.paired, made.tolerance = len(old), tolerance
            made.why = explain(made, found, old, look)
        return made

    def moved(self) -> tuple[Rows, Rows]:
        """The rows that clearly fell, and those that clearly rose."""
        moves = np.where(self.errors, 0, stats.case_means(self.runs) - self.before)
        below = np.fmax.reduce(self.runs, 1) < np.fmin.reduce(self.old, 1) - SLACK
        above = np.fmin.reduce(self.runs, 1) > np.fmax.reduce(self.old, 1) + SLACK
        # A case that was run again for a miss is no fair sample of itself, unless it stayed down.
        picked = self.ran > self.new.shape[1]
        fell = (moves < 0) & below | (moves <= np.where(picked, -SURPRISE, -CLEAR_MOVE))
        if not (fell.any() or picked.any()) and np.nansum(moves) < -SLACK:
            fell = moves < -SLACK  # a drop is never shown without its cases
        rose = ((moves > 0) & above | (moves >= CLEAR_MOVE)) & (self.after > self.before)
        return np.flatnonzero(fell), np.flatnonzero(rose)

    def means(self, rows: Rows) -> Iterator[tuple[int, float, float]]:
        """Each of these rows, with its mean before and after."""
        return zip(
            rows.tolist(),
            self.before[rows].tolist(),
            stats.case_means(self.runs[rows]).tolist(),
            strict=True,
        )


def explain(made: Comparison, found: sequential.Finding, old: Trials, look: Look) -> str:
    assert made.baseline is not None and made.tolerance is not None
    drop, after = -found.change, made.baseline + (made.change or 0)
    verb, noun = worsened(made.higher_is_better)
    fell = f"{verb} {points(drop)}, from {percent(made.baseline)} to {percent(after)}"
    fell += f" (tolerance: {points(made.tolerance)})."
    trials = count(made.trials, "trial")
    match found.ground:
        case "within":
            return ""
        case "cleared":
            return f"{fell} That is within the noise of one trial."
        case "one case":
            return "has one case that stayed fallen when it ran again, which could be chance."
        case "suspects":
            return f"has {count(len(found.suspects), 'case')} that may have moved by chance."
        case "outright":
            said = (
                fell
                if drop > made.tolerance + SLACK
                else f"is past its tolerance of {points(made.tolerance)}."
            )
            return (
                f"{said} {found.outright:,} of {count(made.paired, 'case')} broke outright, in "
                f"all of {found.trials} trials. "
                f"Chance alone does that in {chance(found.p_value or 0)}."
            )
        case "no noise":
            if old.shape[1] == 1:
                return (
                    f"{fell} A baseline of one trial shows no noise, so the {noun} counts as real."
                )
            return f"{fell} No score varies between trials, so this is not noise."
        case "beyond noise":
            return f"{fell} Chance alone does that in {chance(found.p_value or 0)}."
        case "interval":
            side = "below" if made.higher_is_better else "above"
            return f"{fell} The whole interval over cases is {side} zero."
        case "unresolved":
            hidden = points(sequential.RULED_OUT * made.tolerance)
            seen = f"is within its tolerance, but after {trials} noise could hide a {noun} of "
            seen += f"{hidden}."
        case _:
            odds = f", as in {chance(found.p_value)}" if found.p_value else ""
            seen = f"{fell} After {trials} that could be chance{odds}."
    if found.standing == "open" or not look.alpha:
        return seen
    if found.ground == "maybe noise" and found.p_value is None:
        return f"{seen} The interval over cases includes zero; more cases would narrow it."
    least = sequential.detectable(old, made.trials, made.tolerance, look.alpha)
    seen += f" These {count(made.paired, 'case')} can detect a {noun} of about {points(least)}."
    factor = sequential.to_settle(old, made.trials, drop, made.tolerance, look.alpha)
    if math.isinf(factor):
        return f"{seen} Only a tolerance above 0 can settle it."
    cases, more = (math.ceil(factor * n) for n in (made.paired, max(made.trials, old.shape[1])))
    return f"{seen} About {cases:,} cases, or {more:,} trials, would settle it."

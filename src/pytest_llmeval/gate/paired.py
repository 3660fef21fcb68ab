"""A test's metrics against its baseline: the numbers, and the sentence that explains each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.gate import sequential
from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import ERROR, SKIP, SLACK, Table, case_change
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.runs.verdict import CaseChange, Comparison
from pytest_llmeval.runs.wording import chance, count, percent, points

Mask = NDArray[np.bool_]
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


@dataclass(frozen=True)
class Paired:
    """One metric's values now and in the baseline, a row for each row of the table."""

    table: Table
    metric: str
    old: Trials
    new: Trials
    cells: Trials

    @classmethod
    def of(cls, table: Table, metric: str) -> "Paired":
        assert table.baseline is not None
        cells = np.fromiter(table.columns[metric].cells, float).reshape(-1, table.trials)
        scores = [case.draws(case.scores.get(metric, [])) if case else None for case in table.pairs]
        new = np.where(cells <= SKIP, np.nan, np.maximum(cells, 0))
        return cls(table, metric, grid(scores, table.baseline.trials), new, cells)

    def comparison(
        self,
        tolerance: float,
        look: Look,
        evidence: str,
        group: tuple[str, list[int]] | None = None,
    ) -> Comparison:
        name, rows = group or (None, slice(None))
        arrays = self.old[rows], self.new[rows], self.cells[rows]
        return comparison(self.table.test, self.metric, *arrays, tolerance, look, evidence, name)

    def changes(self) -> tuple[list[CaseChange], list[CaseChange]]:
        """The cases that broke, and those that were fixed."""
        before, after = stats.case_means(self.old), stats.case_means(self.new)

        def listed(chosen: Mask) -> list[CaseChange]:
            rows = np.flatnonzero(chosen)
            triples = zip(rows.tolist(), before[rows].tolist(), after[rows].tolist(), strict=True)
            return [case_change(self.table, self.metric, *triple) for triple in triples]

        fell, rose = moved(self.old, self.new, self.cells)
        return listed(fell), listed(rose)


def comparison(
    test: str,
    metric: str,
    old: Trials,
    new: Trials,
    cells: Trials,
    tolerance: float,
    look: Look,
    evidence: str,
    slice: str | None = None,
) -> Comparison:
    """`cells` is `new` as a table's column holds it, with its errors marked."""
    counted = ~np.isnan(new).all(1)
    both = counted & ~np.isnan(old).all(1)
    made = Comparison(
        test,
        metric,
        "new",
        now=float(stats.case_means(new[counted]).mean()) if counted.any() else None,
        scored=int((counted & ~(cells == ERROR).any(1)).sum()),
        cases=len(cells),
        trials=new.shape[1],
        slice=slice,
        paired=int(both.sum()),
    )
    if made.paired:
        old, new = old[both], new[both]
        found = sequential.assess(old, new, tolerance, look, evidence=evidence, rule_out=not slice)
        made.standing, made.change, made.interval = found.standing, found.change, found.interval
        made.baseline, made.p_value = float(stats.case_means(old).mean()), found.p_value
        made.tolerance = tolerance
        made.why = explain(made, found, old, look)
    return made


def moved(old: Trials, new: Trials, cells: Trials) -> tuple[Mask, Mask]:
    """The rows that clearly fell, and those that clearly rose."""
    moves = np.where((cells == ERROR).any(1), 0, stats.case_means(new) - stats.case_means(old))
    below = np.fmax.reduce(new, 1) < np.fmin.reduce(old, 1) - SLACK
    above = np.fmin.reduce(new, 1) > np.fmax.reduce(old, 1) + SLACK
    fell = (moves < 0) & below | (moves <= -CLEAR_MOVE)
    if not fell.any() and np.nansum(moves) < -SLACK:
        fell = moves < -SLACK  # a drop is never shown without its cases
    return fell, (moves > 0) & above | (moves >= CLEAR_MOVE)


def explain(made: Comparison, found: sequential.Finding, old: Trials, look: Look) -> str:
    assert made.baseline is not None and made.tolerance is not None
    drop, after = -found.change, made.baseline + found.change
    fell = f"fell {points(drop)}, from {percent(made.baseline)} to {percent(after)}"
    fell += f" (tolerance: {points(made.tolerance)})."
    trials = count(made.trials, "trial")
    match found.ground:
        case "within":
            return ""
        case "no noise":
            if old.shape[1] == 1:
                return f"{fell} A baseline of one trial shows no noise, so the drop counts as real."
            return f"{fell} No score varies between trials, so this is not noise."
        case "beyond noise":
            return f"{fell} Chance alone does that in {chance(found.p_value or 0)}."
        case "interval":
            return f"{fell} The whole interval over cases is below zero."
        case "unresolved":
            hidden = points(sequential.RULED_OUT * made.tolerance)
            seen = (
                f"is within its tolerance, but after {trials} noise could hide a drop of {hidden}."
            )
        case _:
            odds = f", as in {chance(found.p_value)}" if found.p_value else ""
            seen = f"{fell} After {trials} that could be chance{odds}."
    if found.standing == "open" or not look.alpha:
        return seen
    if found.ground == "maybe noise" and found.p_value is None:
        return f"{seen} The interval over cases includes zero; more cases would narrow it."
    least = sequential.detectable(old, made.trials, made.tolerance, look.alpha)
    seen += f" These {count(made.paired, 'case')} can detect a drop of about {points(least)}."
    factor = sequential.to_settle(old, made.trials, drop, made.tolerance, look.alpha)
    if math.isinf(factor):
        return f"{seen} Only a tolerance above 0 can settle it."
    cases, more = (math.ceil(factor * n) for n in (made.paired, max(made.trials, old.shape[1])))
    return f"{seen} About {cases:,} cases, or {more:,} trials, would settle it."

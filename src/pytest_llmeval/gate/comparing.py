"""A test's metrics against its baseline: the numbers, and the sentence that explains each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_llmeval.gate import rule
from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.changes import case_change
from pytest_llmeval.gate.looks import Look
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.gate.table import ERROR, SKIP, Table
from pytest_llmeval.gate.wording import chance, count, percent, points
from pytest_llmeval.runs.verdict import CaseChange, Comparison

CLEAR_MOVE = 0.5  # of a case's mean; less counts only if no trial overlaps the baseline's


def grid(rows: Sequence[Sequence[float | None] | None], width: int) -> Trials:
    """Rows of values as an array, with NaN for what is missing."""
    blank = [math.nan] * width
    flat = [value for row in rows for value in (row if row and len(row) == width else blank)]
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
        scores = [case and case.scores.get(metric) for case in table.pairs]
        new = np.where(cells <= SKIP, np.nan, np.maximum(cells, 0))
        return cls(table, metric, grid(scores, table.baseline.trials), new, cells)  # type: ignore[arg-type]

    def comparison(
        self,
        tolerance: float,
        look: Look,
        evidence: str,
        group: tuple[str, list[int]] | None = None,
    ) -> Comparison:
        rows = group[1] if group else slice(None)
        old, new, cells = self.old[rows], self.new[rows], self.cells[rows]
        counted = ~np.isnan(new).all(1)
        both = counted & ~np.isnan(old).all(1)
        made = Comparison(
            self.table.test,
            self.metric,
            "new",
            now=float(stats.case_means(new[counted]).mean()) if counted.any() else None,
            scored=int((counted & ~(cells == ERROR).any(1)).sum()),
            cases=len(cells),
            trials=self.table.trials,
            slice=group[0] if group else None,
            paired=int(both.sum()),
        )
        if made.paired:
            old, new = old[both], new[both]
            found = rule.assess(old, new, tolerance, look, evidence=evidence, rule_out=not group)
            made.standing, made.change, made.interval = found.standing, found.change, found.interval
            made.baseline, made.p_value = float(stats.case_means(old).mean()), found.p_value
            made.tolerance = tolerance
            made.why = _why(made, found, old, look)
        return made

    def changes(self) -> tuple[list[CaseChange], list[CaseChange]]:
        """The cases that broke, and those that were fixed."""
        before, after = stats.case_means(self.old), stats.case_means(self.new)
        moves = np.where((self.cells == ERROR).any(1), 0, after - before)
        below = np.fmax.reduce(self.new, 1) < np.fmin.reduce(self.old, 1) - rule.SLACK
        above = np.fmin.reduce(self.new, 1) > np.fmax.reduce(self.old, 1) + rule.SLACK
        fell, rose = (moves < 0) & below | (moves <= -CLEAR_MOVE), (moves > 0) & above
        if not fell.any() and np.nansum(moves) < -rule.SLACK:
            fell = moves < -rule.SLACK  # a drop is never shown without its cases

        def listed(chosen: "np.typing.NDArray[np.bool_]") -> list[CaseChange]:
            rows = np.flatnonzero(chosen)
            triples = zip(rows.tolist(), before[rows].tolist(), after[rows].tolist(), strict=True)
            return [case_change(self.table, self.metric, *triple) for triple in triples]

        return listed(fell), listed(rose | (moves >= CLEAR_MOVE))


def _why(made: Comparison, found: rule.Finding, old: Trials, look: Look) -> str:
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
            hidden = points(rule.RULED_OUT * made.tolerance)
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
    least = rule.detectable(old, made.trials, made.tolerance, look.alpha)
    seen += f" These {count(made.paired, 'case')} can detect a drop of about {points(least)}."
    factor = rule.to_settle(old, made.trials, drop, made.tolerance, look.alpha)
    if math.isinf(factor):
        return f"{seen} Only a tolerance above 0 can settle it."
    cases, more = (math.ceil(factor * n) for n in (made.paired, max(made.trials, old.shape[1])))
    return f"{seen} About {cases:,} cases, or {more:,} trials, would settle it."

"""One side against another on one metric, as `llmeval gate` holds a report against its baseline."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pytest_llmeval.compare.records import Cell, Move, Standing
from pytest_llmeval.compare.scores import MetricScores, Scores, paired_rows
from pytest_llmeval.config.policy import Gate
from pytest_llmeval.gate.alignment import ERROR, SLACK
from pytest_llmeval.gate.alpha_spending import FEW_CASES, look_at
from pytest_llmeval.gate.paired import Paired, values_of
from pytest_llmeval.gate.statistics import case_means
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.verdict import Comparison
from pytest_llmeval.runs.wording import points
from pytest_llmeval.summary.evals import whole_metrics


@dataclass(frozen=True)
class Pair:
    paired: Paired
    made: Comparison
    standing: Standing = ""  # of the second side
    p_value: float | None = None
    why: str = ""


class Pairs:
    """The sides of one metric, two at a time."""

    def __init__(self, scores: MetricScores, gate: Gate) -> None:
        self.scores, self._gate = scores, gate
        self.between = cache(self._between)

    def cell(self, number: int, share: float, most: int | None) -> Cell | None:
        """At `most` so many broken cases are listed, and as many fixed ones."""
        first, own = self.scores.sides[0], self.scores.sides[number]
        if own is None:
            return None
        cell = self._level(own)
        if first is None or first is own:
            return cell
        pair = self.between(first, own, share, False)
        paired, made = pair.paired, pair.made
        cell.paired, cell.change, cell.interval = made.paired, made.change, made.interval
        if not pair.standing:
            return cell
        cell.standing, cell.p_value, cell.why = pair.standing, pair.p_value, pair.why
        fell, rose = paired.moved()
        # As on a run's page, a case whose test now fails broke, even from the worst score.
        theirs, ours = paired_rows(first.columns, own.columns)
        fails, failed = own.failed, np.full(len(own.cells), True)
        failed[ours] = first.failed[theirs]
        gains = paired.after - paired.before
        broke = fails & ((gains < 0) | ~failed & (gains == 0))
        moved = np.union1d(fell, np.flatnonzero(broke)), rose
        cell.broke, cell.fixed = map(len, moved)
        for rows in moved:
            sizes = np.abs(paired.after[rows] - paired.before[rows])
            largest = paired.means(rows[np.argsort(-sizes, kind="stable")][:most])
            cell.moves += [
                Move(
                    own.columns.ids[row],
                    oriented(before, made.higher_is_better),
                    oriented(after, made.higher_is_better),
                    bool(broke[row]),
                )
                for row, before, after in largest
            ]
        return cell

    def _level(self, own: Scores) -> Cell:
        test, (cases, trials) = own.columns.test, own.cells.shape
        # The run's own verdict also knows which of the baseline's scores a crash took away.
        said = whole_metrics(own.side.run.gate.comparisons).get((test, self.scores.metric))
        if said and not own.relabelled and np.array_equal(own.counted, own.has_score):
            return Cell(test, said.now, said.scored, said.cases, said.trials)
        cells = own.cells[own.counted]
        if not len(cells):
            return Cell(test, None, 0, cases, trials)
        mean = oriented(float(case_means(values_of(cells)).mean()), self.scores.higher_is_better)
        return Cell(test, mean, int((cells != ERROR).all(1).sum()), cases, trials)

    def _between(self, old: Scores, new: Scores, share: float, without_errors: bool) -> Pair:
        """`share` is the part of the false alarms that it may spend."""
        paired, made = self._compare(old, new, share, without_errors)
        if made.gain is None or made.tolerance is None:
            return Pair(paired, made)
        # The gate asks only whether a score got worse, so a gain is put to it the other way round.
        rose = made.gain > made.tolerance + SLACK
        said = self._compare(new, old, share, without_errors)[1] if rose else made
        standings: dict[str, Standing] = {"pass": "level", "blocked": "better" if rose else "worse"}
        why = said.why and f"{(old if rose else new).side.name} {said.why}"
        why = why or f"It is within the tolerance of {points(made.tolerance)}."
        return Pair(paired, made, standings.get(said.standing, "undecided"), said.p_value, why)

    def _compare(
        self, old: Scores, new: Scores, share: float, without_errors: bool
    ) -> tuple[Paired, Comparison]:
        test, metric, gate = self.scores.test, self.scores.metric, self._gate
        before, (cases, trials) = values_of(old.cells), new.cells.shape
        earlier = np.full((cases, before.shape[1]), np.nan)
        theirs, ours = paired_rows(old.columns, new.columns)
        if without_errors:
            before[old.errors] = np.nan
        earlier[ours] = before[theirs]
        if without_errors:
            earlier[new.errors] = np.nan
        look = look_at(trials, gate, fixed=bool(new.side.run.trials), few=cases <= FEW_CASES)
        if not look.alpha:  # it ran under a policy with other trials
            look = look_at(trials, gate, fixed=True)
        look = replace(look.share(share), can_rerun=False, can_exceed=True)
        paired = Paired(test, metric, earlier, new.cells, self.scores.higher_is_better, new.further)
        return paired, paired.comparison(gate.limits(test, metric).tolerance, look, gate.evidence)

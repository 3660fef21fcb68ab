"""A metric that no longer scores a case. Where the output decides that, skips vary as scores do."""

from typing import NamedTuple

from pytest_llmeval.gate.alignment import ERROR, SKIP, Table

TRIALS = 3  # in which a case must be skipped, where the baseline has no skip at all


class Lost(NamedTuple):
    rows: list[int]
    certain: bool  # if not, another trial could still score them


def lost_scores(table: Table, false_alarms: float, most: int) -> dict[str, Lost]:
    """By metric. `most` is the number of trials that a case can get."""
    metrics = table.baseline.metrics if table.baseline else ()
    return {m: lost for m in metrics if (lost := _lost(table, m, false_alarms, most))}


def _lost(table: Table, metric: str, false_alarms: float, most: int) -> Lost | None:
    """The cases that the baseline scored and no trial of this run has, unless that is chance."""
    column = table.columns.get(metric)
    if column and min(column.cells) >= ERROR:
        return None
    awaiting = table.awaiting.get(metric, ())
    before = {
        row: [value is not None for value in pair.scores.get(metric, ())]
        for row, pair in enumerate(table.pairs)
        if pair and row not in awaiting and metric in pair.scores
    }
    now = (
        {row: [cell >= ERROR for cell in table.cells(metric, row)] for row in before}
        if column
        else {}
    )
    if not (lost := [row for row in before if any(before[row]) and not any(now.get(row, ()))]):
        return None
    if column is None:
        return Lost(lost, True)
    from pytest_llmeval.gate import statistics as stats
    from pytest_llmeval.gate.paired import grid

    old, new = grid(list(before.values())), grid(list(now.values()))
    if stats.p_value(old, new) <= false_alarms / 10:
        return Lost(lost, True)
    if stats.varies(old):
        return None
    # A baseline with no skip does not rule out a rare one, so the case is run again.
    further = {row: column.further.get(row, []) for row in lost}
    lost = [row for row in lost if max(further[row], default=SKIP) < ERROR]
    repeated = any(column.trials + len(further[row]) >= min(TRIALS, most) for row in lost)
    return Lost(lost, repeated) if lost else None

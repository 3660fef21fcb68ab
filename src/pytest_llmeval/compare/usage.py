"""What each side used: over the cases that all have, and priced by one table at one instant."""

import math

import numpy as np
from msgspec.structs import replace

from pytest_llmeval.compare.scores import Mask, common_rows
from pytest_llmeval.compare.sides import Side
from pytest_llmeval.gate.budgets import figure
from pytest_llmeval.gate.repricing import dollars_for
from pytest_llmeval.models.prices import SHORT, PriceTable
from pytest_llmeval.summary.score_columns import UNCOUNTED, USED, ScoreColumns, Totals


def usage_by_side(sides: list[Side], test: str, prices: PriceTable) -> list[Totals | None]:
    having = {n: side.tests[test] for n, side in enumerate(sides) if test in side.tests}
    found: list[Totals | None] = [None] * len(sides)
    for (n, columns), rows in zip(having.items(), common_rows([*having.values()]), strict=True):
        # A stage's cases are its arguments, which differ wherever an earlier stage's output does.
        whole = columns.shared or not rows.any()
        found[n] = _usage(columns, rows | whole, prices)
    return found


def with_usage(columns: ScoreColumns, usage: Totals, part: float) -> ScoreColumns:
    """`part` of the side's cases are compared, and that part of a stage's usage is theirs."""
    if columns.shared:
        known = {name: value for name in USED if (value := getattr(usage, name))}
        usage = replace(usage, **{name: value * part for name, value in known.items()})
    return replace(columns, usage=usage)


def _usage(columns: ScoreColumns, rows: Mask, prices: PriceTable) -> Totals:
    if not columns.used:  # llmeval 0.1.0 stored only the means
        return columns.usage

    def values(name: str) -> np.ndarray:
        cells = np.frombuffer(columns.used[name], np.float64).reshape(-1, columns.trials)[rows]
        return np.asarray(cells[cells != UNCOUNTED])

    usage = replace(columns.usage, cases=int(rows.sum()))
    for name in () if rows.all() else ("tokens", "latency"):
        known = [None if math.isnan(value) else value for value in values(name).tolist()]
        setattr(usage, name, figure(name, [known]))
    costs = values("cost")
    total = costs.sum() + _billed(columns, rows, prices)
    usage.cost = None if math.isnan(total) or not len(costs) else float(total / len(costs))
    return usage


def _billed(columns: ScoreColumns, rows: Mask, prices: PriceTable) -> float:
    """In dollars, or NaN where a price is unknown."""
    amounts = []
    for key, packed in columns.billed.items():
        bills = np.frombuffer(packed, np.int64).reshape(-1, 4)
        bills = bills[rows[bills[:, 0]], 1:]
        # Short calls have one rate, so they are priced together.
        short = bills[:, 1] <= SHORT * bills[:, 0]
        together = [bills[short].sum(0).tolist()] * bool(short.any())
        amounts += [dollars_for(prices, key, *bill) for bill in together + bills[~short].tolist()]
    return math.fsum(math.nan if amount is None else amount for amount in amounts)

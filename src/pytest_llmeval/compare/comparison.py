"""Puts sides side by side. Each is held against the first, by the gate's rule."""

import math
from collections.abc import Mapping
from itertools import groupby

from pytest_llmeval.compare.best import best_of
from pytest_llmeval.compare.grid import grid_of
from pytest_llmeval.compare.notes import notes_on
from pytest_llmeval.compare.pairs import Pairs
from pytest_llmeval.compare.records import FORMAT, Row, RunComparison, SideSummary
from pytest_llmeval.compare.scores import metric_scores
from pytest_llmeval.compare.sides import MAX_SIDES, Side
from pytest_llmeval.compare.usage import usage_by_side, with_usage
from pytest_llmeval.config.policy import BUDGETS, Gate, Policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.alpha_spending import share_out
from pytest_llmeval.models.prices import PriceTable
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.report import in_utc
from pytest_llmeval.runs.wording import some
from pytest_llmeval.summary.score_columns import Totals, totals_of


def compare(sides: list[Side], policy: Policy, most: int | None = None) -> RunComparison:
    """At `most` so many broken cases are listed for each metric, and as many fixed ones."""
    if not 2 <= len(sides) <= MAX_SIDES:
        raise InputError(
            f"give from 2 to {MAX_SIDES} runs, versions, variants or models to compare."
        )
    first, gate = sides[0], policy.gate
    names = dict.fromkeys((t, m) for side in sides for t in side.tests for m in side.tests[t].cells)
    metrics = [metric_scores(sides, *name) for name in sorted(names, key=lambda name: name[0])]
    held = sum(bool(m.sides[0] and other) for m in metrics for other in m.sides[1:])
    if not held:
        listed = some(other.name for other in sides[1:])
        remedy = (
            "Name only variants, only models, or only `variant@model`, of one eval."
            if any(side.is_column for side in sides)
            else "Compare runs of one suite."
        )
        raise InputError(f"shares no eval and metric with {listed}. {remedy}", subject=first.name)
    pairs, share = [Pairs(scores, gate) for scores in metrics], _share(held, first, gate)
    rows = [
        Row(
            m.test,
            m.metric,
            [p.cell(n, share, most) for n in range(len(sides))],
            m.higher_is_better,
        )
        for m, p in zip(metrics, pairs, strict=True)
    ]

    prices = PriceTable(policy.prices, max(in_utc(side.run.created) for side in sides))
    tests = sorted({test for side in sides for test in side.tests})
    usage = {test: usage_by_side(sides, test, prices) for test in tests}
    counted = [row for row, scores in zip(rows, metrics, strict=True) if scores.in_totals]
    summaries = [_summary(side, n, counted, usage) for n, side in enumerate(sides)]

    best = None
    if contested := [each for each in pairs if each.scores.in_totals]:
        share = _share(len(contested) * math.comb(len(sides), 2), first, gate)
        best = best_of(summaries, contested, share, gate.false_alarms)
    by_test = groupby(metrics if all(s.is_column for s in sides) else [], lambda m: m.test)
    grids = [grid_of(sides, list(own)) for _, own in by_test]
    notes = list(notes_on(sides, metrics))
    return RunComparison(FORMAT, rows, usage, notes, summaries, best, grids)


def _share(comparisons: int, first: Side, gate: Gate) -> float:
    """Of the false alarms, for each of so many. Slices and budgets keep theirs, as in the gate."""
    budgets = sum(
        gate.limits(test, name).max_rise is not None
        and (columns.usage.tokens != 0 or "latency" in name)
        for test, columns in first.tests.items()
        for name in BUDGETS
    )
    return share_out(comparisons, len(gate.slices), budgets)[0]


def _summary(
    side: Side, number: int, rows: list[Row], usage: Mapping[str, list[Totals | None]]
) -> SideSummary:
    evals = {row.test for row in rows}
    own = {test: totals for test in side.tests if (totals := usage[test][number])}
    compared, ran = (
        sum(own[test].cases for test in evals),
        sum(side.tests[test].usage.cases for test in evals),
    )
    used = [
        with_usage(columns, own[test], compared / (ran or 1))
        for test, columns in side.tests.items()
        if test in evals or columns.shared
    ]
    cells = ((row.cells[number], row.higher_is_better) for row in rows)
    totals = totals_of(used, (oriented(c.score or 0, rising) for c, rising in cells if c))
    return SideSummary(side.name, side.run.run, side.label, totals)

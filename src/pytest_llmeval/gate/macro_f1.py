"""Figures of a whole dataset, for metrics that predict a label: macro F1 and the confusion."""

from collections import Counter
from collections.abc import Iterable

from pytest_llmeval.config.policy import MACRO_F1
from pytest_llmeval.gate.alignment import Table, average, shares_draw
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.runs.records import NO_LABEL, labels_of
from pytest_llmeval.runs.verdict import Comparison

Pair = tuple[str, str]  # expected, predicted
Rows = list[list[Pair]]  # a pair for each trial of each case


def macro_f1(pairs: Iterable[Pair]) -> float:
    return average([f1 for f1, _ in _classes(pairs).values()])


def _classes(pairs: Iterable[Pair]) -> dict[str, tuple[float, int]]:
    """Each label's F1, and how often it was expected or predicted."""
    hits: Counter[str] = Counter()
    mentions: Counter[str] = Counter()
    for (expected, predicted), times in Counter(pairs).items():
        hits[expected] += times * (expected == predicted)
        mentions[expected] += times
        mentions[predicted] += times
    return {c: (2 * hits[c] / n, n) for c, n in sorted(mentions.items()) if c != NO_LABEL}


def figure(table: Table, metric: str, tolerance: float | None, look: Look) -> Comparison:
    """With no `tolerance` it is shown and not gated."""
    trials = table.columns[metric].trials
    rows = [
        [
            pair
            for r in results[:trials]
            for s in r.scores
            if s.metric == metric and (pair := labels_of(s))
        ]
        for results in table.rows
    ]
    pairs = [pair for row in rows for pair in row]
    scored = sum(len(row) == trials for row in rows)
    name = metric + MACRO_F1
    made = Comparison(table.test, name, "new", macro_f1(pairs), scored, len(rows), trials)
    made.confusion = {}
    for (expected, predicted), times in sorted(Counter(pairs).items()):
        made.confusion.setdefault(expected, {})[predicted] = times
    both = [
        (
            [
                (row[0][0], label)
                for label in case.draws(case.predicted[metric])
                if label is not None
            ],
            [pair for pair, r in zip(row, results, strict=False) if not shares_draw(r, results[0])],
        )
        for row, results, case in zip(rows, table.rows, table.pairs_for(metric), strict=True)
        if row and case and case.predicted.get(metric)
    ]
    if both:
        old, new = [old for old, _ in both], [new for _, new in both]
        made.paired, made.baseline = len(both), macro_f1(p for row in old for p in row)
        made.change = macro_f1(p for row in new for p in row) - made.baseline
        if tolerance is not None:
            _gate(made, old, new, tolerance, look, table.baseline.trials if table.baseline else 1)
    return made


def _gate(
    made: Comparison, old: Rows, new: Rows, tolerance: float, look: Look, before: int
) -> None:
    """Macro F1 is no mean over cases, so its noise is tested on each prediction's first-order
    effect on it. Those are taken over old and new together, which keeps the test exact."""
    from pytest_llmeval.gate import sequential
    from pytest_llmeval.gate.paired import explain, grid

    pooled = [pair for row in (*old, *new) for pair in row]
    classes = _classes(pooled)

    def effect(expected: str, predicted: str) -> float:
        f1, mentions = classes.get(predicted, (0.0, 1))
        return (2 * (expected == predicted) - f1) / mentions * len(pooled) / len(classes)

    was, now = (
        grid([[effect(*pair) for pair in row] for row in rows], trials)
        for rows, trials in ((old, before), (new, made.trials))
    )
    found = sequential.assess(was, now, tolerance, look, change=made.change)
    made.standing, made.tolerance, made.p_value = found.standing, tolerance, found.p_value
    made.why = explain(made, found, was, look)

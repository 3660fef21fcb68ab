"""One eval's cases by side."""

import math

import numpy as np

from pytest_llmeval.compare.records import Grid, GridCell, GridRow
from pytest_llmeval.compare.scores import MetricScores
from pytest_llmeval.compare.sides import Side
from pytest_llmeval.gate.alignment import ERROR, SLACK, average
from pytest_llmeval.gate.paired import values_of
from pytest_llmeval.gate.statistics import case_means
from pytest_llmeval.runs.records import oriented

MAX_CASES = 200  # of one eval


def grid_of(sides: list[Side], metrics: list[MetricScores]) -> Grid:
    """`metrics` are those of one eval."""
    tests = [side.tests.get(metrics[0].test) for side in sides]
    cases = sorted({case for columns in tests if columns for case in columns.ids})
    places = {case: place for place, case in enumerate(cases)}
    means = np.full((len(cases), len(sides), len(metrics)), np.nan)
    errors = np.full(means.shape[:2], False)
    for n, columns in enumerate(tests):
        rows = [places[case] for case in columns.ids] if columns else []
        for m, scores in enumerate(metrics):
            if own := scores.sides[n]:
                means[rows, n, m] = case_means(values_of(own.cells))
                errors[rows, n] |= (own.cells == ERROR).any(1)
    spread = np.nansum(np.fmax.reduce(means, 1) - np.fmin.reduce(means, 1), 1)
    # Among cases with an equal spread, the harder come first.
    shown = np.lexsort((-np.nansum(1 - means, (1, 2)), -spread.round(9)))[:MAX_CASES].tolist()
    wanted = [cases[place] for place in shown]
    texts = [side.rows(t.test, wanted) if t else {} for side, t in zip(sides, tests, strict=True)]

    def cell(place: int, n: int) -> GridCell | None:
        if (text := texts[n].get(cases[place])) is None:
            return None
        qualities = means[place, n].tolist()
        known = [quality for quality in qualities if not math.isnan(quality)]
        scores = [
            None if math.isnan(quality) else oriented(quality, metric.higher_is_better)
            for quality, metric in zip(qualities, metrics, strict=True)
        ]
        quality = average(known) if known else None
        return GridCell(scores, quality, text.output, text.reason, bool(errors[place, n]))

    return Grid(
        metrics[0].test,
        [columns.test if columns else None for columns in tests],
        [scores.metric for scores in metrics],
        [scores.higher_is_better for scores in metrics],
        len(cases),
        int((spread > SLACK).sum()),
        [
            GridRow(
                case,
                next((text[case].input for text in texts if case in text), ""),
                [cell(place, n) for n in range(len(sides))],
            )
            for place, case in zip(shown, wanted, strict=True)
        ],
    )

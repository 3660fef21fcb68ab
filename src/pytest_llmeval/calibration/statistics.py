"""Agreement and correlation, with 95% intervals. Rows count as independent."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.calibration.rates import Z
from pytest_llmeval.runs.calibrations import Estimate, Interval

Numbers = Sequence[float] | NDArray[np.float64]
Counts = NDArray[np.int64]  # of each label with each verdict
_DRAWS = 4000


def confusion(labels: Sequence[int], verdicts: Sequence[int], classes: int) -> Counts:
    cells = np.asarray(labels, np.int64) * classes + np.asarray(verdicts, np.int64)
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def kappa(counts: Counts, points: Numbers | None = None) -> float | None:
    """Cohen's kappa. With each class's place on a scale, weighted by squared distance."""
    cost = 1 - np.eye(len(counts)) if points is None else np.subtract.outer(points, points) ** 2
    by_chance = counts.sum(1) @ cost @ counts.sum(0) / counts.sum()
    return float(1 - (counts * cost).sum() / by_chance) if by_chance else None


def kappa_interval(counts: Counts) -> Interval | None:
    """A Bayesian bootstrap of the table.

    Two rows' worth of prior keep ten agreements in ten from reading as certainty.
    """
    if (found := kappa(counts)) is None:
        return None
    weights = np.random.default_rng(0).gamma(counts + 2 / counts.size, size=(_DRAWS, *counts.shape))
    tables = weights / weights.sum((1, 2), keepdims=True)
    by_chance = (tables.sum(1) * tables.sum(2)).sum(1)
    kappas = (np.trace(tables, axis1=1, axis2=2) - by_chance) / np.maximum(1 - by_chance, 1e-12)
    low, high = np.quantile(kappas, [0.025, 0.975]).tolist()
    return min(low, found), max(high, found)


def pearson(one: Numbers, other: Numbers) -> Estimate | None:
    return _correlation(np.asarray(one, float), np.asarray(other, float), ranked=False)


def spearman(one: Numbers, other: Numbers) -> Estimate | None:
    return _correlation(ranks(one), ranks(other), ranked=True)


def within_groups(one: Numbers, other: Numbers, groups: Numbers) -> Estimate | None:
    """The correlation that is left once each group's means are taken out."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    left = [side - (np.bincount(places, side) / sizes)[places] for side in np.array([one, other])]
    return pearson(left[0].round(9), left[1].round(9))


def ranks(values: Numbers) -> NDArray[np.float64]:
    """Ties share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts) - (counts - 1) / 2, float)[places]


def _correlation(
    one: NDArray[np.float64], other: NDArray[np.float64], *, ranked: bool
) -> Estimate | None:
    if len(one) < 2 or not np.ptp(one) or not np.ptp(other):
        return None
    r = float(np.corrcoef(one, other)[0, 1])
    if len(one) < 4 or abs(r) > 1 - 1e-12:
        return Estimate(r, None)
    # Fisher's transformation, with Bonett and Wright's wider variance for ranks.
    reach = Z * math.sqrt((1 + r * r / 2 * ranked) / (len(one) - 3))
    return Estimate(r, (math.tanh(math.atanh(r) - reach), math.tanh(math.atanh(r) + reach)))


def mean(values: Numbers) -> Estimate:
    centre = float(np.mean(values))
    if len(values) < 2:
        return Estimate(centre, None)
    reach = Z * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return Estimate(centre, (centre - reach, centre + reach))

"""The gate's statistics: pure functions of arrays with a row per case and a column per trial.

Higher is better, and NaN marks a trial without a value.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Trials = NDArray[np.float64]
Counts = NDArray[np.int64]
MAX_SPLITS = 3003  # the permutations of one case's trials are counted up to here, then sampled
_GRID = 1 << 18  # points on which the statistic's distribution is computed
_NEGLIGIBLE = 1e-10


def case_means(trials: Trials) -> Trials:
    counts = trials.shape[1] - np.isnan(trials).sum(1)
    return np.where(counts > 0, np.nansum(trials, 1) / np.maximum(counts, 1), np.nan)


def varies(trials: Trials) -> bool:
    """Whether any case's trials differ from each other."""
    return bool((np.fmax.reduce(trials, 1) - np.fmin.reduce(trials, 1) > 1e-12).any())


def unrepeated(trials: Trials) -> NDArray[np.bool_]:
    """The cases that have only one value, though several trials were run."""
    return np.asarray(((~np.isnan(trials)).sum(1) == 1) & (trials.shape[1] > 1))


def noise(trials: Trials) -> float:
    """The standard deviation of the mean over cases, from one rerun to the next."""
    counts = trials.shape[1] - np.isnan(trials).sum(1)
    squares = np.nansum((trials - case_means(trials)[:, None]) ** 2, 1)
    return math.sqrt((squares / np.maximum(counts - 1, 1)).sum()) / len(trials)


def fall_below_worst(old: Trials, new: Trials) -> float:
    """How far cases lie under their own worst old trial, on average. Rises do not offset it."""
    return float(np.maximum(np.fmin.reduce(old, 1) - case_means(new), 0).mean())


def p_value(old: Trials, new: Trials) -> float:
    """The chance that shuffling each case's old and new scores gives so large a drop.

    The statistic sums each case's signed squared drop, which favours the shape of a real
    regression: a few cases that break outright. Its distribution is convolved on a grid that is
    exact for pass/miss scores. Below 1e-10 the result is an upper bound.
    """
    groups = list(_permutations(old, new))
    if not groups:
        return 1.0
    cases = sum(int(counts.sum()) for _, counts, _, _ in groups)
    widest = max(float(np.ptp(shuffled, axis=1).max()) for shuffled, *_ in groups)
    observed = sum(float(seen.sum()) for _, _, seen, _ in groups)
    # Hoeffding's inequality settles a large, clear drop without the convolution.
    expected = sum(float(shuffled.mean(1) @ counts) for shuffled, counts, *_ in groups)
    ranges = sum(float(np.ptp(shuffled, axis=1) ** 2 @ counts) for shuffled, counts, *_ in groups)
    if (bound := math.exp(-2 * max(observed - expected, 0) ** 2 / ranges)) < _NEGLIGIBLE:
        return bound
    scale = max(min(_GRID / cases, 20_000), 64) / widest
    unit = math.lcm(*(sizes for *_, sizes in groups)) ** 2  # of a pass/miss case's steps
    if all(np.allclose(shuffled * unit, np.rint(shuffled * unit)) for shuffled, *_ in groups):
        scale = unit if unit * widest * cases <= 32 * _GRID else scale
    shares, threshold = [], 0
    width = int(widest * scale) + 3
    for shuffled, counts, seen, _ in groups:
        steps = np.rint(shuffled * scale).astype(np.int64)
        lowest = steps.min(1)
        threshold += int(np.rint(seen * scale).sum()) - int(lowest @ counts)
        cells = steps - lowest[:, None] + width * np.arange(len(steps))[:, None]
        tally = np.bincount(cells.ravel(), minlength=width * len(steps)).reshape(-1, width)
        shares.append(np.repeat(tally / steps.shape[1], counts, axis=0))
    chance = float(_convolve(np.concatenate(shares))[max(threshold, 0) :].sum())
    return min(max(chance, _NEGLIGIBLE), 1.0)


def _permutations(old: Trials, new: Trials) -> Iterator[tuple[Trials, Counts, Trials, int]]:
    """For cases with the same numbers of trials: the statistic under each permutation of each
    distinct set of values, how many cases have that set, each case's observed statistic, and the
    least common multiple of the two numbers."""
    old, new = np.sort(old, axis=1), np.sort(new, axis=1)  # NaN goes last
    sizes = (~np.isnan(old)).sum(1) * 1000 + (~np.isnan(new)).sum(1)
    for size in np.unique(sizes):
        before, after = divmod(int(size), 1000)
        if not before or not after:
            continue
        was, now = old[sizes == size, :before], new[sizes == size, :after]
        pooled = np.sort(np.hstack([was, now]), axis=1)
        if not (moving := pooled[:, -1] - pooled[:, 0] > 1e-12).any():
            continue
        sets, counts = _distinct(pooled[moving])
        drops = sets @ _splits(before, after)
        seen = was[moving].mean(1) - now[moving].mean(1)
        yield _signed_square(drops), counts, _signed_square(seen), math.lcm(before, after)


def _distinct(rows: Trials) -> tuple[Trials, Counts]:
    rows = rows[np.lexsort(rows.T)]
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(1)])
    return rows[starts], np.diff(np.r_[starts, len(rows)])


def _signed_square(drops: Trials) -> Trials:
    # Rounding makes equal drops equal, however their sums were ordered.
    drops = np.round(drops, 12)
    return drops * np.abs(drops)


@cache
def _splits(before: int, after: int) -> Trials:
    """Weights that turn sorted pooled values into a drop: a column for each permutation."""
    count = before + after
    if math.comb(count, after) <= MAX_SPLITS:
        picks = np.array(list(itertools.combinations(range(count), after)))
    else:
        picks = np.random.default_rng(0).random((MAX_SPLITS, count)).argsort(1)[:, :after]
        picks[:2] = np.arange(after), np.arange(before, count)  # the two extremes
    weights = np.full((len(picks), count), 1 / before)
    np.put_along_axis(weights, picks, -1 / after, axis=1)
    return weights.T


def _convolve(rows: Trials) -> Trials:
    """The distribution of a sum, from its terms' distributions, taken in pairs."""
    while len(rows) > 1:
        if len(rows) % 2:
            rows = np.vstack([rows, np.eye(1, rows.shape[1])])
        size = 1 << (2 * rows.shape[1] - 2).bit_length()
        spectra = np.fft.rfft(rows, size)
        rows = np.fft.irfft(spectra[::2] * spectra[1::2], size)[:, : 2 * rows.shape[1] - 1]
    return rows[0]  # type: ignore[no-any-return]


def beyond_spread(old: Trials, new: Trials, alpha: float) -> bool:
    """Student's test of a drop in an amount, against its spread between trials on both sides."""
    both = ~np.isnan(old).all(1) & ~np.isnan(new).all(1)
    old, new = old[both], new[both]
    moving = np.fmax.reduce(old, 1) - np.fmin.reduce(old, 1) > 1e-12
    if not alpha or not moving.any():
        return False
    before, after = noise(old), max(noise(old), noise(new))
    spread = math.sqrt(before**2 / old.shape[1] + after**2 / new.shape[1])
    drop = float((case_means(old) - case_means(new)).mean())
    return drop > t_quantile(1 - alpha, int(moving.sum()) * (old.shape[1] - 1)) * spread


def interval(changes: Trials, level: float = 0.95) -> tuple[float, float] | None:
    """Student's interval for the mean change, taking the cases as a sample."""
    if len(changes) < 2:
        return None
    error = float(changes.std(ddof=1)) / math.sqrt(len(changes))
    margin, mean = t_quantile((1 + level) / 2, len(changes) - 1) * error, float(changes.mean())
    return max(mean - margin, -1.0), min(mean + margin, 1.0)  # no score can move further


@cache
def t_quantile(chance: float, freedom: int) -> float:
    # With t = sqrt(freedom) tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    angles = np.linspace(0, min(math.pi / 2, 9 / math.sqrt(freedom)), 4001)
    middles = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    mass = np.r_[0, np.cumsum(middles)] / middles.sum()
    return math.sqrt(freedom) * math.tan(float(np.interp(2 * chance - 1, mass, angles)))


def z_score(chance: float) -> float:
    return NormalDist().inv_cdf(chance)


def pass_rates(passes: Counts, trials: int, k: int) -> tuple[float, float]:
    """pass@k and pass^k: the chance that any, and that all, of k trials of a case pass."""
    ways = math.comb(trials, k)
    any_of = np.array([1 - math.comb(trials - count, k) / ways for count in range(trials + 1)])
    all_of = np.array([math.comb(count, k) / ways for count in range(trials + 1)])
    return float(any_of[passes].mean()), float(all_of[passes].mean())

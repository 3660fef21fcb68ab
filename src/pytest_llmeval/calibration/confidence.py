"""What a judge's stated confidence is worth, and from where up it can be trusted."""

import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from pytest_llmeval.calibration.rates import share
from pytest_llmeval.runs.calibrations import Band, Threshold

Stated = tuple[float, bool]  # a confidence, and whether its verdict agreed with the label
MIN_KEPT = 10  # verdicts from a threshold up; a few that agree are no evidence
_EDGES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
_FOLDS = 5


def bands(stated: Sequence[Stated]) -> list[Band]:
    groups = defaultdict(list)
    for pair in stated:
        groups[bisect_right(_EDGES[:-1], pair[0])].append(pair)
    return [
        Band(_EDGES[top - 1], _EDGES[top], len(pairs), *map(fmean, zip(*pairs, strict=True)))
        for top, pairs in sorted(groups.items())
    ]


def calibration_error(found: list[Band]) -> float | None:
    gaps = [abs(band.confidence - band.agreement) for band in found]
    return fmean(gaps, [band.rows for band in found]) if found else None


def fit_threshold(stated: Sequence[Stated], target: float) -> float | None:
    """The lowest confidence such that the verdicts from it up agree at least `target`."""
    best, kept, agreed = None, 0, 0
    counts = Counter(stated)
    for confidence in sorted({pair[0] for pair in counts}, reverse=True):
        kept += counts[confidence, True] + counts[confidence, False]
        agreed += counts[confidence, True]
        if kept >= MIN_KEPT and agreed >= target * kept - 1e-9:
            best = confidence
    return best


def fitted(stated: Sequence[Stated], target: float) -> Threshold:
    if (value := fit_threshold(stated, target)) is None:
        return Threshold(target, None)
    # A threshold flatters the rows that it was fitted on, so each fold is kept by the others'.
    shuffled, unseen = random.Random(0).sample(list(stated), len(stated)), []
    for fold in range(_FOLDS):
        rest = [pair for place, pair in enumerate(shuffled) if place % _FOLDS != fold]
        if (other := fit_threshold(rest, target)) is not None:
            unseen += _kept(shuffled[fold::_FOLDS], other)
    kept = _kept(stated, value)
    held_out = fmean(unseen) if unseen else None
    return Threshold(target, value, len(kept) / len(stated), share(sum(kept), len(kept)), held_out)


def _kept(stated: Sequence[Stated], threshold: float) -> list[bool]:
    return [right for confidence, right in stated if confidence >= threshold]

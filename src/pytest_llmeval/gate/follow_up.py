"""Spends further trials on the cases that fell, where a whole trial of every case is not needed.

These trials are picked by their results, so they never enter a mean. They can end the search for
a drop, or prove that cases broke outright by a bound that holds however flaky the cases are.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import SLACK
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.sequential import Finding
from pytest_llmeval.gate.statistics import Trials

SURPRISE = 0.55  # how far from its baseline mean a case must stay to be a suspect
LARGE_DROP = 0.1  # it always earns whole trials
_LIKELY = 0.1  # the p-value at which it earns more than the policy has
MAX_TRIALS = 30  # of a case that may have broken outright
# The p-values of one trial that earn whole trials, in multiples of the metric's false alarms: by
# itself, and with one case that stays fallen.
_STRONG_HINT, _WEAK_HINT = 1.5, 20
_OFFSET = 4  # cases that broke, for each that was fixed, before the mean has to decide

Mask = NDArray[np.bool_]


def follow_up(
    found: Finding,
    old: Trials,
    runs: Trials,
    ran: NDArray[np.intp],
    whole: int,
    tolerance: float,
    look: Look,
    is_slice: bool,
) -> Finding:
    """Refine what the `whole` trials have `found`. `runs` has all `ran` trials of each case."""
    if found.standing == "blocked" or not look.total:
        return found
    drop, noisy = -found.change, stats.varies(old)
    large = drop > max(LARGE_DROP, tolerance) + SLACK and not is_slice  # some slice always dips
    if whole > 1:
        found = _outright(found, old, runs, ran, tolerance, look)
        if found.standing == "undecided" and large and (found.p_value or 1) <= _LIKELY:
            return replace(found, standing="open") if look.further else found
        return found
    if found.standing == "pass" and not noisy:
        return found
    fell = drop > tolerance + SLACK
    hint = (found.p_value or 1) / look.total if fell else math.inf
    if large or (hint <= _STRONG_HINT and (noisy or stats.varies(runs))):  # it may be spread out
        return replace(found, standing="open")
    # The more the mean fell, the less has to stay broken for the search to go on.
    allowed = min(max(2 * tolerance - drop, tolerance / 2), 2 * tolerance) if noisy else tolerance
    suspects, trials = _suspects(old, runs, ran, allowed, look.most)
    if trials:
        return _asking(found, suspects, trials)
    if not suspects.any():
        return replace(found, standing="pass", ground="cleared" if fell else "within")
    repeated = not ((stats.unrepeated(old) | stats.unrepeated(runs)) & suspects).any()
    if fell and repeated and not (noisy or stats.varies(runs)):
        return replace(found, standing="blocked", ground="no noise")
    if suspects.sum() > 1 or hint <= _WEAK_HINT or not (noisy and repeated):
        found = replace(found, standing="open")
    else:  # whole trials would not tell one such case from chance either
        found = replace(found, standing="undecided", ground="one case")
    return _outright(found, old, runs, ran, tolerance, look)


def _suspects(
    old: Trials, runs: Trials, ran: NDArray[np.intp], allowed: float, most: int
) -> tuple[Mask, int]:
    """The cases that stay fallen, and the trials that they need if more can still clear them.

    There are none once their fall, by itself, lowers the mean by no more than `allowed`.
    """
    before, worst = stats.case_means(old), np.fmin.reduce(old, 1)
    suspects = np.ones(len(old), bool)
    for trials in sorted({1, min(2, most), min(3, most), most}):
        if (due := suspects & (ran < trials)).any():
            return due, trials
        best, now = np.fmax.reduce(runs[:, :trials], 1), stats.case_means(runs[:, :trials])
        far = before - best > SURPRISE
        suspects &= far | (best < worst - SLACK)
        if (np.where(far, before, worst) - now)[suspects].sum() <= allowed * len(old) + SLACK:
            return np.zeros(len(old), bool), 0
    return suspects, 0


def _outright(
    found: Finding, old: Trials, runs: Trials, ran: NDArray[np.intp], tolerance: float, look: Look
) -> Finding:
    """Cases that were over a half in every trial of the baseline, and are now always under it."""
    (cases, before), was = old.shape, stats.case_means(old)
    broke = (np.fmin.reduce(old, 1) - np.fmax.reduce(runs, 1) > 0.5) & ~np.isnan(old).any(1)
    if broke.sum() < (fewest := math.floor(tolerance * cases + SLACK) + 1):
        return found
    if not (look.last and -found.change > tolerance + SLACK):
        fixed = np.fmin.reduce(runs, 1) - was > SURPRISE
        if fixed.sum() <= broke.sum() + 1 and (due := fixed & (ran < look.most)).any():
            return _asking(found, due, min(int(ran[due].min()) + 2, look.most))  # most were lucky
        if _OFFSET * fixed.sum() >= broke.sum() or (was - stats.case_means(runs)).mean() <= SLACK:
            return found
    # Only these two numbers of trials are ever tested, and they share the false alarms.
    first, second = look.outright * 2 / 3, look.outright / 3
    more = range(look.most + 1, MAX_TRIALS + 1 if look.can_exceed else 0)
    enough = next((k for k in more if chance(cases, fewest, before, k) <= second), 0)
    for trials, alpha in [(look.most, first), (enough, second)][: 1 + bool(enough)]:
        if (due := broke & (ran < trials)).any():
            return _asking(found, due, trials)
        count = int((broke & ((~np.isnan(runs)).sum(1) >= trials)).sum())
        if count >= fewest and (p_value := chance(cases, count, before, trials)) <= alpha:
            return replace(
                found,
                standing="blocked",
                ground="outright",
                p_value=p_value,
                outright=count,
                trials=trials,
            )
    return found


def chance(cases: int, broken: int, before: int, after: int) -> float:
    """At most how often so many cases pass `before` trials and then miss `after`, with no change.

    One case does so most often if it passes before / (before + after) of the time.
    """
    rate = before / (before + after)
    one = before * math.log(rate) + after * math.log(1 - rate)
    return math.exp(min(math.log(math.comb(cases, broken)) + broken * one, 0))


def _asking(found: Finding, rows: Mask, trials: int) -> Finding:
    return replace(
        found,
        standing="open",
        ground="suspects",
        suspects=tuple(np.flatnonzero(rows).tolist()),
        trials=trials,
    )

"""Whether one metric passes, blocks or needs more trials. docs/reference/gate.md explains it."""

import math
from dataclasses import dataclass
from typing import Literal

from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import SLACK
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.statistics import Trials
from pytest_llmeval.runs.verdict import Standing

RULED_OUT = 2.5  # tolerances, under which a pass must stay by a standard error
_HINT, _HINT_AT_LAST = 0.2, 0.05  # p-values
# Two cases against five steady trials. Flakes of any rarity give that in under 1% of runs.
_QUIET_ENOUGH = 0.03
_Z_POWER = 0.84  # an 80% chance of detection
Ground = Literal[
    "within",
    "unresolved",
    "beyond noise",
    "no noise",
    "interval",
    "maybe noise",
    "suspects",
    "cleared",
    "one case",
    "outright",
]


@dataclass(frozen=True)
class Finding:
    standing: Standing
    ground: Ground
    change: float
    interval: tuple[float, float] | None
    p_value: float | None = None
    suspects: tuple[int, ...] = ()  # the rows that need more trials, if not all do
    outright: int = 0  # how many cases were proved broken
    trials: int = 0  # that those need, or have had


def assess(
    old: Trials,
    new: Trials,
    tolerance: float,
    look: Look,
    *,
    evidence: str = "trials",
    rule_out: bool = True,
    change: float | None = None,
) -> Finding:
    """Every row must have a value in both `old` and `new`. `change` stands in for the mean's."""
    changes = stats.case_means(new) - stats.case_means(old)
    drop = -(float(changes.mean()) if change is None else change)
    level = 1 - 2 * look.alpha if evidence == "cases" else 0.95
    interval = stats.interval(changes, level)
    in_doubt: Standing = "undecided" if look.last else "open"

    def finding(standing: Standing, ground: Ground, p_value: float | None = None) -> Finding:
        return Finding(standing, ground, -drop, interval, p_value)

    if drop <= tolerance + SLACK:
        spread, limit = error(old, new.shape[1]) * rule_out, RULED_OUT * tolerance
        if drop + spread > limit + SLACK:
            return finding(in_doubt, "unresolved")
        # Lucky trials of flaky cases can hide steady ones that broke, so those earn more trials.
        lost = stats.fall_below_worst(old, new) if spread and not look.last else 0
        return (
            finding("open", "unresolved")
            if lost > max(limit - SLACK, 0)
            else finding("pass", "within")
        )
    # A case whose trials came to one draw has not shown that it is steady.
    unrepeated = ((stats.unrepeated(old) | stats.unrepeated(new)) & (changes < 0)).any()
    quiet = not (unrepeated or stats.varies(old) or stats.varies(new))
    if evidence == "cases":
        if interval and interval[1] < 0:
            return finding("blocked", "interval")
        return finding("undecided" if quiet else in_doubt, "maybe noise")
    p_value = stats.p_value(old, new)
    if quiet and (p_value <= look.alpha or settled_by_quiet(p_value, look)):
        return finding("blocked", "no noise", p_value)
    if p_value <= look.alpha:
        return finding("blocked", "beyond noise", p_value)
    # Among many small slices some always dip, and only one with a hint of evidence is followed up.
    if not rule_out and p_value > (_HINT_AT_LAST if look.last else _HINT):
        return finding("pass", "within", p_value)
    return finding(in_doubt, "maybe noise", p_value)


def settled_by_quiet(p_value: float, look: Look) -> bool:
    """Whether a change counts, given that nothing varies between trials.

    Where no more trials can be run, it takes more than one case to rule out a rare flake.
    """
    return look.last or (not look.can_rerun and p_value <= _QUIET_ENOUGH)


def error(old: Trials, trials: int) -> float:
    """The standard error of the change, by the baseline's own noise."""
    return stats.noise(old) * math.sqrt(1 / old.shape[1] + 1 / trials)


def detectable(old: Trials, trials: int, tolerance: float, alpha: float) -> float:
    """Roughly the smallest drop, spread evenly, that is blocked four times in five."""
    spread = error(old, trials)
    return max(tolerance, stats.z_score(1 - alpha) * spread) + _Z_POWER * spread


def to_settle(old: Trials, trials: int, drop: float, tolerance: float, alpha: float) -> float:
    """By about what factor the cases, or the trials, must grow to decide on this drop."""
    if drop > tolerance + SLACK:
        wanted = drop / (stats.z_score(1 - alpha) + _Z_POWER)
    else:
        wanted = RULED_OUT * tolerance - drop
    return max((error(old, trials) / wanted) ** 2, 1.5) if wanted > 0 else math.inf

"""Drops within the tolerance add up, however often the baseline is written anew."""

from pytest_llmeval.gate.alignment import SLACK, average
from pytest_llmeval.gate.baseline import Baseline, BaselineCase

_BEYOND_NOISE = 0.001  # the p-value under which a fall counts


def slipped(old: Baseline, new: Baseline, metric: str) -> float:
    """How far `new` lies under the level that was last accepted.

    Only cases whose trials do not overlap count, so that the others' noise adds nothing.
    """

    def draws(case: BaselineCase) -> list[float]:
        values = case.draws(case.qualities(metric, metric not in old.lower_is_better))
        return [value for value in values if value is not None]

    known = {(case.id, case.fingerprint): case for case in old.cases}
    kept = ((known.get((case.id, case.fingerprint)), case) for case in new.cases)
    pairs = [(was, now) for a, b in kept if a and (was := draws(a)) and (now := draws(b))]
    fall = 0.0
    if pairs and old.metrics.get(metric) == new.metrics.get(metric):
        apart = ((a, b) for a, b in pairs if max(b) < min(a) or min(b) > max(a))
        fall = sum(average(was) - average(now) for was, now in apart) / len(pairs)
    if fall > 0 and not _is_real(pairs):
        fall = 0
    level = old.slipped.get(metric, 0) + fall
    return round(level, 9) if level > SLACK else 0


def _is_real(pairs: list[tuple[list[float], list[float]]]) -> bool:
    from pytest_llmeval.gate import statistics as stats
    from pytest_llmeval.gate.paired import grid

    old, new = (grid(side) for side in zip(*pairs, strict=True))
    return not (stats.varies(old) or stats.varies(new)) or stats.p_value(old, new) <= _BEYOND_NOISE

"""Pass rates with 95% intervals: from labels alone, and from a judge that labels correct."""

import math
from collections import Counter
from collections.abc import Iterable

from pytest_llmeval.runs.calibrations import Corrected, Estimate, Interval

Z = 1.959963984540054


def wilson(passed: int, rows: int) -> Interval:
    centre = (passed + Z * Z / 2) / (rows + Z * Z)
    reach = Z * math.sqrt(passed * (rows - passed) / rows + Z * Z / 4) / (rows + Z * Z)
    return 0.0 if not passed else centre - reach, 1.0 if passed == rows else centre + reach


def share(passed: int, rows: int) -> Estimate:
    return Estimate(passed / rows, wilson(passed, rows))


def corrected_rate(rows: Iterable[tuple[bool, bool | None]]) -> Corrected | None:
    """From the judge's verdict on every row, and people's on a random sample (None elsewhere).

    Prediction-powered inference with the judge's weight tuned, which for a verdict of pass or
    fail comes to this: the people's rate among the judge's passes and among its fails, weighted
    by how many of each there are in all.
    """
    counts = Counter(rows)
    size = counts.total()
    passed = counts[True, True] + counts[False, True]
    labelled = passed + counts[True, False] + counts[False, False]
    if not labelled:
        return None
    judge_rate = sum(n for (verdict, _), n in counts.items() if verdict) / size
    rate = centre = variance = 0.0
    means = []
    for verdict, weight in ((True, judge_rate), (False, 1 - judge_rate)):
        yes, seen = counts[verdict, True], counts[verdict, True] + counts[verdict, False]
        rate += weight * (yes / seen if seen else passed / labelled)
        # An added pass and fail (Price and Bonett) keep a sample that happens to show no
        # disagreement from giving an interval of no width.
        added = 1 if 0 < weight < 1 else 2
        means.append(smoothed := (yes + added) / (seen + 2 * added))
        centre += weight * smoothed
        variance += weight**2 * smoothed * (1 - smoothed) / (seen + 2 * added)
    variance += judge_rate * (1 - judge_rate) * (means[0] - means[1]) ** 2 / size
    reach = Z * math.sqrt(variance)
    interval = max(min(centre - reach, rate), 0.0), min(max(centre + reach, rate), 1.0)
    alone = passed / labelled, wilson(passed, labelled)
    return Corrected(rate, interval, judge_rate, *alone, labelled, size)

"""Where a chain of misses began.

A need is one of the eval's own metrics, or a check on its marker, which is not recorded. Another
eval's metric of the same name stands for such a check only where its misses can account for it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pytest_llmeval.runs.records import MetricScore


class Miss(NamedTuple):
    test: str
    case: str
    metric: str
    cause: str | None


def cause_of(score: MetricScore) -> str | None:
    """The need that kept it from running. One that a marker needs is not its own cause."""
    cause = (score.details or {}).get("cause")  # a user's details may hold anything
    return cause if isinstance(cause, str) and cause != score.metric else None


def origins(misses: Iterable[Miss], has_stages: bool) -> dict[tuple[str, str], str]:
    """By test and cause, the test in which the cause missed.

    Through a shared stage one case can stop another. Otherwise it takes a miss of the same case.
    """
    missed: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    stopped: dict[tuple[str, str], set[str]] = defaultdict(set)
    for test, case, metric, cause in misses:
        (stopped[test, cause] if cause else missed[metric][test]).add(case)
    found = {}
    for (test, cause), cases in stopped.items():
        fitting = (
            other
            for other, theirs in missed[cause].items()
            if other == test or has_stages or cases <= theirs
        )
        found[test, cause] = nearest(test, fitting)
    return found


def nearest(test: str, others: Iterable[str]) -> str:
    """The test itself, or else another: first one with the same parameters."""
    own = test.partition("[")[2]
    return min(others, key=lambda t: (t != test, t.partition("[")[2] != own, t), default=test)

"""A run's evals as a page lists them: by group, then by test."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_llmeval.summary.evals import EvalSummary, by_group, test_names, whole_metrics
from pytest_llmeval.summary.run import RunSummary


@dataclass(frozen=True)
class EvalList:
    groups: dict[str, list[EvalSummary]]
    names: dict[str, str]  # each test's short name
    metrics: list[str]
    reach: float  # of the scale on which all changes are drawn
    change: float | None  # the mean of the metrics' gains


def reach(intervals: Iterable[tuple[float | None, tuple[float, float] | None]]) -> float:
    """How far from zero a scale must go for these changes and their intervals."""
    ends = [abs(end) for change, bounds in intervals for end in (change or 0, *(bounds or ()))]
    return min(max([0.05, *ends]), 1) * 1.08


def eval_list(summary: RunSummary) -> EvalList:
    groups = by_group(summary.gate, summary.tests, summary.order)
    shown = [metric for tests in groups.values() for test in tests for metric in test.metrics]
    changes = [c.gain for c in whole_metrics(shown).values() if c.gain is not None]
    return EvalList(
        dict(sorted(groups.items(), key=lambda group: not group[0])),
        test_names(sorted({*summary.tests, *(tally.test for tally in summary.tallies)})),
        sorted({tally.metric for tally in summary.tallies}),
        reach((c.change, c.interval) for c in shown),
        sum(changes) / len(changes) if changes else None,
    )

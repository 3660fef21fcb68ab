"""A run's evals as a page lists them: by group, then by test."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_llmeval.config.policy import MACRO_F1
from pytest_llmeval.runs.report import Eval
from pytest_llmeval.runs.verdict import Budget, Comparison
from pytest_llmeval.summary.run import RunSummary
from pytest_llmeval.views import verdict_rows


@dataclass
class Test:
    id: str
    name: str
    info: Eval
    metrics: list[Comparison] = field(default_factory=list)
    budgets: list[Budget] = field(default_factory=list)


@dataclass(frozen=True)
class Board:
    groups: dict[str, list[Test]]
    names: dict[str, str]  # each test's short name
    metrics: list[str]
    reach: float  # of the scale on which all changes are drawn
    change: float | None  # the mean of the metrics' changes


def reach(intervals: Iterable[tuple[float | None, tuple[float, float] | None]]) -> float:
    """How far from zero a scale must go for these changes and their intervals."""
    ends = [abs(end) for change, bounds in intervals for end in (change or 0, *(bounds or ()))]
    return min(max([0.05, *ends]), 1) * 1.08


def board(summary: RunSummary) -> Board:
    sections = verdict_rows.sections(summary.gate)
    names = verdict_rows.test_names({*summary.tests, *sections, *(t.test for t in summary.tallies)})
    groups: dict[str, list[Test]] = {}
    for id in filter(sections.__contains__, dict.fromkeys([*summary.order, *sections])):
        entries = sections[id]
        test = Test(id, names[id], summary.tests.get(id) or Eval("", []))
        test.metrics = [entry for entry in entries if isinstance(entry, Comparison)]
        test.budgets = [entry for entry in entries if isinstance(entry, Budget)]
        groups.setdefault(test.info.group or "", []).append(test)
    shown = [metric for tests in groups.values() for test in tests for metric in test.metrics]
    changes = [c.change for c in shown if not c.slice and not c.metric.endswith(MACRO_F1)]
    known = [change for change in changes if change is not None]
    return Board(
        dict(sorted(groups.items(), key=lambda group: (not group[0], group[0]))),
        dict(sorted(names.items())),
        sorted({tally.metric for tally in summary.tallies}),
        reach((c.change, c.interval) for c in shown),
        sum(known) / len(known) if known else None,
    )

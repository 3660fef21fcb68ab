"""What a run would cost, from what its tests cost before."""

from dataclasses import dataclass

from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import Baseline, Pace, build_baseline
from pytest_llmeval.gate.budgets import figure, values_before
from pytest_llmeval.runs.report import Report


@dataclass(frozen=True)
class Estimate:
    """For one trial of a test. Calls and cost are None where nothing is known."""

    test: str
    cases: int
    calls: float | None = None
    judge_calls: float | None = None
    cost: float | None = None


def estimates(
    cases: dict[str, int], baselines: dict[str, Baseline], last: Report | None
) -> list[Estimate]:
    """`cases` counts those that each test would run. The last run is newer than the baseline."""
    known = dict(baselines)
    for test, trials in by_test_and_case(last).items() if last else ():
        first = {
            case: results[:1] for case, results in trials.items() if results[0].status == "ran"
        }
        if last and first and test in last.tests:
            known[test] = build_baseline(test, last.tests[test], first)
    return [_estimate(test, count, known.get(test)) for test, count in cases.items()]


def _estimate(test: str, cases: int, past: Baseline | None) -> Estimate:
    if past is None or not past.cases:
        return Estimate(test, cases)
    paces = [case.pace or Pace() for case in past.cases]
    calls = figure("calls", [case.calls or [0] * past.trials for case in past.cases]) or 0
    judge_calls = figure("calls", [[pace.judge_calls] for pace in paces]) or 0
    own = figure("cost", [values_before("cost", case, past.trials) for case in past.cases])
    judges = figure("cost", [[pace.judge_cost] for pace in paces])
    cost = None if own is None or judges is None else (own + judges) * cases
    return Estimate(test, cases, calls * cases, judge_calls * cases, cost)

"""What a baseline says about its dataset: flaky cases, detectable drops and floors."""

import math

import numpy as np

from pytest_llmeval.gate import sequential
from pytest_llmeval.gate import statistics as stats
from pytest_llmeval.gate.alignment import SLACK
from pytest_llmeval.gate.alpha_spending import look_at
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.paired import grid
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.runs.records import Record, oriented

_FLOOR_ERRORS = 3  # a suggested floor lies this many standard errors of one trial under the mean


class Advice(Record):
    test: str
    metric: str
    cases: int
    trials: int
    mean: float
    detectable_drop: float
    suggested_floor: float
    flaky: list[str]
    never_pass: list[str]
    pass_at_k: list[float]  # for k from 1 to `trials`, over cases scored in every trial
    pass_hat_k: list[float]
    higher_is_better: bool = True


def advise(reference: Reference) -> list[Advice]:
    gate, baselines = reference.gate, reference.baselines.values()
    look = look_at(gate.trials, gate)
    alpha = look.alpha / max(sum(len(baseline.metrics) for baseline in baselines), 1)
    found = (_advice(b, metric, reference, alpha) for b in baselines for metric in b.metrics)
    return [advice for advice in found if advice]


def _advice(baseline: Baseline, metric: str, reference: Reference, alpha: float) -> Advice | None:
    cases = [case for case in baseline.cases if set(case.scores.get(metric, ())) - {None}]
    if not cases:
        return None
    trials, tolerance = baseline.trials, reference.limits(baseline.test, metric).tolerance
    rising = metric not in baseline.lower_is_better
    values = grid([case.qualities(metric, rising) for case in cases], trials)
    scored = trials - np.isnan(values).sum(1)
    passes = np.array([case.passes.get(metric, case.scores[metric].count(1)) for case in cases])
    whole = passes[scored == trials]
    rates = [stats.pass_rates(whole, trials, k) for k in range(1, trials + 1) if len(whole)]
    mean = float(stats.case_means(values).mean())
    least = sequential.detectable(values, reference.gate.trials, tolerance, alpha)
    if set(np.unique(values[~np.isnan(values)])) <= {0, 1}:  # it moves by whole cases
        least = max(least, (math.floor(tolerance * len(cases) + SLACK) + 1) / len(cases))
    floor = mean - max(_FLOOR_ERRORS * sequential.error(values, 1), tolerance)
    floor = 1.0 if mean == 1 else max(math.floor(floor * 100 + SLACK) / 100, 0.0)
    return Advice(
        baseline.test,
        metric,
        len(cases),
        trials,
        oriented(mean, rising),
        least,
        oriented(floor, rising),
        [case.id for case, n, of in zip(cases, passes, scored, strict=True) if 0 < n < of],
        [case.id for case, n in zip(cases, passes, strict=True) if n == 0],
        [any_of for any_of, _ in rates],
        [all_of for _, all_of in rates],
        rising,
    )

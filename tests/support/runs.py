"""Reports and baselines made from plain tables of scores."""

from msgspec.structs import replace

from pytest_llmeval.config.policy import Gate, Policy, PolicyFile
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.merge import owed
from pytest_llmeval.runs.records import MetricScore, Result
from pytest_llmeval.runs.report import Eval, unjudged_report

TEST = "test_evals.py::test_it"


def report_of(metrics, labels=None):
    """`metrics` has for each name a row of trials per case; `labels` has each case's metadata."""
    report, rows = unjudged_report("not decided yet"), next(iter(metrics.values()))
    report.complete = True
    report.tests = {TEST: Eval("cases", [f"c{n}" for n in range(len(rows))])}
    report.results = [
        Result(
            TEST,
            f"c{n}",
            trial,
            f"output of c{n}",
            [_score(name, table[n][trial]) for name, table in metrics.items()],
            metadata=labels[n] if labels else {},
            fingerprint="f",
        )
        for n in range(len(rows))
        for trial in range(len(rows[0]))
    ]
    return report


def baseline_of(metrics, labels=None):
    report = report_of(metrics, labels)
    return build_baseline(TEST, report.tests[TEST], by_test_and_case(report)[TEST])


def reference_of(baseline, **gate):
    return Reference(PolicyFile(Policy(gate=Gate(**gate))), {TEST: baseline})


def gated(reference, metrics, labels=None):
    """The report after the trials that the gate asks for, which are taken from these tables."""
    report = report_of({name: [row[:1] for row in rows] for name, rows in metrics.items()}, labels)
    report.replayed = len(next(iter(metrics.values()))[0]) <= reference.gate.trials  # no more exist
    while True:
        report.gate = decide(report, reference, running=True)
        if not (due := owed(report, report.gate.reruns)):
            return report
        results = {result.key: result for result in report.results}
        for (_, case, trial), only in due.items():
            scores = [_score(name, metrics[name][int(case[1:])][trial]) for name in only]
            first = results[TEST, case, 0]
            results[TEST, case, trial] = replace(first, trial=trial, scores=scores, only=only)
        report.results = list(results.values())


def _score(name, value):
    if value is None:
        return MetricScore(name, None, "skip", "", fingerprint="m")
    return MetricScore(name, float(value), "pass" if value >= 0.5 else "miss", "", fingerprint="m")

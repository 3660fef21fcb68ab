"""Reports and baselines made from plain tables of scores."""

from pytest_llmeval.config.policy import Gate, Policy, PolicyFile
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.reference import Reference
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
            [
                MetricScore(name, value, "pass" if value >= 0.5 else "miss", "", fingerprint="m")
                for name, table in metrics.items()
                for value in [float(table[n][trial])]
            ],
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

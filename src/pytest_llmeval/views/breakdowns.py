"""Small tables beside the verdict: variants and models side by side, and confusion matrices."""

from collections.abc import Iterator

from pytest_llmeval.runs.report import Eval, Report, short_name
from pytest_llmeval.runs.wording import amount, label, percent
from pytest_llmeval.views.verdict_rows import USAGE

Table = tuple[str, list[list[str]]]  # a title, and rows under a header
_MAX_LABELS = 12


def breakdowns(report: Report) -> list[Table]:
    return [*_variants(report), *_confusions(report)]


def _variants(report: Report) -> Iterator[Table]:
    functions: dict[str, list[str]] = {}
    for test, info in report.tests.items():
        if info.column:
            functions.setdefault(test.partition("[")[0], []).append(test)
    verdict = report.gate
    scores = {(c.test, c.metric): c.now for c in verdict.comparisons if not c.slice}
    used = {(b.test, b.name): amount(b.name, b.now) for b in verdict.budgets}
    for function, tests in functions.items():
        metrics = list(dict.fromkeys(metric for test, metric in scores if test in tests))
        rows = [
            [
                _side(test, report.tests[test]),
                *("" if (now := scores.get((test, m))) is None else percent(now) for m in metrics),
                *(used.get((test, name), "") for name in USAGE),
            ]
            for test in tests
        ]
        if len(tests) > 1 and metrics:
            info = report.tests[tests[0]]
            kind = " and ".join(name for name in ("variant", "model") if getattr(info, name))
            yield f"{short_name(function)} by {kind}", [[kind, *metrics, *USAGE.values()], *rows]


def _side(test: str, info: Eval) -> str:
    """As `llmeval compare` takes it, and then the test's own parameters."""
    _, bracket, others = info.without_column(test).partition("[")
    return f"{info.column} {bracket}{others}".rstrip()


def _confusions(report: Report) -> Iterator[Table]:
    for comparison in report.gate.comparisons:
        matrix = comparison.confusion or {}
        labels = sorted({*matrix, *(predicted for row in matrix.values() for predicted in row)})
        if (
            any(row.keys() != {expected} for expected, row in matrix.items())
            and len(labels) <= _MAX_LABELS
        ):
            rows = [[name, *(str(row.get(p, "·")) for p in labels)] for name, row in matrix.items()]
            title = label(comparison.test, comparison.metric.rpartition(":")[0])
            yield f"{title}, confusion", [["expected \\ predicted", *labels], *rows]

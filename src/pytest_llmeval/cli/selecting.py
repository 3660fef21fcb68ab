"""What the commands that read results share: the report, and options that pick from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.project import REPORT

if TYPE_CHECKING:
    from pytest_llmeval.runs.report import Report

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ReportFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"The run to read. [default: {REPORT}]")
]
MetricName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this metric: NAME or TEST::NAME.")
]
TestName = Annotated[str | None, typer.Option(metavar="NAME", help="Only this test.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only rows with this. Repeatable.")
]


def conditions(given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InputError(f"--where {text} is not KEY=VALUE. Write it as in topic=tax.")
        if found.setdefault(key, value) != value:
            raise InputError(f"--where gives {key} two values, and no row has both. Keep one.")
    return found


def last_report(root: Path, path: Path | None = None) -> "Report":
    """With the labels that have been given since its run."""
    from pytest_llmeval.runs.labels import read_labels, with_labels
    from pytest_llmeval.runs.log import load_report

    if path is None and not (root / REPORT).exists():
        raise InputError("there is no report yet. Run pytest first.")
    report, labels = load_report(path or root / REPORT, root), read_labels(root)
    report.results = [with_labels(result, labels) for result in report.results]
    return report


def check_names(report: "Report", metric: str | None, test: str | None = None) -> None:
    """A mistyped name must not read as "nothing found"."""
    from pytest_llmeval.config.policy import applies, names_test
    from pytest_llmeval.runs.labels import function_of

    if test and not any(names_test(test, known) for known in report.tests):
        hint = suggestion(test, map(function_of, report.tests))
        raise InputError(f"the run has no test {test!r}. {hint}")
    names = {(r.test, score.metric) for r in report.results if metric for score in r.scores}
    if metric and not any(applies(metric, *name) for name in names):
        hint = suggestion(metric, (name for _, name in names))
        raise InputError(f"the run has no metric {metric!r}. {hint}")

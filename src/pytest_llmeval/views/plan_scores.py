"""The scores of a planned eval's run."""

from collections.abc import Iterator
from statistics import fmean

from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import percent
from pytest_llmeval.views.terminal import Line, table


def dimension_lines(report: Report, dimensions: list[str]) -> Iterator[Line]:
    """Each dimension's mean, and their own mean as the overall score."""
    found = [c for c in report.gate.comparisons if c.metric in dimensions and not c.slice]
    yield "", ""
    if report.gate.verdict == "unjudged" or not found:
        yield "No overall score: the run could not be judged.", "yellow"
        return
    rows = [
        [c.metric, "none yet" if c.now is None else percent(c.now), f"{c.scored}/{c.cases}"]
        for c in found
    ]
    yield from ((line, "") for line in table([["dimension", "score", "scored"], *rows]))
    if means := [c.quality for c in found if c.quality is not None]:
        yield f"Overall score: {percent(fmean(means))}", "bold"

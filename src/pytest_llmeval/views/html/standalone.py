"""Pages that are one file: styles, fonts and script are inside, and nothing else may load."""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from pytest_llmeval.compare.records import RunComparison
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.runs.report import Report
from pytest_llmeval.summary.run import summarise
from pytest_llmeval.views.html.attachments import embedded
from pytest_llmeval.views.html.engine import STATIC, environment, short_run
from pytest_llmeval.views.html.eval_list import eval_list
from pytest_llmeval.views.html.evidence import evidence
from pytest_llmeval.views.html.graph import graph
from pytest_llmeval.views.html.plot import layout

_STYLES = ("base.css", "run.css", "case.css", "compare.css")


def report_page(report: Report, against: Report | None, most: int, root: Path) -> Iterator[bytes]:
    """It holds at `most` so many cases, the worst first."""
    found = summarise(report)
    others = by_test_and_case(against) if against else {}
    other = f"run {short_run(against.run)}" if against else ""
    locate = embedded(root)
    cases = (
        evidence(row, trials, locate, others.get(row.test, {}).get(row.case), other)
        for row, trials in zip(found.rows[:most], found.results, strict=False)
    )
    return _page(
        "report.html",
        run=found.summary,
        evals=eval_list(found.summary),
        graph=graph(found.summary),
        cases=cases,
        left_out=max(len(found.rows) - most, 0),
    )


def comparison_page(compared: RunComparison) -> Iterator[bytes]:
    return _page("comparison.html", compared=compared, layout=layout(compared))


def _page(template: str, **values: object) -> Iterator[bytes]:
    def font(found: re.Match[str]) -> str:
        data = base64.b64encode((STATIC / found[1]).read_bytes()).decode()
        return f'url("data:font/woff2;base64,{data}")'

    styles = re.sub(r'url\("(vendor/[^"]+)"\)', font, _joined(*_STYLES))
    script = _joined("page.js", "report.js")
    mark = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"styles": Markup(styles), "script": Markup(script), "script_hash": mark}
    return (part.encode() for part in environment().get_template(template).generate(values))


def _joined(*names: str) -> str:
    return "\n".join((STATIC / name).read_text("utf-8") for name in names)

"""The closing lines of runs that do something other than gate."""

import contextlib
from typing import TYPE_CHECKING

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate import update
from pytest_llmeval.gate.policy import Gate
from pytest_llmeval.gate.wording import sentences
from pytest_llmeval.runs.merge import share
from pytest_llmeval.runs.report import Report, read_report
from pytest_llmeval.views.terminal import Line, inert

if TYPE_CHECKING:
    from pathlib import Path

    from pytest_llmeval.plugin.session import EvalSession


def update_baselines(root: "Path", report: Report, gate: Gate) -> tuple[bool, list[Line]]:
    """Whether the update was refused, and what to say."""
    verdict = report.gate
    if reasons := verdict.reasons if verdict.verdict == "unjudged" else update.obstacles(report):
        lines: list[Line] = [(inert(f"  - {reason}"), "red") for reason in reasons]
        return True, [("No baseline was written.", "red"), *lines]
    lines = [(inert(line), "green") for line in update.update_baselines(root, report, gate)]
    lines += [
        (inert(f"The gate will still block: {sentence}"), "yellow")
        for sentence in sentences(verdict, "blocked")
    ]
    return False, [*lines, ("Review the changes in baselines/ and commit them.", "")]


def dry_run_lines(run: "EvalSession") -> list[Line]:
    from pytest_llmeval.gate.estimate import estimates
    from pytest_llmeval.views.planning import estimate_lines

    report, last = run.report, None
    with contextlib.suppress(InputError):
        last = read_report(run.path)
    cases = {test: len(share(report, test, info)) for test, info in report.tests.items()}
    cases |= {
        t: len(b.cases)
        for t, b in run.reference.baselines.items()
        if t in cases and report.tests[t].shared
    }
    found = estimates({test: n for test, n in cases.items() if n}, run.reference.baselines, last)
    return list(estimate_lines(found, report.trials, run.reference.gate.trials)) if found else []

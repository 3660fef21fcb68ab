"""Talking to the Actions runner: workflow commands, outputs and the step summary."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pytest_llmeval.files import excerpt, unwritable
from pytest_llmeval.project import relative
from pytest_llmeval.runs.report import Report
from pytest_llmeval.views import verdict_rows
from pytest_llmeval.views.terminal import inert

MAX_ANNOTATIONS = 10  # of each level, in one step
DRIFT = {"model": "the served model has changed", "calibration": "a calibration is out of date"}
Level = Literal["error", "warning", "notice"]


def log(line: str) -> None:
    _write(inert(line))


def annotate(level: Level, message: str, **properties: str | int) -> None:
    """Outside Actions it is an ordinary line."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return log(f"{level}: {message}")
    listed = ",".join(
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in ({"title": "llmeval"} | properties).items()
    )
    return _write(f"::{level} {listed}::{_escaped(message)}")


def _escaped(text: str) -> str:
    return "%0A".join(inert(line).replace("%", "%25") for line in text.split("\n"))


def _write(line: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def commands_stopped() -> Iterator[None]:
    """What is printed meanwhile is no command, whoever wrote it."""
    token = secrets.token_hex(16)
    _write(f"::stop-commands::{token}")
    try:
        yield
    finally:
        _write(f"\n::{token}::")


def annotate_verdict(report: Report, root: Path) -> None:
    """The verdict, then the worst cases, each on its line of the dataset."""
    verdict = report.gate
    if verdict.verdict != "pass":
        reasons = "\n".join(excerpt(reason, 400) for reason in verdict.reasons[:5])
        annotate("error", reasons, title=f"Quality gate {verdict_rows.HEADLINES[verdict.verdict]}")
    # A passing nightly run has no other way to catch the eye.
    drifts = dict.fromkeys(drift.kind for drift in verdict.drift)
    for kind in drifts:
        notes = [drift.note for drift in verdict.drift if drift.kind == kind]
        annotate("warning", "\n".join(notes[:5]), title=DRIFT[kind].capitalize())
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    for changes in verdict_rows.by_case(verdict.broke)[: MAX_ANNOTATIONS - max(len(drifts), 1)]:
        first, info = changes[0], report.tests.get(changes[0].test)
        if info and info.path and first.line:
            lines = [f"{verdict_rows.movement(c)}: {c.reason}" for c in changes[:5]]
            annotate(
                "error" if verdict.verdict == "blocked" else "warning",
                "\n".join([*lines, f"Output: {first.output_after}"]),
                file=relative(root / info.path, workspace),
                line=first.line,
                title=f"{verdict_rows.broke_title(verdict)}: {excerpt(first.case, 100)}",
            )


def set_outputs(**outputs: str) -> None:
    """Each value is one line."""
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if name := os.environ.get(variable):
        try:
            with Path(name).open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise unwritable(Path(name), error) from None

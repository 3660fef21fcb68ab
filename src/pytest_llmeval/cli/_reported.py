"""A report's cases as rows of a dataset."""

from pathlib import Path
from typing import Any

import typer

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.datasets import load
from pytest_llmeval.config.policy import names_test
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report


def reported(report: Report, root: Path, ids: list[str], test: str | None) -> list[dict[str, Any]]:
    """The cases with these ids, or else those that missed or failed."""
    results = [r for r in report.results if test is None or names_test(test, r.test)]
    for name in set(ids) - (known := {result.case for result in results}):
        raise InputError(f"the report has no case {name!r}. {suggestion(name, known)}")
    chosen: dict[str, Result] = {}
    for result in results:
        failed = result.status == "failed" or any(s.outcome == "miss" for s in result.scores)
        if result.case in ids or (failed and not ids):
            first = chosen.setdefault(result.case, result)
            if first.fingerprint != result.fingerprint:
                tests = f"{first.test} and {result.test}"
                raise InputError(f"{tests} have different cases {result.case!r}. Add --test.")
    if not chosen:
        raise InputError("no case in the report missed or failed. Name the cases, or check --test.")
    # A report leaves out the context and long columns, so the row comes from its file if it can.
    whole: dict[tuple[str, str], Case] = {}
    for path in {report.tests[r.test].path for r in chosen.values() if r.test in report.tests}:
        try:
            whole |= {(c.id, c.fingerprint()): c for c in (load(path, root).cases if path else ())}
        except InputError:
            continue
    rows = []
    for result in chosen.values():
        if case := whole.get((result.case, result.fingerprint)):
            rows.append(case.row())
            continue
        typer.echo(
            f"{result.case}: only its input, expected and metadata are in the report.", err=True
        )
        row = {key: getattr(result, key) for key in ("input", "expected", "metadata", "must_pass")}
        kept = {k: v for k, v in row.items() if v or (v is not None and k in ("input", "expected"))}
        rows.append({"id": result.case} | kept)
    return rows

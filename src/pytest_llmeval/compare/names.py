"""What a name on the command line stands for: a report file, a local run, a variant or a model."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec import structs

from pytest_llmeval.compare.sides import Side, column_groups, columns_of_run
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.project import RUNS
from pytest_llmeval.runs.log import RunLog, load_report, load_run
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import some
from pytest_llmeval.summary.run import CaseRow, summarise
from pytest_llmeval.summary.score_columns import columns_of, tables_of

RECENT = ("latest", "previous")


def match_run(name: str, runs: list[str]) -> str | None:
    """A run goes by its id, or by the start or end of it."""
    if name in runs:
        return name
    found = [
        run for run in runs if len(name) >= 4 and name in (run[: len(name)], run[-len(name) :])
    ]
    if len(found) > 1:
        raise InputError(f"{name!r} fits several runs: {some(found)}. Give more of the id.")
    return found[0] if found else None


def find_report(root: Path, name: str) -> Report | None:
    if Path(name).is_file():
        return load_report(Path(name), root)
    runs = sorted(path.parent.name for path in (root / RUNS).glob("*/run-main.json"))
    if name in RECENT:
        # Ids tell the time only to the second.
        last = sorted(runs[-8:], key=lambda run: RunLog(root, run).headers("main")[0].created)
        chosen = last[::-1][RECENT.index(name) :]
        return load_run(root, chosen[0]) if chosen else None
    run = match_run(name, runs)
    return load_run(root, run) if run else None


def report_side(name: str, report: Report) -> Side:
    tests = {table.test: columns_of(table, report) for table in tables_of(report)}
    # Only a grid shows outputs, so no other results need stay in memory.
    in_grids = [r.without_trace() for r in report.results if tests[r.test].column]
    report = structs.replace(report, results=in_grids)
    every_row = cache(lambda: {(row.test, row.case): row for row in summarise(report).rows})

    def rows(test: str, ids: list[str]) -> dict[str, CaseRow]:
        return {case: row for case in ids if (row := every_row().get((test, case)))}

    return Side(name, report, tests, rows, report.branch or "")


def find_sides(
    names: list[str],
    find: Callable[[str], Side | None],
    source: Callable[[], Side | None],
    source_is_named: bool,
) -> list[Side]:
    """Each name is a run that `find` knows, or a variant or model of the `source` run.

    No names means the variants and models of its first eval that has several.
    """
    find, source = cache(find), cache(source)

    def are_runs() -> bool:
        with suppress(InputError):  # a variant may be called `baseline`, or like part of an id
            return all(map(find, names))
        return False

    if names and not source_is_named and are_runs():
        return list(filter(None, map(find, names)))
    run = source()
    columns, groups = (columns_of_run(run), column_groups(run)) if run else ({}, [])
    if not (names or groups):
        raise InputError(
            "the run has no test with several `variants=` or `models=`. Name what to compare, as "
            "in `llmeval compare previous latest`."
        )
    sides = []
    for name in names or groups[0]:
        if (side := columns.get(name) or find(name)) is None:
            hint = (
                suggestion(name, columns) if columns else "`llmeval history list` shows the runs."
            )
            raise InputError(
                f"no report file, run, version, variant or model is named {name!r}. {hint}"
            )
        sides.append(side)
    return _without_other_evals(sides) if all(side.is_column for side in sides) else sides


def _without_other_evals(sides: list[Side]) -> list[Side]:
    """Another eval may happen to give one of its variants the same name."""
    uses = Counter(test for side in sides for test in side.tests)
    return [replace(s, tests={t: own for t, own in s.tests.items() if uses[t] > 1}) for s in sides]

"""What a name on the command line stands for: a report file, a local run or a model."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from pytest_llmeval.compare.comparison import Variant
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.project import RUNS
from pytest_llmeval.runs.log import RunLog, load_report, load_run
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import some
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


def report_variant(name: str, report: Report) -> Variant:
    tests = {table.test: columns_of(table, report) for table in tables_of(report)}
    return Variant(name, replace(report, results=[]), tests, report.branch or "")


def find_variants(
    names: list[str], find: Callable[[str], Variant | None], source: Callable[[], Variant | None]
) -> list[Variant]:
    """What `find` does not know is a model of the `source` run. No names means all its models."""
    found = [find(name) for name in names]
    run = None if names and all(found) else source()
    models = run.by_model() if run else {}
    if not names and len(models) < 2:
        raise InputError(
            "the run has no test with several `models=`. Name what to compare, as in "
            "`llmeval compare previous latest`."
        )
    variants = []
    for name, known in zip(names, found, strict=True):
        if (variant := known or models.get(name)) is None:
            hint = suggestion(name, models) if models else "`llmeval history list` shows the runs."
            raise InputError(f"no report file, run, version or model is named {name!r}. {hint}")
        variants.append(variant)
    return variants or [*models.values()]

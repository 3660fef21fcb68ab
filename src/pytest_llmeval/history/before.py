"""A case's output in the baseline that the gate used: whole in a stored run, or else its start."""

import math
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes
from pytest_llmeval.gate.baseline import baseline_mark, baseline_path, kept_excerpt, parse_baselines
from pytest_llmeval.history.cases import Case, find_case
from pytest_llmeval.history.schema import cases, runs, sheets
from pytest_llmeval.history.store import History, Run
from pytest_llmeval.summary.score_columns import number_for

_TRIED = 20  # updates that are searched for the one that wrote a case


def baseline_of(
    history: History, run: Run, case: Case, mark: str | None
) -> tuple[Run, Case] | None:
    """The run behind the baseline that the gate used, whose `mark` it noted, and its case."""
    test, id = case.row.test, case.row.case
    having = sa.select(cases.c.run_id).where(cases.c.key == number_for(test, id))
    updates = runs.c.wrote_baseline, runs.c.created < run.created, runs.c.id.in_(having)
    marked = runs.c.id.in_(sa.select(sheets.c.run_id).where(sheets.c.baseline == mark))
    exact = history.runs(*updates, marked, limit=1) if mark else []
    # A baseline that has been added to is no one run's, so there the case itself has to tell.
    for other in exact or (history.runs(*updates, limit=_TRIED) if case.row.was else ()):
        old = find_case(history, other, test, id, traces=False)
        if old and (exact or _is_baseline_of(old, case)):
            return other, old
    return None


def excerpt_in_baseline(root: Path, case: Case, mark: str | None) -> str | None:
    """A run keeps it only for a case that moved. For the rest, baselines/ may still have it."""
    first = baseline_path(root, case.row.test)
    files = ((path, path.stat()) for path in sorted(first.parent.glob(f"{first.stem}*.json")))
    stamps = tuple((path, stat.st_mtime_ns, stat.st_size) for path, stat in files)
    return _excerpts(stamps).get(mark, {}).get((case.row.case, case.results[0].fingerprint))


@lru_cache(8)
def _excerpts(
    stamps: tuple[tuple[Path, int, int], ...],
) -> dict[str | None, dict[tuple[str, str], str]]:
    """By a baseline's mark, then by a case's id and fingerprint."""
    try:
        baselines = parse_baselines({path: read_bytes(path) for path, _, _ in stamps})
    except InputError:
        return {}  # the gate reports it
    return {
        baseline_mark(baseline): {(c.id, c.fingerprint): c.excerpt for c in baseline.cases}
        for baseline in baselines.values()
    }


def _is_baseline_of(old: Case, case: Case) -> bool:
    values = {mean.metric: mean.value for mean in old.row.scores}
    return (
        old.results[0].fingerprint == case.results[0].fingerprint
        and kept_excerpt(old.results) == case.row.was
        and all(
            (value := values.get(mean.metric)) is not None
            and math.isclose(value, mean.before, abs_tol=1e-9)
            for mean in case.row.scores
            if mean.before is not None
        )
    )

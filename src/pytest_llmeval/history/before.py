"""The stored run that has a case's whole outputs, of which a baseline keeps only the start."""

import math

import sqlalchemy as sa

from pytest_llmeval.gate.baseline import kept_excerpt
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

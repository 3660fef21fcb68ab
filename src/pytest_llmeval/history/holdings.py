"""Tells the checkout which of its logs the history has imported or named, so that pruning knows."""

from contextlib import suppress

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.history.baselines import IS_AUTOMATIC
from pytest_llmeval.history.schema import deleted, runs, versions
from pytest_llmeval.history.store import History
from pytest_llmeval.project import RUNS
from pytest_llmeval.runs.holdings import Holdings, write_holdings
from pytest_llmeval.runs.log import RunLog


def note_holdings(history: History) -> None:
    root = history.root
    if not (local := {path.name for path in (root / RUNS).glob("*")}):
        return
    recent = runs.c.run >= min(local)
    with history.database.reading() as connection:
        rows = connection.execute(
            sa.select(runs.c.run, runs.c.finished, runs.c.log_size).where(recent)
        )
        imported = {
            run
            for run, finished, size in rows
            if run in local and (finished or size == RunLog(root, run).extent()[0])
        }
        imported.update(connection.scalars(sa.select(deleted.c.run)))
        by_users = sa.select(runs.c.run).join_from(runs, versions).where(~IS_AUTOMATIC)
        named = set(connection.scalars(by_users))
    with suppress(InputError):  # a checkout that cannot be written is not pruned either
        write_holdings(root, history.database.given_url, Holdings(imported & local, named & local))

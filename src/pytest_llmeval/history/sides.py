"""Stored runs as sides of a comparison."""

from functools import partial

import msgspec
import sqlalchemy as sa

from pytest_llmeval.compare.sides import Side
from pytest_llmeval.history.schema import cases, runs, sheets
from pytest_llmeval.history.store import History, Run
from pytest_llmeval.summary.run import CaseRow
from pytest_llmeval.summary.score_columns import ScoreColumns, number_for


def find_side(history: History, name: str) -> Side | None:
    run = history.get(name) if name == "baseline" else history.find(name)
    return None if run is None else _side(history, name, run)


def newest_with_columns(history: History) -> Side | None:
    """The newest run that has several variants or models."""
    several = sa.select(sheets.c.run_id).where(sheets.c.model.is_not(None))
    several = several.group_by(sheets.c.run_id).having(sa.func.count(sheets.c.model.distinct()) > 1)
    found = history.runs(runs.c.id.in_(several), limit=1)
    return _side(history, found[0].run, found[0]) if found else None


def _side(history: History, name: str, run: Run) -> Side:
    query = sa.select(sheets.c.data).where(sheets.c.run_id == run.id).order_by(sheets.c.place)
    with history.database.reading() as connection:
        found = [msgspec.msgpack.decode(d, type=ScoreColumns) for d in connection.scalars(query)]
    label = " ".join(filter(None, [run.branch, (run.commit or "")[:7]]))
    tests = {columns.test: columns for columns in found}
    return Side(name, history.summary(run), tests, partial(_rows, history, run), label)


def _rows(history: History, run: Run, test: str, ids: list[str]) -> dict[str, CaseRow]:
    named = {number_for(test, case): case for case in ids}
    query = sa.select(cases.c.key, cases.c.outline)
    query = query.where(cases.c.run_id == run.id, cases.c.key.in_(named))
    with history.database.reading() as connection:
        return {named[key]: msgspec.convert(row, CaseRow) for key, row in connection.execute(query)}

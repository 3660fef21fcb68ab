"""Puts reports into the history. Each goes in whole or not at all, and only once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.history import archive, schema
from pytest_llmeval.history.packing import Identity, Packed, Part, identify
from pytest_llmeval.history.schema import deleted, headers, runs
from pytest_llmeval.history.store import History
from pytest_llmeval.history.versions import name_baselines
from pytest_llmeval.runs.attachment_uses import note_uses
from pytest_llmeval.runs.report import Report

Action = Literal["added", "updated", "unchanged"]
_BATCH = 2000  # rows


def add_report(history: History, report: Report, log_size: int | None = None) -> tuple[str, Action]:
    """Returns the id under which the run is kept."""
    identity = identify(report)
    with history.database.reading() as connection:
        name, action, known = _decide(history, connection, report, identity)
    if action == "unchanged" and log_size is None:
        return name, action
    packed = Packed(report)
    with history.database.writing() as connection:
        done = write_run(history, connection, packed, identity, log_size)
        name_baselines(history, connection)
    if known and known.archive and done == (name, "updated"):  # its traces are in the tables again
        archive.remove(history.root, known.archive)
    return done


def _decide(
    history: History, connection: sa.Connection, report: Report, identity: Identity
) -> tuple[str, Action, sa.Row[Any] | None]:
    """A run gives way only to a fuller form of itself: its end, all of its shards, or the
    verdict against a base, which is the one that guards a merge.

    Other results under a known id get an id of their own, so that no import loses any.
    """
    size, finished = len(report.results), report.complete or report.seconds is not None
    whole = report.complete and not report.lacks_shards
    for name in (identity.run, f"{identity.run}-{identity.digest[:8]}"):
        query = sa.select(runs).where(runs.c.project_id == history.project_id, runs.c.run == name)
        if (known := connection.execute(query).first()) is None:
            return name, "added", None
        if known.digest == identity.digest and (known.finished or not finished):
            base = sa.select(headers.c.summary["gate", "base"].as_string())
            own = headers.c.run_id == known.id
            firmer = report.gate.base and not connection.scalar(base.where(own))
            return name, "updated" if firmer else "unchanged", known
        if not known.whole and (
            size > known.results or (size == known.results and not known.finished)
        ):
            return name, "updated", known
        if not whole and size < known.results:
            return name, "unchanged", known
    raise InputError(f"the history holds other results as {name}. Give the report a new `run`.")


def write_run(
    history: History,
    connection: sa.Connection,
    packed: Packed,
    identity: Identity,
    log_size: int | None = None,
) -> tuple[str, Action]:
    name, action, known = _decide(history, connection, packed.report, identity)
    values: dict[str, object] = {"log_size": log_size}
    if action != "unchanged":
        values |= {**packed.run(), "digest": identity.digest}
    if known is None:
        project = history.claim_project(connection)
        made = connection.execute(runs.insert().values(project_id=project, run=name, **values))
        assert made.inserted_primary_key
        id = int(made.inserted_primary_key[0])
        connection.execute(
            deleted.delete().where(deleted.c.project_id == project, deleted.c.run == name)
        )
    else:
        id = known.id
        connection.execute(runs.update().where(runs.c.id == id).values(values))
    if action == "updated":
        for table in schema.PARTS:
            connection.execute(table.delete().where(table.c.run_id == id))
    if action != "unchanged":
        note_uses(history.attachments_note(name), packed.report)
        _insert(history, connection, packed.parts(id, name))
        if len(packed.report.results) > _BATCH and not history.database.is_sqlite:
            # Until autovacuum comes by, the planner would take this run for a small one.
            tables = ", ".join(table.name for table in (runs, *schema.PARTS))
            connection.exec_driver_sql(f"ANALYZE {tables}")
    return name, action


def _insert(history: History, connection: sa.Connection, parts: Iterable[Part]) -> None:
    batches: dict[sa.Table, list[tuple[object, ...]]] = defaultdict(list)
    for table, row in parts:
        (batch := batches[table]).append(row)
        if len(batch) >= _BATCH:
            history.database.insert(connection, table, batches.pop(table))
    for table, rows in batches.items():
        history.database.insert(connection, table, rows)

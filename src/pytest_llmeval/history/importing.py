"""Puts reports into the history. Each goes in whole or not at all, and only once."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.history import location, schema
from pytest_llmeval.history.database import Database, Unavailable
from pytest_llmeval.history.packing import Identity, Packed, Row, identify
from pytest_llmeval.history.schema import deleted, runs
from pytest_llmeval.history.store import History
from pytest_llmeval.history.versions import name_baselines
from pytest_llmeval.project import RUNS
from pytest_llmeval.runs.log import RunLog, load_run
from pytest_llmeval.runs.report import Report

Action = Literal["added", "updated", "unchanged"]
_BATCH = 2000  # rows
_QUIET = 60  # seconds without a write, after which a large unfinished log counts as killed
_SMALL_LOG = 1 << 20


def add_report(history: History, report: Report, log_size: int | None = None) -> tuple[str, Action]:
    """Returns the id under which the run is kept."""
    identity = identify(report)
    with history.database.reading() as connection:
        name, action, _ = _decide(history, connection, report, identity)
    if action == "unchanged" and log_size is None:
        return name, action
    packed = Packed(report)
    with history.database.writing() as connection:
        done = write_run(history, connection, packed, identity, log_size)
        name_baselines(history, connection)
        return done


def _decide(
    history: History, connection: sa.Connection, report: Report, identity: Identity
) -> tuple[str, Action, int | None]:
    """A run gives way only to a fuller form of itself: its end, or all of its shards.

    Other results under a known id get an id of their own, so that no import loses any.
    """
    size, finished = len(report.results), report.complete or report.seconds is not None
    whole = report.complete and len(report.shards) >= (report.shard_count or 0)
    for name in (identity.run, f"{identity.run}-{identity.digest[:8]}"):
        query = sa.select(runs).where(runs.c.project_id == history.project_id, runs.c.run == name)
        if (known := connection.execute(query).first()) is None:
            return name, "added", None
        if known.digest == identity.digest and (known.finished or not finished):
            return name, "unchanged", known.id
        if not known.whole and (
            size > known.results or (size == known.results and not known.finished)
        ):
            return name, "updated", known.id
        if not whole and size < known.results:
            return name, "unchanged", known.id
    raise InputError(f"the history holds other results as {name}. Give the report a new `run`.")


def write_run(
    history: History,
    connection: sa.Connection,
    packed: Packed,
    identity: Identity,
    log_size: int | None = None,
) -> tuple[str, Action]:
    name, action, id = _decide(history, connection, packed.report, identity)
    values: Row = {"log_size": log_size}
    if action != "unchanged":
        values |= {**packed.run(), "digest": identity.digest}
    if id is None:
        project = history.claim_project(connection)
        made = connection.execute(runs.insert().values(project_id=project, run=name, **values))
        assert made.inserted_primary_key
        id = int(made.inserted_primary_key[0])
        connection.execute(
            deleted.delete().where(deleted.c.project_id == project, deleted.c.run == name)
        )
    else:
        connection.execute(runs.update().where(runs.c.id == id).values(values))
    if action == "updated":
        for table in schema.PARTS:
            connection.execute(table.delete().where(table.c.run_id == id))
    if action != "unchanged":
        _insert(connection, id, packed.parts(name))
        if len(packed.report.results) > _BATCH and not history.database.is_sqlite:
            # Until autovacuum comes by, the planner would take this run for a small one.
            tables = ", ".join(table.name for table in (runs, *schema.PARTS))
            connection.exec_driver_sql(f"ANALYZE {tables}")
    return name, action


def _insert(connection: sa.Connection, id: int, parts: Iterable[tuple[sa.Table, Row]]) -> None:
    batches: dict[sa.Table, list[Row]] = defaultdict(list)
    for table, row in parts:
        row["run_id"] = id
        batches[table].append(row)
        if len(batches[table]) >= _BATCH:
            connection.execute(table.insert(), batches.pop(table))
    for table, rows in batches.items():
        connection.execute(table.insert(), rows)


class LocalRuns:
    """Brings the runs under .llmeval/runs/ into the checkout's own project."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.problems: dict[str, str] = {}  # by run
        self._settled: set[str] = set()
        self._lock = threading.Lock()

    def sync(self, skip: str | None = None) -> None:
        """`skip` is a run that is known to be going on."""
        history, folder = self.history, self.history.root / RUNS
        with self._lock:
            names = {p.name for p in folder.iterdir()} - self._settled if folder.is_dir() else set()
            if not names - {skip}:
                return
            with history.database.reading() as connection:
                gone = sa.select(deleted.c.run).where(deleted.c.project_id == history.project_id)
                self._settled.update(connection.scalars(gone))
                query = sa.select(runs.c.run, runs.c.finished, runs.c.log_size)
                rows = connection.execute(
                    query.where(runs.c.project_id == history.project_id)
                ).all()
            self._settled.update(row.run for row in rows if row.finished)
            sizes = {row.run: row.log_size for row in rows}
            for name in sorted(names - self._settled - {skip}):
                try:
                    self._take(name, sizes.get(name))
                    self.problems.pop(name, None)
                except Unavailable:
                    raise
                except (InputError, OSError) as error:  # one bad log must not hide the others
                    self.problems[name] = f"The run {name} was not imported: {error}"

    def _take(self, name: str, known_size: int | None) -> None:
        log = RunLog(self.history.root, name)
        if not (log.folder / "run-main.json").is_file():
            return
        files = [entry.stat() for entry in os.scandir(log.folder) if entry.name[0] != "."]
        size, written = sum(f.st_size for f in files), max(f.st_mtime for f in files)
        if size == known_size:
            return
        finished = log.headers("main")[0].seconds is not None
        if not finished and size > _SMALL_LOG and time.time() - written < _QUIET:
            return
        report = load_run(self.history.root, name)
        if report and report.seconds is not None:
            add_report(self.history, report)
            self._settled.add(name)
        elif report and report.results:
            add_report(self.history, report, size)


def open_history(
    root: Path, url: str | None, project: str | None = None
) -> tuple[History, LocalRuns]:
    """The project asked for, and what keeps the checkout's own up to date."""
    own = History(Database(root, url), root, location.own_project(root, url))
    return History(own.database, root, project or own.project), LocalRuns(own)

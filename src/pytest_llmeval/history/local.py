"""Brings the runs under .llmeval/runs/ into the checkout's own project."""

import os
import re
import threading
import time
from pathlib import Path

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.history import location
from pytest_llmeval.history.database import Database, Unavailable
from pytest_llmeval.history.holdings import note_holdings
from pytest_llmeval.history.importing import add_report
from pytest_llmeval.history.schema import deleted, runs
from pytest_llmeval.history.store import History
from pytest_llmeval.project import RUNS
from pytest_llmeval.runs.holdings import mark_file
from pytest_llmeval.runs.log import RunLog, load_run
from pytest_llmeval.runs.sources import git

_QUIET = 60  # seconds without a write, after which a large unfinished log counts as killed
_SMALL_LOG = 1 << 20


class LocalRuns:
    def __init__(self, history: History, url: str | None) -> None:
        self.history = history
        self.problems: dict[str, str] = {}  # by run
        # Other people read a server's database, so it gets only the runs that were made for it.
        self._shared = None if history.database.is_sqlite else url
        self._settled: set[str] = set()
        self._sizes: dict[str, int] = {}  # of unfinished logs, when they were last read
        self._lock = threading.Lock()

    def sync(self, skip: str | None = None) -> None:
        """The newest first. `skip` is a run that is known to be going on."""
        history, folder = self.history, self.history.root / RUNS
        with self._lock:
            names = {path.name for path in folder.glob("*")} - self._settled - {skip}
            self.problems = {name: self.problems[name] for name in names & self.problems.keys()}
            if url := self._shared:
                names = {name for name in names if mark_file(folder / name, url).exists()}
            if all(
                self._sizes.get(name) == RunLog(history.root, name).extent()[0] for name in names
            ):
                return  # without asking the database, which may be far away
            with history.database.reading() as connection:
                gone = sa.select(deleted.c.run).where(deleted.c.project_id == history.project_id)
                self._settled.update(connection.scalars(gone))
                query = sa.select(runs.c.run, runs.c.finished, runs.c.log_size)
                rows = connection.execute(
                    query.where(runs.c.project_id == history.project_id)
                ).all()
            self._settled.update(row.run for row in rows if row.finished)
            self._sizes |= {row.run: row.log_size for row in rows if row.log_size}
            for name in sorted(names - self._settled, reverse=True):
                try:
                    self._take(name)
                    self.problems.pop(name, None)
                except Unavailable:
                    raise
                except (InputError, OSError) as error:  # one bad log must not hide the others
                    self.problems[name] = f"The run {name} was not imported: {error}"
            note_holdings(history)

    def _take(self, name: str) -> None:
        log = RunLog(self.history.root, name)
        size, written = log.extent()
        if size == self._sizes.get(name):
            return
        going = size > _SMALL_LOG and time.time() - written < _QUIET
        if going and any(header.seconds is None for header in log.headers("main")):
            return
        report = load_run(self.history.root, name)
        if report and report.seconds is not None:
            add_report(self.history, report)
            self._settled.add(name)
        elif report and report.results:
            add_report(self.history, report, size)
        self._sizes[name] = size


def _own_project(root: Path, url: str | None) -> str:
    """In a database that checkouts share, every clone of a repository must come to one name."""
    if name := os.environ.get(location.PROJECT_VARIABLE):
        return name
    if not url:
        return location.DEFAULT_PROJECT
    origin, folder = (
        os.fsdecode(git(root, *question) or b"").strip().rstrip("/")
        for question in (("remote", "get-url", "origin"), ("rev-parse", "--show-prefix"))
    )
    repository = re.split("[/:]", origin)[-1].removesuffix(".git")
    return f"{repository}/{folder}".rstrip("/") if repository else root.resolve().name


def open_history(
    root: Path, url: str | None, project: str | None = None
) -> tuple[History, LocalRuns]:
    """The project asked for, and what keeps the checkout's own up to date."""
    own = History(Database(root, url), root, _own_project(root, url))
    return History(own.database, root, project or own.project), LocalRuns(own, url)

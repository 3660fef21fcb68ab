"""One project's history, and its runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from pytest_llmeval.compare.names import RECENT, match_run
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.history import schema
from pytest_llmeval.history.baselines import baseline_runs
from pytest_llmeval.history.database import Database, storable
from pytest_llmeval.history.schema import NEWEST_FIRST, projects, runs, versions
from pytest_llmeval.runs.attachment_uses import history_note
from pytest_llmeval.summary.run import RunSummary

T = TypeVar("T")
PAGE = 50


class NotFound(InputError):
    """No run, version or case has the name that was asked for."""


class Run(msgspec.Struct):
    """A row of `runs`, with the names of its versions."""

    id: int
    run: str
    created: str
    verdict: str
    finished: bool
    whole: bool
    wrote_baseline: bool
    commit: str | None
    branch: str | None
    cases: int
    broke: int
    fixed: int
    quality: float | None
    cost: float | None
    latency: float | None
    archive: str | None
    versions: list[str] = []

    @property
    def extent(self) -> str:
        """Why it is not whole: it was killed, it lacks results, or it was asked for only some."""
        if self.whole:
            return ""
        return (
            "unfinished"
            if not self.finished
            else "incomplete"
            if self.verdict == "unjudged"
            else "partial"
        )


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    page: int  # from 1
    more: bool


@dataclass(frozen=True)
class History:
    database: Database
    root: Path
    project: str

    def __post_init__(self) -> None:
        if not self.project.isprintable() or not 0 < len(self.project) <= 100:
            raise InputError("a project's name is 1 to 100 printable characters.")

    @property
    def project_id(self) -> sa.ScalarSelect[int]:
        return sa.select(projects.c.id).where(projects.c.name == self.project).scalar_subquery()

    def claim_project(self, connection: sa.Connection) -> int:
        """Its id. A project exists from its first write."""
        if (known := connection.scalar(sa.select(self.project_id))) is not None:
            return int(known)
        made = connection.execute(projects.insert().values(name=self.project))
        assert made.inserted_primary_key
        return int(made.inserted_primary_key[0])

    def attachments_note(self, run: str) -> Path:
        return history_note(self.root, self.database.given_url or "", self.project, run)

    def baseline_runs(self, connection: sa.Connection) -> list[int]:
        return baseline_runs(connection, self.root, self.project_id)

    def projects(self) -> list[str]:
        with self.database.reading() as connection:
            return sorted(connection.scalars(sa.select(projects.c.name)))

    def runs(
        self, *where: sa.ColumnElement[bool], limit: int | None = None, offset: int = 0
    ) -> list[Run]:
        """The newest first."""
        columns = (runs.c[name] for name in Run.__struct_fields__[:-1])
        query = sa.select(*columns).where(runs.c.project_id == self.project_id, *where)
        named = sa.select(versions.c.run_id, versions.c.name).order_by(versions.c.name)
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(*NEWEST_FIRST).limit(limit).offset(offset))
            found = {row.id: Run(*row) for row in rows}
            for id, name in connection.execute(
                named.where(versions.c.project_id == self.project_id)
            ):
                if id in found:
                    found[id].versions.append(name)
        return list(found.values())

    def page(self, page: int = 1, verdict: str = "", branch: str = "") -> Page[Run]:
        asked = {runs.c.verdict: verdict, runs.c.branch: branch}
        where = [column == storable(value) for column, value in asked.items() if value]
        found = self.runs(*where, limit=PAGE + 1, offset=(page - 1) * PAGE)
        return Page(found[:PAGE], page, len(found) > PAGE)

    def branches(self) -> list[str]:
        """Those with the newest runs."""
        query = sa.select(runs.c.branch).where(
            runs.c.project_id == self.project_id, runs.c.branch != ""
        )
        newest = query.group_by(runs.c.branch).order_by(sa.func.max(runs.c.created).desc())
        with self.database.reading() as connection:
            return list(connection.scalars(newest.limit(PAGE)))

    def find(self, name: str) -> Run | None:
        """By a version's name, a run's id or a part of it, `latest`, `previous` or `baseline`."""
        name = storable(name)
        if name in RECENT:
            return _first(self.runs(runs.c.finished, limit=1, offset=RECENT.index(name)))
        if name == "baseline":
            with self.database.reading() as connection:
                ids = self.baseline_runs(connection)
            return _first(self.runs(runs.c.id.in_(ids[:1])))
        if exact := self.runs(runs.c.run == name):
            return exact[0]
        named = sa.select(versions.c.run_id).where(versions.c.name == name)
        if version := self.runs(runs.c.id.in_(named)):
            return version[0]
        near = {run.run: run for run in self.runs(runs.c.run.contains(name, autoescape=True))}
        return near.get(match_run(name, list(near)) or "")

    def get(self, name: str) -> Run:
        if (run := self.find(name)) is None and name == "baseline":
            raise NotFound(
                "the run that wrote the baseline is not in this history. Import its report, or "
                "run `llmeval baseline update`."
            )
        if run is None:
            known = [name for run in self.runs() for name in run.versions]
            hint = suggestion(name, known) if known else "`llmeval history list` shows the runs."
            raise NotFound(f"no run or version is named {name[:100]!r}. {hint}")
        return run

    def summary(self, run: Run) -> RunSummary:
        query = sa.select(schema.headers.c.summary).where(schema.headers.c.run_id == run.id)
        with self.database.reading() as connection:
            return msgspec.convert(connection.scalar(query), RunSummary)


def _first(found: list[Run]) -> Run | None:
    return found[0] if found else None

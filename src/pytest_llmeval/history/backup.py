"""The whole history as one file, which either kind of database can restore.

It is JSONL in gzip: a line that lists the projects, then each run's report, archived traces too.
"""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from msgspec.structs import asdict

from pytest_llmeval.documents import read_stored
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json, write_atomic
from pytest_llmeval.history.cases import whole_report
from pytest_llmeval.history.importing import write_run
from pytest_llmeval.history.location import DEFAULT_PROJECT
from pytest_llmeval.history.packing import Identity, Packed, identify, one_line
from pytest_llmeval.history.schema import deleted, projects, runs, versions
from pytest_llmeval.history.store import History
from pytest_llmeval.runs.records import Record
from pytest_llmeval.runs.report import FORMAT as REPORTS
from pytest_llmeval.runs.report import Report, upgraded

FORMAT = 1
_REMEDY = "Give a whole file from `llmeval history backup`."


class SavedVersion(Record):
    name: str
    run: str
    description: str
    commit: str | None
    protected: bool


class SavedProject(Record):
    name: str
    runs: list[str]
    versions: list[SavedVersion]
    deleted: list[str]


class Contents(Record):
    format: int
    projects: list[SavedProject]


def back_up(history: History, path: Path) -> Contents:
    """Every project, as of one moment."""
    history.database.refuse_own_file(path)
    with history.database.reading() as connection:
        listed = connection.execute(sa.select(projects).order_by(projects.c.name)).all()
        ids = [_runs(connection, project.id) for project in listed]
        saved = [
            _saved(connection, project.id, project.name, list(own))
            for project, own in zip(listed, ids, strict=True)
        ]
        contents = Contents(FORMAT, saved)

        def members() -> Iterator[bytes]:
            yield gzip.compress(one_line(to_json(contents)))
            for id in (id for own in ids for id in own.values()):
                yield gzip.compress(one_line(to_json(whole_report(history, connection, id))), 3)

        write_atomic(path, members())
    return contents


def _runs(connection: sa.Connection, project: int) -> dict[str, int]:
    query = sa.select(runs.c.run, runs.c.id).where(runs.c.project_id == project)
    return {r.run: r.id for r in connection.execute(query.order_by(runs.c.created, runs.c.run))}


def _saved(connection: sa.Connection, id: int, name: str, own: list[str]) -> SavedProject:
    v = versions.c
    named = sa.select(v.name, runs.c.run, v.description, v.commit, v.protected).join_from(
        versions, runs
    )
    rows = connection.execute(named.where(v.project_id == id).order_by(v.name))
    gone = connection.scalars(sa.select(deleted.c.run).where(deleted.c.project_id == id))
    return SavedProject(name, own, [SavedVersion(*row) for row in rows], sorted(gone))


def restore(history: History, path: Path) -> tuple[Contents, list[str]]:
    """Add what the history lacks: all of it, or none. Also returns notes for the user.

    A checkout's own history goes to `history.project`, and other projects keep their names.
    """
    try:
        with gzip.open(path) as file, history.database.writing() as connection:
            contents = read_stored(file.readline(), Contents, FORMAT, path, _REMEDY)
            lines = enumerate(file, 2)
            notes: list[str] = []
            for project in contents.projects:
                project.name = history.project if project.name == DEFAULT_PROJECT else project.name
                into, names = History(history.database, history.root, project.name), {}
                for name in project.runs:
                    number, line = next(lines, (0, b""))
                    if not line:
                        raise EOFError
                    report = upgraded(read_stored(line, Report, REPORTS, path, _REMEDY, number))
                    identity = Identity(name, identify(report).digest)
                    names[name], _ = write_run(into, connection, Packed(report), identity)
                notes += _restore_names(into, connection, project, names)
            file.read()  # a member's checksum is tested at its end
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"is no backup, or is cut short. {_REMEDY}", path) from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.", path) from None
    return contents, notes


def _restore_names(
    history: History, connection: sa.Connection, project: SavedProject, names: dict[str, str]
) -> Iterator[str]:
    id = history.claim_project(connection)
    here, present = _saved(connection, id, "", []), _runs(connection, id)
    known = {version.name: version for version in here.versions}
    for version in project.versions:
        run = names.get(version.run)
        if run and version.name not in known:
            row = asdict(version) | {"project_id": id, "run_id": present[run]}
            del row["run"]
            connection.execute(versions.insert().values(row))
        elif run and known[version.name].run == run:
            if version.protected:
                own = versions.c.project_id == id, versions.c.name == version.name
                connection.execute(versions.update().where(*own).values(protected=True))
        else:
            yield f"The version {version.name} names another run here, and was left as it is."
    for run in set(project.deleted) - {*here.deleted, *present}:
        connection.execute(deleted.insert().values(project_id=id, run=run))

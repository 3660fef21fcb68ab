"""The whole history as one file, which either kind of database can restore.

It is JSONL in gzip: a line that lists the projects, then each run's report, archived traces too.
In format 2 a line follows that lists the runs' attachments, and then a line with each.
"""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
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
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.project import ATTACHMENTS, state_folder
from pytest_llmeval.runs.attachment_uses import references_in
from pytest_llmeval.runs.records import Record
from pytest_llmeval.runs.report import FORMAT as REPORTS
from pytest_llmeval.runs.report import Report, upgraded

FORMAT = 2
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


class SavedAttachments(Record):
    format: int
    references: list[str]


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
        store = Store(history.root)
        contents = Contents(FORMAT if store.files() else 1, saved)

        def members() -> Iterator[bytes]:
            yield gzip.compress(one_line(to_json(contents)))
            references: set[str] = set()
            for id in (id for own in ids for id in own.values()):
                report = whole_report(history, connection, id)
                references |= references_in(report) if contents.format > 1 else set()
                yield gzip.compress(one_line(to_json(report)), 3)
            if contents.format > 1:
                yield from (gzip.compress(line, 1) for line in _attachment_lines(store, references))

        write_atomic(path, members())
    return contents


def _attachment_lines(store: Store, references: set[str]) -> Iterator[bytes]:
    files = {store.path(name): name for name in sorted(references) if store.has(name)}
    yield one_line(to_json(SavedAttachments(FORMAT, list(files.values()))))
    yield from (one_line(to_json(path.read_bytes())) for path in files if path)


def _restore_attachments(store: Store, lines: Iterator[tuple[int, bytes]], path: Path) -> None:
    number, line = _next(lines)
    for reference in read_stored(line, SavedAttachments, FORMAT, path, _REMEDY, number).references:
        number, line = _next(lines)
        try:
            store.put(reference, msgspec.json.decode(line, type=bytes))
        except msgspec.DecodeError:
            raise InputError(f"holds no attachment here. {_REMEDY}", path, number) from None


def _next(lines: Iterator[tuple[int, bytes]]) -> tuple[int, bytes]:
    if found := next(lines, None):
        return found
    raise EOFError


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
            if contents.format > 1:  # each run then notes which attachments it has
                state_folder(history.root)
                (history.root / ATTACHMENTS).mkdir(exist_ok=True)
            for project in contents.projects:
                project.name = history.project if project.name == DEFAULT_PROJECT else project.name
                into, names = History(history.database, history.root, project.name), {}
                for name in project.runs:
                    number, line = _next(lines)
                    report = upgraded(read_stored(line, Report, REPORTS, path, _REMEDY, number))
                    identity = Identity(name, identify(report).digest)
                    names[name], _ = write_run(into, connection, Packed(report), identity)
                notes += _restore_names(into, connection, project, names)
            if contents.format > 1:
                _restore_attachments(Store(history.root), lines, path)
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

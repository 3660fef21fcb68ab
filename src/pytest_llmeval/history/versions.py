"""Named versions, and what is protected from deletion."""

import shutil

import msgspec
import sqlalchemy as sa

from pytest_llmeval.compare.names import RECENT, match_run
from pytest_llmeval.errors import InputError
from pytest_llmeval.history import archive, schema
from pytest_llmeval.history.baselines import VERSION_DESCRIPTION, VERSION_PREFIX
from pytest_llmeval.history.database import storable
from pytest_llmeval.history.holdings import note_holdings
from pytest_llmeval.history.schema import runs, versions
from pytest_llmeval.history.store import History, NotFound, Run
from pytest_llmeval.project import REPORT, RUNS, run_id_in
from pytest_llmeval.runs.pruning import delete_unused_attachments

MAX_NAME, MAX_DESCRIPTION = 100, 2000


class Refused(InputError):
    """What was asked would delete something protected, or replace a version."""


class Version(msgspec.Struct):
    name: str
    description: str
    commit: str | None
    protected: bool  # by the user
    baseline: bool  # which protects it too
    run: Run


def name_baselines(history: History, connection: sa.Connection) -> None:
    """Give each baseline's run a version, if it has none."""
    unnamed = runs.c.id.not_in(sa.select(versions.c.run_id))
    query = sa.select(runs).where(runs.c.id.in_(history.baseline_runs(connection)), unnamed)
    for run in connection.execute(query).all():
        names = (f"{VERSION_PREFIX}{part}" for part in (run.run[-8:], run.run, run.id))
        if name := next((n for n in names if not _find(history, connection, n)), None):
            row = {"name": name, "run_id": run.id, "commit": run.commit, "protected": False}
            row |= {"project_id": run.project_id, "description": VERSION_DESCRIPTION}
            connection.execute(versions.insert().values(row))


def list_versions(history: History) -> list[Version]:
    """Those of the newest runs first."""
    with history.database.reading() as connection:
        query = sa.select(versions).where(versions.c.project_id == history.project_id)
        rows = {row.name: row for row in connection.execute(query)}
        baselines = history.baseline_runs(connection)
    return [
        Version(name, row.description, row.commit, row.protected, run.id in baselines, run)
        for run in history.runs(runs.c.id.in_(sa.select(versions.c.run_id)))
        for name in run.versions
        if (row := rows.get(name))
    ]


def add_version(
    history: History,
    name: str,
    run: Run,
    description: str = "",
    commit: str | None = None,
    protected: bool = False,
) -> None:
    _check_name(history, name)
    _check_lengths(description, commit)
    with history.database.writing() as connection:
        _check_free(history, connection, name)
        connection.execute(
            versions.insert().values(
                project_id=history.claim_project(connection),
                name=name,
                run_id=run.id,
                description=storable(description),
                commit=storable(commit) if commit else run.commit,
                protected=protected,
            )
        )
    note_holdings(history)


def edit_version(
    history: History,
    name: str,
    new_name: str | None = None,
    description: str | None = None,
    protected: bool | None = None,
) -> None:
    """What is None stays as it is."""
    changes: dict[str, object] = {}
    if new_name is not None and new_name != name:
        _check_name(history, new_name)
        changes["name"] = new_name
    if description is not None:
        _check_lengths(description)
        changes["description"] = storable(description)
    if protected is not None:
        changes["protected"] = protected
    with history.database.writing() as connection:
        _get(history, connection, name)
        if new_name and new_name != name:
            _check_free(history, connection, new_name)
        if changes:
            connection.execute(versions.update().where(_named(history, name)).values(changes))
    note_holdings(history)


def protect(history: History, name: str, protected: bool = True) -> None:
    edit_version(history, name, protected=protected)


def delete_version(history: History, name: str) -> None:
    """Only the name goes. Its run stays in the history."""
    with history.database.writing() as connection:
        run_id = _get(history, connection, name)
        _check_unprotected(history, connection, run_id, name, _named(history, name))
        connection.execute(versions.delete().where(_named(history, name)))
    note_holdings(history)


def delete_run(history: History, run: Run) -> None:
    """With its versions, its archived traces, its log and the attachments that only it had."""
    with history.database.writing() as connection:
        _check_unprotected(history, connection, run.id, run.run, versions.c.run_id == run.id)
        for table in (*schema.PARTS, versions):
            connection.execute(table.delete().where(table.c.run_id == run.id))
        if connection.execute(runs.delete().where(runs.c.id == run.id)).rowcount:
            project = history.claim_project(connection)
            connection.execute(schema.deleted.insert().values(project_id=project, run=run.run))
    if run.archive:
        archive.remove(history.root, run.archive)
    # The id may come from an imported file, so it is never joined to a path.
    for folder in (history.root / RUNS).glob("*"):
        if folder.name == run.run:
            shutil.rmtree(folder, ignore_errors=True)
    if run_id_in(history.root / REPORT) == run.run:
        (history.root / REPORT).unlink()
    history.attachments_note(run.run).unlink(missing_ok=True)
    delete_unused_attachments(history.root)


def _check_name(history: History, name: str) -> None:
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME and name == name.strip()):
        raise InputError(
            f"a version's name is 1 to {MAX_NAME} printable characters, with no space at its ends."
        )
    # A run also goes by the start or end of its id, which is all that the pages show of it.
    near = history.runs(runs.c.run.contains(name, autoescape=True))
    if name in (*RECENT, "baseline") or any(match_run(name, [run.run]) for run in near):
        raise InputError(f"{name!r} already stands for a run. Choose another name.")


def _check_lengths(description: str, commit: str | None = None) -> None:
    if len(description) > MAX_DESCRIPTION or len(commit or "") > MAX_NAME:
        raise InputError(
            f"a description takes {MAX_DESCRIPTION:,} characters at most, and a commit {MAX_NAME}."
        )


def _check_free(history: History, connection: sa.Connection, name: str) -> None:
    if _find(history, connection, name):
        raise Refused(f"a version is named {name!r} already. Choose another name, or delete it.")


def _check_unprotected(
    history: History,
    connection: sa.Connection,
    run_id: int,
    name: str,
    which: sa.ColumnElement[bool],
) -> None:
    if run_id in history.baseline_runs(connection):
        raise Refused(
            "is the baseline, so it cannot be deleted. It is free to go once "
            "`llmeval baseline update` has written another.",
            subject=name,
        )
    if marked := connection.scalar(sa.select(versions.c.name).where(which, versions.c.protected)):
        raise Refused(
            f"the version {marked} is protected, so it cannot be deleted. Unprotect it first."
        )


def _named(history: History, name: str) -> sa.ColumnElement[bool]:
    return (versions.c.project_id == history.project_id) & (versions.c.name == storable(name))


def _find(history: History, connection: sa.Connection, name: str) -> int | None:
    query = sa.select(versions.c.run_id).where(_named(history, name))
    return connection.execute(query).scalar_one_or_none()


def _get(history: History, connection: sa.Connection, name: str) -> int:
    if (run_id := _find(history, connection, name)) is None:
        raise NotFound(
            f"no version is named {name[:100]!r}. `llmeval history versions` lists them."
        )
    return run_id

"""Moves old traces out of the database, to a .jsonl.gz file for each run.

Each case is a gzip member of its own, so one trace is read by its byte range.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import file_stem
from pytest_llmeval.history.database import Unavailable
from pytest_llmeval.history.schema import evidence, runs
from pytest_llmeval.history.store import History, Run


def archive_before(history: History, before: str, to: str | None) -> list[Run]:
    """Archive the runs created before an ISO time. Returns those that had traces."""
    folder = _folder(history, to)
    traced = sa.exists().where(evidence.c.run_id == runs.c.id, evidence.c.traces.is_not(None))
    old = history.runs(runs.c.created < before, runs.c.archive.is_(None), traced)
    moved = [run for run in old if _archive(history, run, folder)]
    if moved:
        history.database.shrink()
    return moved


def _folder(history: History, to: str | None) -> str:
    root, file = history.root.resolve(), history.database.file
    if to is None:
        if file is None:
            raise InputError("give --to a folder or object store that the whole team can read.")
        to = str(file.with_name("archive"))
    if "://" in to:
        if urlsplit(to).password or urlsplit(to).query:
            raise InputError(
                "the archive's address is stored and shown, so it takes no password or query. "
                "Put credentials in the store's own environment variables or fsspec's settings."
            )
        return to.rstrip("/")
    path = Path(to).resolve()
    inside = file and file.is_relative_to(root) and path.is_relative_to(root)
    return (path.relative_to(root) if inside else path).as_posix()  # so the checkout may move


def _archive(history: History, run: Run, folder: str) -> bool:
    # A name of its own each time: a kill, or a second archiver, never spoils a file in use.
    name = f"{run.run}.{os.urandom(4).hex()}.jsonl.gz"
    url = f"{folder}/{file_stem(history.project)}/{name}"
    own = evidence.c.run_id == run.id
    query = sa.select(evidence.c.position, evidence.c.traces).where(
        own, evidence.c.traces.is_not(None)
    )
    unchanged = sa.select(runs.c.digest).where(runs.c.id == run.id, runs.c.archive.is_(None))
    ranges, size, written = [], 0, hashlib.sha256()
    with history.database.reading() as connection, _store(history.root, url) as (files, path):
        digest = connection.scalar(unchanged)
        with contextlib.suppress(PermissionError):  # an object store needs no folder
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        with files.open(path, "wb") as file:
            rows = connection.execute(
                query.order_by(evidence.c.position).execution_options(yield_per=500)
            )
            for position, traces in rows:
                file.write(traces)
                written.update(traces)
                ranges.append({"at": position, "start": size, "end": (size := size + len(traces))})
            if "file" in files.protocol:
                file.flush()
                os.fsync(file.fileno())
        with files.open(path, "rb") as file:
            if hashlib.file_digest(file, "sha256").digest() != written.digest():
                raise OSError("what was read back differs from what was written")
    with history.database.writing() as connection:
        if digest and ranges and connection.scalar(unchanged) == digest:
            at, start, end = (
                sa.bindparam(name, type_=sa.BigInteger) for name in ("at", "start", "end")
            )
            move = evidence.update().where(own, evidence.c.position == at)
            connection.execute(
                move.values(traces=None, archive_start=start, archive_end=end), ranges
            )
            connection.execute(runs.update().where(runs.c.id == run.id).values(archive=url))
            return True
    remove(history.root, url)
    return False


def read(root: Path, url: str, start: int | None = None, end: int | None = None) -> bytes:
    with _store(root, url) as (files, path):
        return bytes(files.cat_file(path, start=start, end=end))


def remove(root: Path, url: str) -> None:
    with contextlib.suppress(Unavailable), _store(root, url) as (files, path):
        files.rm_file(path)


@contextlib.contextmanager
def _store(root: Path, url: str) -> Iterator[tuple[Any, str]]:
    import fsspec

    try:
        yield fsspec.url_to_fs(url if "://" in url else str(root / url))
    except (InputError, sa.exc.SQLAlchemyError):
        raise
    except Exception as error:  # each of fsspec's stores has errors of its own
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise Unavailable(f"the archive {url} cannot be used: {cause.rstrip('.')}.") from None

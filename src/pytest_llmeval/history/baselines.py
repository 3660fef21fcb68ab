"""Which stored runs are behind the baselines."""

from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes
from pytest_llmeval.gate.baseline import baseline_mark, parse_baseline
from pytest_llmeval.history.schema import NEWEST_FIRST, runs, sheets, versions
from pytest_llmeval.project import BASELINES

# The version that such a run is given, for as long as no user has changed it.
VERSION_PREFIX, VERSION_DESCRIPTION = "baseline-", "Written by llmeval baseline update."
IS_AUTOMATIC = sa.and_(
    versions.c.name.startswith(VERSION_PREFIX),
    versions.c.description == VERSION_DESCRIPTION,
    ~versions.c.protected,
)


@lru_cache(4096)
def _file_mark(path: Path, changed: int, size: int) -> str | None:
    try:
        return baseline_mark(parse_baseline(read_bytes(path), path))
    except InputError:
        return None  # the gate reports it


def baseline_runs(
    connection: sa.Connection, root: Path, project: sa.ScalarSelect[int]
) -> list[int]:
    """Those behind the files now in baselines/, the newest first, then the last that wrote any."""
    files = ((path, path.stat()) for path in (root / BASELINES).glob("*.json"))
    marks = {_file_mark(path, stat.st_mtime_ns, stat.st_size) for path, stat in files} - {None}
    own = sa.select(runs.c.id).where(runs.c.project_id == project, runs.c.wrote_baseline)
    own = own.order_by(*NEWEST_FIRST)
    matching = own.add_columns(sheets.c.baseline).join(sheets).where(sheets.c.baseline.in_(marks))
    newest: dict[str, int] = {}
    for id, mark in connection.execute(matching):
        newest.setdefault(mark, id)
    return [*newest.values(), *connection.scalars(own.limit(1))]

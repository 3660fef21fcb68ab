"""Rows from a SQL query. The database is opened read-only."""

import os
import re
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.tables import cell_value, typed
from pytest_llmeval.errors import InputError


@dataclass(frozen=True)
class Query:
    """A dataset that is the result of `sql`, with `parameters` in the driver's own style.

    `database` is the path of a SQLite file, from the project's root, or a `sqlite:///` or
    `postgresql://` URL.
    """

    database: str | os.PathLike[str] = field(repr=False)  # it may hold a password
    sql: str
    parameters: Any = None

    def rows(self, root: Path) -> list[dict[str, Any]]:
        address = os.fspath(self.database)
        scheme, is_url, rest = address.partition("://")
        if not is_url or re.fullmatch(r"sqlite(\+\w+)?", scheme):
            names, found = self._sqlite(root / (rest.removeprefix("/") if is_url else address))
        elif re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme):
            names, found = self._postgres(f"postgresql://{rest}")
        else:
            raise InputError(
                f"a query runs on SQLite or PostgreSQL, not {scheme!r}. Fetch the rows with that "
                "database's own driver, and pass them as the dataset."
            )
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"the query has two columns named {name!r}. Rename one with AS.")
        return [{n: _value(n, v) for n, v in zip(names, row, strict=True)} for row in found]

    def _sqlite(self, path: Path) -> tuple[list[str], list[tuple[object, ...]]]:
        import sqlite3

        if not path.is_file():
            raise InputError("no such database. Paths start at the project's root.", path)

        def authorize(action: int, *_: object) -> int:
            # A read-only connection may still make other files, by ATTACH and VACUUM INTO.
            return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK

        try:
            address = f"{path.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, timeout=30)) as database:
                database.set_authorizer(authorize)
                cursor = database.execute(self.sql, self.parameters or ())
                return [column[0] for column in cursor.description or ()], cursor.fetchall()
        except sqlite3.Error as error:
            raise InputError(_failed(error), path) from None

    def _postgres(self, url: str) -> tuple[list[str], list[tuple[object, ...]]]:
        try:
            import psycopg
        except ModuleNotFoundError:
            problem = (
                'PostgreSQL needs an extra. In a clone of llmeval, run: pip install ".[postgres]"'
            )
            raise InputError(problem) from None
        try:
            with closing(psycopg.connect(url, connect_timeout=30)) as database:
                database.read_only = True
                # A named cursor takes one SELECT, so nothing can end the read-only transaction.
                with database.cursor("llmeval") as cursor:
                    cursor.execute(self.sql.encode(), self.parameters)
                    return [column.name for column in cursor.description or ()], cursor.fetchall()
        except psycopg.Error as error:
            message = _failed(error)
            for password in re.findall(r"://[^:/@]*:(.+)@", url) + re.findall(
                "password=([^&]+)", url
            ):
                for part in filter(None, [password, *re.split("[@/]", password)]):
                    message = message.replace(part, "[masked]")
            raise InputError(message) from None


def _failed(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return f"the query failed: {cause}. Check the database, and give one SELECT."


def _value(column: str, value: object) -> object:
    """What JSONL can hold, so that freezing a query changes no case."""
    if isinstance(value, str):
        return cell_value(column, value) if value.strip() else value
    return typed(value)

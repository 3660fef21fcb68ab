"""Connections, transactions and migrations, the same on SQLite and PostgreSQL."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import plain, to_json, unwritable
from pytest_llmeval.history import location, schema
from pytest_llmeval.project import state_folder

WAIT = 600  # seconds that a writer waits for another
_LOCK = 0x6C6C6D6576616C  # PostgreSQL's advisory lock: "llmeval"
_REVISIONS = "llmeval_revision"


class Unavailable(InputError):
    """The database, or an archive, cannot be used just now."""


def storable(text: str) -> str:
    """PostgreSQL takes no NUL in text, and neither database half of a surrogate pair."""
    fit: str = text if text.isascii() else plain(text)
    return fit.replace("\0", "␀")


def storable_json(value: object) -> str:
    text = to_json(value).decode()
    if "\\u0000" not in text:
        return text
    return re.sub(r"\\(?:u0000|.)", lambda found: found[0].replace("\\u0000", "␀"), text)


class Database:
    def __init__(self, root: Path, url: str | None) -> None:
        self.url = _parse(url) if url else sa.URL.create("sqlite", database=_own_file(root))
        self.given_url = url
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.file = Path(self.url.database or "").resolve() if self.is_sqlite else None
        self.name = str(self.url.set(query={}))  # with its password hidden
        self.engine = sa.create_engine(
            self.url,
            json_serializer=storable_json,
            json_deserializer=msgspec.json.decode,
            pool_pre_ping=not self.is_sqlite,
            connect_args={"timeout": WAIT, "isolation_level": None}
            if self.is_sqlite
            else {"connect_timeout": self.url.query.get("connect_timeout", 10)},
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _prepare_sqlite)
        self._migrate()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One snapshot, which no writer waits for."""
        with self._transaction("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") as open:
            yield open

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """All or nothing, and one writer at a time, so what it has read stays true."""
        with self._transaction("BEGIN IMMEDIATE", f"SELECT pg_advisory_xact_lock({_LOCK})") as open:
            yield open

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgres: str) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(on_sqlite if self.is_sqlite else on_postgres)
                yield connection
        except (sa.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            remedy = (
                "Check the file and free space" if self.is_sqlite else "Check the URL and server"
            )
            raise Unavailable(f"the history at {self.name} failed: {cause}. {remedy}.") from None

    def insert(
        self, connection: sa.Connection, table: sa.Table, rows: list[tuple[object, ...]]
    ) -> None:
        """Many rows, by the driver's quickest way. JSON is given as `storable_json`."""
        names = ", ".join(f'"{column.name}"' for column in table.columns)
        cursor: Any = connection.connection.cursor()
        with closing(cursor):
            if self.is_sqlite:
                places = ", ".join("?" * len(table.columns))
                cursor.executemany(f"INSERT INTO {table.name} ({names}) VALUES ({places})", rows)
                return
            with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def refuse_own_file(self, path: Path) -> None:
        """For a file that is about to be overwritten."""
        if self.file and path.resolve() == self.file:
            raise InputError("is the history itself. Give another file.", path)

    def shrink(self) -> None:
        """Give freed space back. PostgreSQL reuses it by itself."""
        if self.is_sqlite:
            with self._transaction("VACUUM", "") as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if sa.inspect(connection).has_table(_REVISIONS):
                revision = connection.scalar(sa.text(f"SELECT version_num FROM {_REVISIONS}"))
                if revision == schema.REVISION:
                    return
                if revision > schema.REVISION:
                    raise InputError(f"{self.name} comes from a newer llmeval. Upgrade llmeval.")
        from alembic import command, config

        with self.writing() as connection:
            settings = config.Config(attributes={"connection": connection})
            folder = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", folder.replace("%", "%%"))
            command.upgrade(settings, "head")


def _own_file(root: Path) -> str:
    try:
        state_folder(root)
    except OSError as error:
        raise unwritable(root / location.FILE, error) from None
    return str(root / location.FILE)


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        location.require("A history in PostgreSQL", "postgres", ("psycopg",))
        if "@" in (url.host or ""):  # the rest of the password would be shown as the host
            raise InputError("the history's URL has two @. Write one in a password as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    # The text is not repeated, since it may hold a password.
    raise InputError(
        f"the history's URL (--history or {location.URL_VARIABLE}) is neither sqlite:///PATH "
        "nor postgresql://USER:PASSWORD@HOST/DATABASE."
    )


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA journal_size_limit = 16000000")
    deadline = time.monotonic() + WAIT
    while True:  # two processes that make the file at once are refused here without waiting
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)

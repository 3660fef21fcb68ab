"""Raw replies in SQLite. It is disposable: whatever goes wrong with it is a miss."""

import contextlib
import sqlite3
import threading
from pathlib import Path

from pytest_llmeval.project import STATE, state_folder


class Cache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.path = root / STATE / "cache" / "replies.sqlite"
        self.problem: str | None = None
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        rows = self._execute("SELECT reply FROM replies WHERE key = ?", key)
        return rows[0][0] if rows else None

    def put(self, key: str, reply: bytes) -> None:
        self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, reply)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _execute(self, statement: str, *values: str | bytes) -> list[tuple[bytes]]:
        with self._lock:
            try:
                self._database = self._database or self._connect()
                return self._database.execute(statement, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                self.problem = f"The cache could not be used ({error})."
                if type(error) is sqlite3.DatabaseError:  # its subclasses are passing faults
                    self.problem = "The cache was corrupt, and has been started afresh."
                    self._disconnect()
                    for path in self.path.parent.glob(f"{self.path.name}*"):
                        with contextlib.suppress(OSError):
                            path.unlink()
                return []

    def _connect(self) -> sqlite3.Connection:
        state_folder(self._root)
        self.path.parent.mkdir(exist_ok=True)
        database = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        # Where another process is making the same switch, SQLite refuses without waiting.
        with contextlib.suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB)")
        return database

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

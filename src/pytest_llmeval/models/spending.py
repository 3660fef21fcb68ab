"""What a run has paid so far, over all its processes."""

import threading
from pathlib import Path

from pytest_llmeval.runs.log import Appender


class Ledger:
    """With a `path`, the processes of one run add to the same total through that file."""

    def __init__(self, path: Path | None = None) -> None:
        self._file = Appender(path) if path else None
        self._total, self._read = 0.0, 0
        self._lock = threading.Lock()

    def add(self, dollars: float) -> None:
        if self._file:
            self._file.append(repr(dollars).encode())
        else:
            with self._lock:
                self._total += dollars

    def total(self) -> float:
        if self._file and self._file.path.exists():
            with self._lock, self._file.path.open("rb") as file:
                file.seek(self._read)
                lines, end, _ = file.read().rpartition(b"\n")
                self._read += len(lines) + len(end)
                self._total += sum(map(float, lines.split()))
        return self._total

    def close(self) -> None:
        if self._file:
            self._file.close()

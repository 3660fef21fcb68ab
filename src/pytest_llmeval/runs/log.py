"""A run's folder under .llmeval/runs/: what was planned, and each result as it came."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_llmeval.files import to_json, unwritable, write_atomic
from pytest_llmeval.project import RUNS, state_folder
from pytest_llmeval.runs.merge import absorb
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, read_report, write_report

T = TypeVar("T")
JOURNALS = "replies-*.jsonl"  # the replies that a run has paid for


class Appender:
    """A JSONL file that takes whole lines from many threads, with no buffer to lose in a kill."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def append(self, line: bytes) -> None:
        try:
            with self._lock:
                if self._descriptor is None:
                    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
                    self._descriptor = os.open(self.path, flags, 0o666)
                data = line + b"\n"
                while data:
                    data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise unwritable(self.path, error) from None

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None


def read_lines(folder: Path, pattern: str, kind: type[T]) -> Iterator[T]:
    decoder = msgspec.json.Decoder(kind)
    for path in sorted(folder.glob(pattern)):
        with path.open("rb") as file:
            for line in file:
                try:
                    yield decoder.decode(line)
                except ValueError:
                    continue  # cut short by a kill: the case counts as missing


class RunLog:
    """Each process of a run writes files of its own, named after `writer`."""

    def __init__(self, root: Path, run: str, writer: str = "main") -> None:
        self.root, self.writer = root, writer
        self.folder = root / RUNS / run
        self._results = Appender(self.folder / f"results-{writer}.jsonl")
        self._size = 0
        self.server_file = self.folder / "server.json"  # while it runs: how its processes meet
        self.locks = self.folder / "locks"  # and what they take turns on

    def open(self) -> None:
        try:
            state_folder(self.root)
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable(self.folder, error) from None

    def append(self, line: bytes) -> tuple[int, int]:
        """Returns where the line stands, for `reader`. The caller keeps threads apart."""
        self._results.append(line)
        start, self._size = self._size, self._size + len(line) + 1
        return start, len(line)

    @contextmanager
    def reader(self) -> Iterator[Callable[[int, int], bytes]]:
        """A function that reads back a line that `append` wrote."""
        with self._results.path.open("rb") if self._size else io.BytesIO() as file:

            def line_at(start: int, length: int) -> bytes:
                file.seek(start)
                return file.read(length)

            yield line_at

    def close(self) -> None:
        self._results.close()

    def carry_over(self, results: list[Result]) -> None:
        """Start with the results of the runs that this one resumes."""
        write_atomic(self.folder / "results-0.jsonl", (to_json(r) + b"\n" for r in results))

    def carried_over(self) -> list[Result]:
        return list(read_lines(self.folder, "results-0.jsonl", Result))

    def results(self) -> list[Result]:
        """A later line for the same trial replaces an earlier one."""
        return list({r.key: r for r in read_lines(self.folder, "results-*.jsonl", Result)}.values())

    def extent(self) -> tuple[int, float]:
        """The size of its headers and results, and the time of their last change."""
        files = [path.stat() for kind in ("run-*", "results-*") for path in self.folder.glob(kind)]
        return sum(f.st_size for f in files), max((f.st_mtime for f in files), default=0)

    def write_header(self, report: Report) -> None:
        """The report without its results: `run-main.json` is the run's own, the rest workers'."""
        header = msgspec.structs.replace(report, results=[])
        write_report(header, self.folder / f"run-{self.writer}.json")

    def headers(self, writer: str) -> list[Report]:
        return [read_report(path) for path in sorted(self.folder.glob(f"run-{writer}.json"))]


def load_run(root: Path, run: str) -> Report | None:
    """A run's report, rebuilt from its log."""
    log = RunLog(root, run)
    for header in log.headers("main"):
        header.results = log.results()
        return header
    return None


def load_report(path: Path, root: Path) -> Report:
    """A report file. Where its run was killed, the log supplies the cases that had finished."""
    report = read_report(path)
    if not report.complete and not report.results:
        log = RunLog(root, report.run)
        report.results = log.results()
        for header in log.headers("*"):
            absorb(report, header)
    return report

"""Keeps the run logs and their attachments within a size, by deleting the oldest that may go."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.project import POLICY, REPORT, RUNS, run_id_in
from pytest_llmeval.runs.attachment_uses import used_in, used_outside_logs
from pytest_llmeval.runs.holdings import Histories
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import count

MEGABYTE = 1_000_000
_NEWEST = 2  # `latest` and `previous`
_QUIET = 24 * 3600  # seconds without a write, after which an unfinished run is not running
_ROOM = 0.9  # of the limit, so that not every run has to prune


class _Log:
    def __init__(self, root: Path, run: str) -> None:
        self.run, self._log = run, RunLog(root, run)
        self.folder, self.size, self.written = self._log.folder, 0, 0.0
        self.files: list[Path] = []
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            self.written = self.folder.stat().st_mtime
            for entry in entries:
                with suppress(FileNotFoundError):  # a running run replaces its files
                    state = entry.stat()
                    self.size += state.st_size
                    self.written = max(self.written, state.st_mtime)
                    self.files.append(Path(entry.path))

    @cached_property
    def header(self) -> Report | None:
        """Raises InputError for one that is damaged, or from a newer release."""
        return next(iter(self._log.headers("main")), None)

    @property
    def is_readable(self) -> bool:
        try:
            _ = self.header and datetime.fromisoformat(self.header.created)
        except (InputError, ValueError):
            return False
        return True

    @property
    def may_be_running(self) -> bool:
        if time.time() - self.written > _QUIET:
            return False
        return not self.is_readable or self.header is None or self.header.seconds is None

    @property
    def began(self) -> float:
        header = self.header if self.is_readable else None
        return datetime.fromisoformat(header.created).timestamp() if header else self.written

    @property
    def has_results(self) -> bool:
        return any(path.name.startswith("results-") for path in self.files)

    def delete(self) -> None:
        # The header goes first, so that no reader takes half of the log for a run.
        (self.folder / "run-main.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


class _Attachments:
    """Those that only logs keep alive."""

    def __init__(self, root: Path, logs: list[_Log]) -> None:
        # A result is logged after its attachments are stored, and storing one touches it.
        self._since = min([time.time(), *(log.began for log in logs if log.may_be_running)])
        self._sizes = {path: path.stat().st_size for path in Store(root).files()}
        for path in used_outside_logs(root) if self._sizes else ():
            self._sizes.pop(path, None)
        self._uses = {log: used_in(root, log.files) for log in logs if self._sizes}
        self._users = Counter(path for used in self._uses.values() for path in used)
        self.size = sum(self._sizes.values())
        self._delete(set(self._sizes))

    def release(self, log: _Log) -> None:
        self._users.subtract(used := self._uses.pop(log, set()))
        self._delete(used & self._sizes.keys())

    def _delete(self, paths: set[Path]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                if not self._users[path] and path.stat().st_mtime < self._since:
                    path.unlink()
                    self.size -= self._sizes.pop(path)


def _logs(root: Path) -> list[_Log]:
    return [_Log(root, folder.name) for folder in (root / RUNS).glob("*") if folder.is_dir()]


def delete_unused_attachments(root: Path) -> None:
    if Store(root).files():
        _Attachments(root, _logs(root))


def prune(
    root: Path, megabytes: float, current: str, needed: Callable[[Path, list[str]], set[str]]
) -> list[str]:
    """Returns what the user should hear of it.

    `needed` picks those that must stay from the runs that wrote a baseline, the newest first.
    """
    logs, limit = _logs(root), megabytes * MEGABYTE
    size = sum(log.size for log in logs)
    if size + sum(path.stat().st_size for path in Store(root).files()) <= limit:
        return []
    attachments, histories = _Attachments(root, logs), Histories(root)
    if size + attachments.size <= limit:
        return []
    logs = sorted((log for log in logs if log.is_readable), key=lambda log: log.began)
    kept = {current, run_id_in(root / REPORT), *[log.run for log in logs if log.header][-_NEWEST:]}
    if updates := [log.run for log in logs if log.header and log.header.wrote_baseline]:
        kept |= needed(root, updates[::-1])
    kept |= {log.run for log in logs if log.folder.is_symlink()}  # its files are not ours
    deleted = waiting = 0
    for log in logs:
        if size + attachments.size <= limit * _ROOM:
            break
        if log.run in kept or log.may_be_running or histories.name(log.run):
            continue
        if log.has_results and histories.await_import(log.folder):
            waiting += 1
            continue
        log.delete()
        attachments.release(log)
        size, deleted = size - log.size, deleted + 1
    stated = f"{megabytes:g} MB (`max_logs_mb` in {POLICY})"
    notes = [f"Deleted {count(deleted, 'old run log')}, to keep to {stated}."] * bool(deleted)
    if waiting and size + attachments.size > limit:
        notes.append(
            f"The run logs are over {stated}, since the history has yet to import "
            f"{count(waiting, 'run')}. `llmeval history list` imports them."
        )
    return notes

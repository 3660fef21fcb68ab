"""A run that dies before its evals are collected must not leave the last run's report standing.

Every pytest run imports this, so it stays light.
"""

import contextlib
import itertools
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.plugin.state import root_of
from pytest_llmeval.project import (
    REPORT,
    overtaken_mark,
    relative,
    run_id_in,
)


class LastReport:
    def __init__(self, config: pytest.Config) -> None:
        self._top, self._root = config.rootpath, root_of(config)
        given = getattr(config.known_args_namespace, "llmeval_report", None)
        self._path = config.invocation_params.dir / given if given else self._root / REPORT
        self._header = b""  # while pytest collects
        self._mark: Path | None = None

    def retire(self, files: list[str] | None) -> None:
        """Void it if its evals are in these files, which pytest could not collect, or in any."""
        if self._path.is_file():
            from pytest_llmeval.plugin.pytest_outputs import retire

            retire(self._path, self._root, [self._top / file for file in files or [""]])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, Any, Any]:
        if not session.config.option.collectonly:
            with contextlib.suppress(OSError), self._path.open("rb") as file:
                self._header = b"".join(itertools.takewhile(b'  "results": [\n'.__ne__, file))
        try:
            return (yield)
        except KeyboardInterrupt:
            self._mark = None
            raise
        finally:
            self._header = b""
            if self._mark:
                self._mark.unlink(missing_ok=True)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """A kill runs no hook, so the mark is set before a file of its evals is imported."""
        if self._mark or not self._header or not isinstance(collector, pytest.File):
            return
        named = f'"{relative(collector.path, self._root)}::'.encode() in self._header
        if named and (run := run_id_in(self._path)):
            with contextlib.suppress(OSError):
                (mark := overtaken_mark(self._path, run)).touch()
                self._mark = mark

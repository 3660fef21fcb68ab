"""Keeps what an overlapping case prints and logs with that case."""

import logging
import sys
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from pytest_llmeval.runtime.context import own_trial


class Capture(logging.Handler):
    """pytest swaps sys.stdout between the phases of each test, while our cases keep running.

    So the streams themselves are taught to route a case's text, whichever is in place.
    """

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._streams_too = config.getoption("capture", "no") != "no"
        self._logs: Any = config.pluginmanager.get_plugin("logging-plugin")
        self._undo = ExitStack()
        self._routed: set[int] = set()

    def start(self) -> None:
        if self._logs:
            self.setFormatter(self._logs.formatter)
            logging.getLogger().addHandler(self)
            self._undo.callback(logging.getLogger().removeHandler, self)
            if (level := self._logs.log_level) is not None:
                self.setLevel(level)
            for handler in (self._logs.report_handler, self._logs.caplog_handler):
                handler.addFilter(_outside_a_case)
                self._undo.callback(handler.removeFilter, _outside_a_case)
        self.route_streams()

    def route_streams(self) -> None:
        for name in ("stdout", "stderr") if self._streams_too else ():
            if id(stream := getattr(sys, name)) not in self._routed:
                self._routed.add(id(stream))
                with suppress(AttributeError):
                    stream.write = _routed(name, stream.write)
                    self._undo.callback(vars(stream).pop, "write", None)

    def stop(self) -> None:
        self._undo.close()
        self._routed.clear()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if (trial := own_trial.get()) and trial.printed is not None:
                trial.printed.setdefault("log", []).append(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


def _outside_a_case(_: logging.LogRecord) -> bool:
    return own_trial.get() is None


def _routed(name: str, write: Any) -> Any:
    def route(text: Any) -> Any:
        if (trial := own_trial.get()) is None or trial.printed is None or type(text) is bytes:
            return write(text)
        trial.printed.setdefault(name, []).append(text)
        return len(text)

    return route

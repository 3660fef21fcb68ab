"""Masks what pytest itself prints and stores about an eval: JUnit XML, the terminal, its logs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_llmeval.masking import Masker

# A report's fields that pytest or llmeval fills, and in which a test puts nothing.
FIXED_FIELDS = {"nodeid", "location", "keywords", "outcome", "when", "llmeval"}
FIXED_FIELDS |= {"duration", "start", "stop"}
_IDENTITY = FIXED_FIELDS | {"_id"}


def mask_report(report: pytest.TestReport, config: pytest.Config, masker: Masker) -> None:
    """Whatever it carries, since other plugins add fields of their own."""
    fields = {k: v for k, v in vars(report).items() if v and k not in _IDENTITY}
    whole = None
    if hasattr(report.longrepr, "toterminal"):
        whole = config.hook.pytest_report_to_serializable(config=config, report=report)
        fields["longrepr"] = whole["longrepr"]
    if fields and (masked := masker.value(fields)) is not fields:
        if whole:
            data = whole | {"longrepr": masked["longrepr"]}
            rebuilt = config.hook.pytest_report_from_serializable(config=config, data=data)
            masked["longrepr"] = rebuilt.longrepr
        vars(report).update(masked)


class _Warnings:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if (masked := self._masker.text(text := str(warning_message.message))) != text:
            warning_message.message = masked


class _Formatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter, masker: Masker) -> None:
        self._inner, self._masker = inner, masker

    def format(self, record: logging.LogRecord) -> str:
        return self._masker.text(self._inner.format(record))


@contextmanager
def masking_logs(config: pytest.Config, masker: Masker) -> Iterator[None]:
    """Warnings, live logs and `log_file`, which no report carries."""
    config.pluginmanager.register(_Warnings(masker), "llmeval-masking")
    logs: Any = config.pluginmanager.get_plugin("logging-plugin")
    handlers = [logs.log_cli_handler, logs.log_file_handler] if logs else []
    for handler in handlers:
        handler.setFormatter(_Formatter(handler.formatter, masker))
    with masker.following_environment():
        yield

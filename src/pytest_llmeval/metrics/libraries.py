"""The libraries that metrics use, which are slow to import and may be extras."""

import importlib
from functools import cache
from typing import Any

from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.runtime.context import everyone


@cache
def library(module: str, extra: str | None = None) -> Any:
    """Import on first use, without counting the time as any case's latency."""
    try:
        with everyone:
            return importlib.import_module(module)
    except ModuleNotFoundError:
        if extra is None:
            raise
        raise CannotScore(
            f'{module} is not installed. In a clone of llmeval, run: pip install ".[{extra}]"'
        ) from None

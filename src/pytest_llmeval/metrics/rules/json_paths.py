"""Picking from a JSON value by JSONPath."""

import re
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any

from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import miss
from pytest_llmeval.metrics.rules.json_values import parsed
from pytest_llmeval.metrics.rules.time_limits import limited, search


@lru_cache(maxsize=1024)
def json_path(path: str) -> Any:
    try:
        return _environment().compile(path)
    except library("jsonpath").JSONPathError as error:
        problem = str(error).partition("\n")[0]
        raise CannotScore(
            f"{path!r} is not a JSONPath ({problem}). Write it like $.items[*].name."
        ) from None


@cache
def _environment() -> Any:
    """One whose filters match with a time limit: `=~`, match() and search()."""
    made = library("jsonpath").JSONPathEnvironment()
    compare = made.compare
    made.compare = lambda left, sign, right: compare(
        left, sign, _stoppable(right) if sign == "=~" else right
    )
    for name in ("match", "search"):
        function = made.function_extensions[name]
        function.check_cache = lambda text, stock=function.check_cache: _stoppable(stock(text))
    return made


def _stoppable(pattern: object) -> Any:
    if not hasattr(pattern, "fullmatch"):
        return pattern
    return SimpleNamespace(
        search=partial(search, pattern), fullmatch=partial(search, pattern, method="fullmatch")
    )


def select(path: str, value: object) -> list[object]:
    """Everything that a JSONPath finds."""
    if not isinstance(value, dict | list):  # the library would read text as JSON
        return [value] if path == "$" else []
    if re.fullmatch(r"\w+", path) and isinstance(value, dict):
        return [value[path]] if path in value else []
    query = json_path(path)
    return limited(lambda: list(query.findall(value)))


def at_path(path: str, sample: Sample) -> Any:
    """The output's value at `path`, a list if the path can find several, or a miss."""
    if isinstance(value := parsed(sample, fenced=True), Score):
        return value
    # JSONPath passes over an item that lacks a key, and only the sound items would be scored.
    for step in re.finditer(r"\[\*\](?=(\.\w+))", re.split(r"""\?|\.\.|['"|&]""", path)[0]):
        items = select(path[: step.end()], value)
        if lacking := len(items) - len(select(path[: step.end(1)], value)):
            key, place = step[1][1:], path[: step.end()]
            return miss(f"{key!r} is missing in {lacking:,} of the {len(items):,} items at {place}")
    if not (found := select(path, value)):
        return miss(f"nothing is at {path}")
    return found[0] if json_path(path).singular_query() else found

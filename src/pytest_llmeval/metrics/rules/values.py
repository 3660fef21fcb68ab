"""An output's JSON value: reading it, comparing it and picking from it."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from pytest_llmeval.files import MAX_DEPTH, plain
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.rules.common import library, miss, quoted


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


strict = json.JSONDecoder(parse_constant=_refuse)


def parsed(sample: Sample, *, fenced: bool = False) -> Any:
    """The output's JSON value, or a miss that says why it has none.

    With `fenced`, the output may be one Markdown code block.
    """
    if not isinstance(sample.output, str | None):
        return plain(sample.output)
    text = sample.text.strip()
    if text.startswith("```"):
        if not fenced:
            return miss("not JSON: it is inside a code fence")
        if text.endswith("```"):
            text = text[:-3].partition("\n")[2]
    try:
        value = strict.decode(text)
    except (ValueError, RecursionError) as error:
        return miss(f"not JSON: {error}")
    # What follows recurses, so the depth is cut as it is for any structure.
    return plain(value) if text.count("[") + text.count("{") > MAX_DEPTH else value


def structure(value: Any) -> Any:
    """An expected value as plain data. Text that holds a JSON object or array is read."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = strict.decode(value)
        except (ValueError, RecursionError):
            return value
    return plain(value)


def canonical(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return (list, *map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def lacking(part: Any, whole: Any, path: str = "$") -> str | None:
    """The first place at which `whole` does not hold `part`."""
    if isinstance(part, dict) and isinstance(whole, dict):
        for key, item in part.items():
            if key not in whole:
                return f"{path}.{key} is missing"
            if problem := lacking(item, whole[key], f"{path}.{key}"):
                return problem
        return None
    if isinstance(part, list) and isinstance(whole, list):
        pairs = paired(part, whole, lambda one, other: not lacking(one, other))
        absent = [item for index, item in enumerate(part) if index not in pairs]
        return f"{path} lacks {quoted(absent[0])}" if absent else None
    if part == whole and isinstance(part, bool) == isinstance(whole, bool):
        return None
    return f"{path} is {_shown(whole)}, not {_shown(part)}"


def _shown(value: Any) -> str:
    return quoted(value) if isinstance(value, str | list | dict) else json.dumps(value)


def paired(
    wanted: Sequence[Any], found: Sequence[Any], fits: Callable[[Any, Any], bool]
) -> dict[int, int]:
    """The most pairs of a wanted and a found item, by index, with each item used once."""
    owner: dict[int, int] = {}
    options: list[list[int]] = []

    def place(index: int, tried: set[int]) -> bool:
        # Free places first; only then is an earlier item asked to move.
        for at in sorted(options[index], key=owner.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in owner or place(owner[at], tried):
                    owner[at] = index
                    return True
        return False

    for index, item in enumerate(wanted):
        options.append([])
        for at, other in enumerate(found):
            if fits(item, other):
                options[index].append(at)
                if len(options[index]) == len(wanted):  # one of so many is always free
                    break
        place(index, set())
    return {index: at for at, index in owner.items()}


@lru_cache(maxsize=1024)
def json_path(path: str) -> Any:
    jsonpath = library("jsonpath")
    try:
        return jsonpath.compile(path)
    except jsonpath.JSONPathError as error:
        problem = str(error).partition("\n")[0]
        raise CannotScore(
            f"{path!r} is not a JSONPath ({problem}). Write it like $.items[*].name."
        ) from None


def select(path: str, value: Any) -> list[Any]:
    """Everything that a JSONPath finds."""
    if not isinstance(value, dict | list):  # the library would read text as JSON
        return [value] if path == "$" else []
    if re.fullmatch(r"\w+", path) and isinstance(value, dict):
        return [value[path]] if path in value else []
    return list(json_path(path).findall(value))


def at_path(path: str, sample: Sample) -> Any:
    """The output's value at `path`, a list if the path can find several, or a miss."""
    if isinstance(value := parsed(sample, fenced=True), Score):
        return value
    if not (found := select(path, value)):
        return miss(f"nothing is at {path}")
    return found[0] if json_path(path).singular_query() else found

"""An output's JSON value: reading it and comparing it."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from pytest_llmeval.documents import too_deep
from pytest_llmeval.files import MAX_DEPTH, plain
from pytest_llmeval.metrics.base import Sample
from pytest_llmeval.metrics.rules.common import miss, quoted

T = TypeVar("T")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


strict = json.JSONDecoder(parse_constant=_refuse)


def parsed(sample: Sample, *, fenced: bool = False) -> Any:
    """The output's JSON value, or a miss that says why it has none.

    With `fenced`, the output may be one Markdown code block.
    """
    if not isinstance(answer := sample.reading.answer, str | None):
        value = plain(answer)
        # Bytes, NaN and objects with no fields would pass as a JSON string or null.
        is_data = not isinstance(value, str | None)
        return value if is_data else miss(f"not JSON: it is of type {type(answer).__name__}")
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
    if text.count("[") + text.count("{") > MAX_DEPTH and too_deep(value):  # what follows recurses
        return miss(f"is nested over {MAX_DEPTH} levels")
    return value


def structure(value: object) -> Any:
    """An expected value as plain data. Text that holds a JSON object or array is read."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = strict.decode(value)
        except (ValueError, RecursionError):
            return value
    return plain(value)


def strings(value: object) -> Iterator[str]:
    """The keys and texts in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings(item)


def canonical(value: object) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return (list, *map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def lacking(part: object, whole: object, path: str = "$") -> str | None:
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


def _shown(value: object) -> str:
    return quoted(value) if isinstance(value, str | list | dict) else json.dumps(value)


def paired(wanted: Sequence[T], found: Sequence[T], fits: Callable[[T, T], bool]) -> dict[int, int]:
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

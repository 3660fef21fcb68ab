"""A file of labels and verdicts, read by column."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, multimode
from typing import Any

from pytest_llmeval.cases.readers import READERS
from pytest_llmeval.errors import InputError, suggestion

Value = float | str | None  # a pass is 1 and a fail is 0
_ABSENT: object = object()
_WORDS: dict[str, Value] = {
    **dict.fromkeys(("true", "yes", "pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "failed", "miss", "incorrect"), 0.0),
    **dict.fromkeys(("", "null", "nan", "n/a"), None),
}


@dataclass(slots=True)
class Row:
    """One output, with what people and the judge made of it."""

    id: str
    line: int | None
    label: Value
    verdict: Value = None
    swapped: Value = None  # the winner of a pair when shown in the other order, swap undone
    confidence: float | None = None
    first: tuple[Value, float | None] | None = None  # verdict and confidence, before an arbiter
    people: dict[str, Value] = field(default_factory=dict)
    reason: str = ""
    data: dict[str, object] = field(default_factory=dict)  # a case's columns, and `output`
    given: dict[str, object] = field(default_factory=dict)  # what its test passed to score()
    label_id: str = ""  # where it is from labels.jsonl


@dataclass(frozen=True)
class Columns:
    """Where a file keeps each thing. Of the last three, one left out goes by its own name."""

    label: str
    verdict: str | None = None
    swapped: str | None = None
    confidence: str | None = None
    annotators: str | None = None
    output: str | None = None


def read_rows(path: Path, columns: Columns, where: dict[str, str]) -> list[Row]:
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"is in no format that we read. Use {', '.join(READERS)}.", path)
    raw = list(reader(path))
    for line, data in raw:
        if not isinstance(data, dict):
            raise InputError('a row is an object, such as {"human": true}.', path, line)
    if not raw:
        raise InputError("has no rows. Add labelled outputs.", path)
    for name in [*filter(None, vars(columns).values()), *where]:
        if all(pick(data, name) is _ABSENT for _, data in raw):
            known = {name for _, data in raw[:100] for name in _names(data)}
            raise InputError(f"has no column {name!r}. {suggestion(name, known)}", path)
    for name, wanted in where.items():
        if not (kept := [row for row in raw if _equals(pick(row[1], name), wanted)]):
            seen = {str(pick(data, name, None)) for _, data in raw}
            raise InputError(f"has no row with {name}={wanted}. {suggestion(wanted, seen)}", path)
        raw = kept
    rows = []
    for line, data in raw:
        try:
            rows.append(_row(data, line, columns))
        except ValueError as error:
            raise InputError(str(error), path, line) from None
    if any(isinstance(_decoded(pick(data, columns.label)), list | dict) for _, data in raw):
        rated = len({value for row in rows for value in row.people.values()} - {None}) > 3
        for row in rows:
            row.label = _consensus(row.people, rated) if row.label is None else row.label
    return rows


def _row(data: dict[str, object], line: int, columns: Columns) -> Row:
    def cell(name: str | None) -> object:
        return _decoded(pick(data, name, None)) if name else None

    label, verdict, swapped = cell(columns.label), cell(columns.verdict), cell(columns.swapped)
    several = isinstance(label, list | dict)
    people = _people(label if several else cell(columns.annotators or "annotators"))
    if isinstance(verdict, list) and len(verdict) == 2:
        verdict, swapped = verdict
    row = Row(
        str(data.get("id") or data.get("case") or f"line {line}"),
        line,
        None if several else as_value(label),
        as_value(verdict),
        as_value(swapped),
        people=people,
        reason=str(data.get("reason") or ""),
        # Left in, a column called `label` or `answer` would reach the judge as the reference.
        data={
            key: value for key, value in data.items() if key not in (columns.label, columns.output)
        },
    )
    if columns.output:
        row.data["output"] = pick(data, columns.output, None)
    stated = as_value(cell(columns.confidence or "confidence"))
    if isinstance(stated, float) and 0 <= stated <= 1:
        row.confidence = stated
    elif stated is not None and columns.confidence:
        raise ValueError(f"the confidence is {stated!r}. Write a number from 0 to 1.")
    return row


def pick(data: object, name: str, default: object = _ABSENT) -> object:
    """`judges.gpt-3.5.0`: dots step into objects and lists, and may be part of a key as well."""
    data = _decoded(data)
    if isinstance(data, list):
        data = {str(place): item for place, item in enumerate(data)}
    if not isinstance(data, dict):
        return default
    if name in data:
        return data[name]
    for key in data:
        inside = name.startswith(f"{key}.")
        if inside and (found := pick(data[key], name[len(key) + 1 :])) is not _ABSENT:
            return found
    return default


def _decoded(cell: object) -> object:
    """A CSV cell holds a list or an object as JSON."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            pass
    return cell


def _names(data: dict[str, object]) -> Iterator[str]:
    for key, value in data.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _names(value))


def as_value(cell: Any) -> Value:
    if cell is None or cell is True or cell is False:  # the commonest, in a large file
        return None if cell is None else float(cell)
    if isinstance(cell, list | dict):
        keys = cell if isinstance(cell, dict) else range(len(cell))
        inner = ", ".join(f"COLUMN.{key}" for key in list(keys)[:5])
        raise ValueError(f"a column holds several values where one is wanted. Name one: {inner}.")
    if isinstance(cell, str):
        cell = cell.strip().casefold()
        if cell in _WORDS:
            return _WORDS[cell]
    try:
        return float(cell) if math.isfinite(float(cell)) else None
    except (ValueError, OverflowError):
        return str(cell)


def _equals(cell: object, wanted: str) -> bool:
    return not isinstance(cell, list | dict) and (
        as_value(None if cell is _ABSENT else cell) == as_value(wanted)
    )


def _people(given: object) -> dict[str, Value]:
    if isinstance(given, list):
        given = {str(place): value for place, value in enumerate(given, 1)}
    return {k: as_value(v) for k, v in given.items()} if isinstance(given, dict) else {}


def _consensus(people: dict[str, Value], rated: bool) -> Value:
    """The mean of ratings. Otherwise the majority, or None where there is none."""
    given = [value for value in people.values() if value is not None]
    if rated and (ratings := [value for value in given if isinstance(value, float)]):
        return fmean(ratings)
    common = multimode(given)
    return common[0] if len(common) == 1 else None

"""From the column names that other tools use to ours."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.case import FIELDS, ROW, UnmappedColumn
from pytest_llmeval.errors import InputError, suggestion

# Each group of names counts only where no earlier one is found.
USUAL: dict[str, tuple[tuple[str, ...], ...]] = {
    "input": (
        ("question", "query", "prompt", "user_input", "inputs", "problem"),
        ("messages",),
        ("instruction", "text"),
    ),
    "expected": (
        ("expected_output", "expected_answer", "expected_response", "ground_truth"),
        ("ground_truths", "ideal", "reference_answer", "reference_outputs", "correct_answer"),
        ("target", "reference"),
        ("answer", "answers", "label"),
        ("response", "outputs"),
    ),
    "context": (("retrieval_context", "retrieved_contexts", "contexts"),),
    "criteria": (("rubric",),),
    "metadata": (("additional_metadata",),),
    # Beside a reference, these two are what an application said, as in ragas.
    "output": (("actual_output",), ("response", "answer")),
}
OURS = (*FIELDS, "output")
_READ_BY_METRICS = ("expected_tools", "tools_called", "tools", "relevant", "retrieved", "tests")
_WRAPPERS = ("inputs", "outputs", "reference_outputs")  # LangSmith's, around named values
_KNOWN = {*OURS, *(name for groups in USUAL.values() for group in groups for name in group)}
_NONE: dict[str, str] = {}
Columns = Mapping[str, str | None] | None  # the user's name for each of our fields


def spelling(name: str) -> str:
    """`expected_output` for "Expected Output" and "expectedOutput"."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


def is_known(name: str) -> bool:
    return spelling(name) in _KNOWN or name.startswith("__expected")


class Renamer:
    """Decides once for a dataset, so that a blank cell cannot change what a column means."""

    def __init__(self, names: Iterable[object], given: Columns, source: Path | str) -> None:
        self._names, self._source = [name for name in names if isinstance(name, str)], source
        self._given = self._checked(given or {})
        self._sources: dict[str, list[str]] = {}  # for each field, the first that has a value
        taken = set(self._given.values())
        for field in OURS:
            if field not in self._given:
                self._sources[field] = self._usual(field, taken)
                taken.update(self._sources[field][:1])
        self._sources |= {field: [name] if name else [] for field, name in self._given.items()}
        self._sources = {
            field: names
            for field, names in self._sources.items()
            if names != [field] and (names or field in self._names)
        }
        self._aliases: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}

    def _checked(self, given: object) -> dict[str, str | None]:
        if not isinstance(given, Mapping) or not all(
            isinstance(key, str) and isinstance(name, str | None) for key, name in given.items()
        ):
            raise InputError(
                f'columns={given!r:.60} must map our names to yours, as in {{"input": "body"}}.'
            )
        checked: dict[str, str | None] = {}
        for field, name in given.items():
            if field not in OURS and name in OURS:  # written the way pandas renames
                field, name = name, field
            if name and name not in self._names and name.partition(".")[0] not in self._names:
                problem = f"has no column {name!r}. {suggestion(name, self._names)}"
                raise InputError(problem, self._source)
            if field not in (known := (*OURS, *_READ_BY_METRICS)):
                problem = f"columns= has no field {field!r}. {suggestion(field, known)}"
                raise InputError(problem, self._source)
            checked[field] = name or None
        return checked

    def _usual(self, field: str, taken: set[str | None]) -> list[str]:
        found: list[str] = []
        for group in ((field,), *USUAL.get(field, ())):
            names = [n for n in self._names if spelling(n) in group and n not in taken]
            names = [field] if field in names else names
            if len(names) > 1 and not found:
                advice = f"both {names[0]!r} and {names[1]!r} could be the {field}. Choose with"
                raise UnmappedColumn(advice, field, names[0], self._source)
            # One file may give some inputs as text and others as messages. deepeval writes
            # `context` as null beside a `retrieval_context`.
            if not found or field == "context" or group == ("messages",):
                found += names
        return found

    def own_names(self) -> dict[str, str]:
        """The dataset's name for each of our fields that it calls otherwise."""
        firsts = {field: names[0] for field, names in self._sources.items() if names}
        return {field: name for field, name in firsts.items() if name in self._names}

    def __call__(self, row: Any) -> tuple[Any, dict[str, str]]:
        """The row under our names, and our name for each column that was renamed."""
        if not self._sources or not isinstance(row, ROW):
            return row, _NONE
        renamed, moved, values = dict(row), [], {}
        for field, names in self._sources.items():
            name = names[0] if names else None
            if len(names) > 1:
                name = next((n for n in names if row.get(n) is not None), name)
            if name == field:
                continue
            if field in row and field not in self._given.values():
                renamed[f"original_{field}"] = row[field]
            value = row.get(name) if name in row or not name else _nested(row, name)
            if name in _WRAPPERS and isinstance(value, dict) and len(value) == 1:
                (value,) = value.values()
            elif name and name in row:
                renamed.pop(name, None)
                moved.append((name, field))
            renamed.pop(field, None)
            if value is not None or name in row or field in FIELDS:
                values[field] = value
        aliases = self._aliases.setdefault(tuple(moved), dict(moved))  # shared, to spare memory
        return renamed | values, aliases


def _nested(row: object, path: str) -> object:
    for key in path.split("."):
        row = row.get(key) if isinstance(row, Mapping) else None
    return row

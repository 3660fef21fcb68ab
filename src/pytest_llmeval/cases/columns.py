"""From the column names that other tools use to ours."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.case import FIELDS, ROW, UnmappedColumn
from pytest_llmeval.errors import InputError, suggestion

LAST_TURN = "last_turn"  # the answer that ends a conversation, once it is taken off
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
        (LAST_TURN,),
    ),
    "context": (("retrieval_context", "retrieved_contexts", "contexts"),),
    "criteria": (("rubric",), ("expectations.guidelines",)),
    "metadata": (("additional_metadata",),),
    # Beside a reference, these are what an application said, as in ragas.
    "output": (("actual_output",), ("response", "answer"), (LAST_TURN,)),
}
# Some tools keep the reference under these names, and others what an application said.
_DOUBTFUL = ("response", "outputs", LAST_TURN)
# Columns that only the record of a run has: in ragas and deepeval, then in LangSmith and MLflow.
_RETRIEVED = {"contexts", "retrieved_contexts", "retrieved_context", "retrieval_context"}
_OF_A_RUN = {"run_type", "dotted_order", "start_time", "trace", "expectations", "user_input"}
OURS = (*FIELDS, "output")
_READ_BY_METRICS = ("expected_tools", "tools_called", "tools", "relevant", "retrieved", "tests")
_WRAPPERS = ("inputs", "outputs", "reference_outputs")  # LangSmith's, around named values
_KNOWN = {*OURS, *(name for groups in USUAL.values() for group in groups for name in group)}
_INPUTS = {"input", *(name for group in USUAL["input"] for name in group)}
_NONE: dict[str, str] = {}
Columns = Mapping[str, str | None] | None  # the user's name for each of our fields


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """`expected_output` for "Expected Output" and "expectedOutput"."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


def is_known(name: str) -> bool:
    return spelling(name) in _KNOWN or name.startswith("__expected")


def is_input(name: object) -> bool:
    return isinstance(name, str) and spelling(name) in _INPUTS


def _said_by_application(names: set[str], first: Mapping[str, Any]) -> set[str]:
    """The columns that hold an old answer, going by the columns beside them."""
    said = set()
    # Azure's evaluators take a query, its context and the application's response.
    if names & (_OF_A_RUN | _RETRIEVED) or names >= {"query", "context"}:
        said |= set(_DOUBTFUL)
    if names & {"contexts", "retrieved_contexts", "run_type"}:
        said.add("answer")
    # LangSmith's reference is always an object. MLflow's output need not be.
    if isinstance(first.get("inputs"), Mapping) and isinstance(first.get("outputs"), str | list):
        said.add("outputs")
    return said


class Renamer:
    """Decides once for a dataset, so that a blank cell cannot change what a column means."""

    def __init__(self, rows: Iterable[object], given: Columns, source: Path | str) -> None:
        first: dict[Any, Any] = {}  # each column's first value
        for row in (row for row in rows if isinstance(row, ROW)):
            for name, value in row.items():
                if first.get(name) is None:
                    first[name] = value
            if isinstance(inner := row.get("expectations"), ROW):  # MLflow's
                first |= {f"expectations.{key}": value for key, value in inner.items()}
        self._names, self._source = [name for name in first if isinstance(name, str)], source
        self._said = _said_by_application(set(map(spelling, self._names)), first)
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
        groups = [{field}, *map(set, USUAL.get(field, ()))]
        if field == "expected":
            groups = [(g - self._said) | {f"expectations.{name}" for name in g} for g in groups]
        elif field == "output":
            groups.append(self._said)
        for group in groups:
            names = [n for n in self._names if spelling(n) in group and n not in taken]
            names = [field] if field in names else names
            if len(names) > 1 and not found:
                advice = f"both {names[0]!r} and {names[1]!r} could be the {field}. Choose with"
                raise UnmappedColumn(advice, field, names[0], self._source)
            # One file may give some inputs as text and others as messages. deepeval writes
            # `context` as null beside a `retrieval_context`.
            if not found or field == "context" or group == {"messages"}:
                found += names
        return found

    def lower_the_rest(self) -> None:
        """Give each other column its name in lower case, unless another has that."""
        taken = {name for names in self._sources.values() for name in names}
        for name in self._names:
            if name not in taken and (lower := name.lower()) not in (*self._names, *OURS):
                self._sources.setdefault(lower, [name])

    def doubtful(self) -> str | None:
        """The column that was taken for the reference, if it may as well be an old answer."""
        name = next(iter(self._sources.get("expected", ())), "")
        return name if spelling(name) in _DOUBTFUL and "expected" not in self._given else None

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
                if field == "output":  # which is no part of the case
                    del renamed[name]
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

"""One row of a dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import digest, plain, snapshot
from pytest_llmeval.outputs.attachments import with_parts

FIELDS = ("id", "input", "expected", "context", "criteria", "metadata", "must_pass")
# An `output` column is what gets tested, not part of the specification.
_UNSPECIFIED = ("id", "must_pass", "output")
# Other tools' columns that hold the answer.
_ANSWERS = ("__expected", "outputs", "reference_outputs", "expectations")
_MAX_LABEL = 100
ROW = (dict, Mapping)  # dict first, since that test is far quicker
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class UnmappedColumn(InputError):
    """Its remedy is to say which column holds a field: on a test's marker, or to a command."""

    def __init__(
        self, advice: str, field: str, column: str, source: Path | str, line: int | None = None
    ) -> None:
        super().__init__(f'{advice} columns={{"{field}": "{column}"}}.', source, line)
        self.for_command = InputError(f"{advice} --column {field}={column}.", source, line)


class Case(msgspec.Struct, frozen=True, kw_only=True):
    """A case as a test sees it. `case["column"]` reads any column."""

    id: str
    input: Any
    expected: Any = None
    context: Any = None
    criteria: Any = None
    metadata: dict[str, Any] = {}
    must_pass: bool = False
    trial: int = 0
    columns: dict[str, Any] = {}
    line: int | None = None
    aliases: dict[str, str] = {}  # our name for each column that the dataset calls otherwise
    files: tuple[str, ...] = ()  # the hashes of the images and PDFs that it names by their paths

    def __getitem__(self, column: str) -> Any:
        if column in self.columns:
            return self.columns[column]
        if column in FIELDS:
            return getattr(self, column)
        if (ours := self.aliases.get(column)) is not None:
            return getattr(self, ours) if ours in FIELDS else self.columns.get(ours)
        hint = suggestion(column, [*FIELDS, *self.columns, *self.aliases])
        raise KeyError(f"case {self.id} has no column {column!r}. {hint}")

    def __contains__(self, column: str) -> bool:
        if column in FIELDS:
            return getattr(self, column) is not None
        return column in self.columns or column in self.aliases

    def __hash__(self) -> int:
        return hash((self.id, self.trial))

    def __repr__(self) -> str:
        return f"Case({self.id!r})"

    def get(self, column: str, default: Any = None) -> Any:
        return self[column] if column in self else default  # noqa: SIM401

    def for_trial(self, trial: int) -> "Case":
        """A copy of its own, so that a test that edits a list cannot affect another trial."""
        copies = {
            name: snapshot(with_parts(value) if self.files else value)
            for name in (*FIELDS, "columns")
            if isinstance(value := getattr(self, name), (list, dict))
        }
        return msgspec.structs.replace(self, trial=trial, **copies)

    def row(self) -> dict[str, Any]:
        """The case as a line of JSONL would give it, under our names."""
        fields = {name: getattr(self, name) for name in FIELDS if name != "must_pass"}
        row = fields | self.columns | {"must_pass": self.must_pass or None}
        return {
            name: value for name, value in row.items() if name == "input" or not _is_empty(value)
        }

    def variables(self) -> dict[str, Any]:
        """What a prompt may read: every column under both its names, but not the answer."""
        own = {name: self[name] for name, ours in self.aliases.items() if ours != "expected"}
        columns = {k: v for k, v in self.columns.items() if not k.startswith(_ANSWERS)}
        parts = self.input if isinstance(self.input, dict) else {}
        given = {"input": self.input, "context": self.context, "metadata": self.metadata}
        return own | columns | parts | given

    def fingerprint(self) -> str:
        row = {name: getattr(self, name) for name in FIELDS} | self.columns
        if self.files:
            row["__files"] = self.files
        return digest({k: v for k, v in row.items() if k not in _UNSPECIFIED and not _is_empty(v)})

    def labels(self) -> dict[str, Any]:
        """The metadata and the short extra columns: what cases are sliced and filtered by."""
        short = {
            name: value
            for name, value in self.columns.items()
            if name != "output"
            and not name.startswith("__")
            and (isinstance(value, int) or (isinstance(value, str) and len(value) <= _MAX_LABEL))
        }
        return plain(short | self.metadata) if short or self.metadata else {}


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, dict) and not value)


def to_case(
    row: object, source: Path | str, line: int, aliases: dict[str, str] | None = None
) -> Case:
    """Check a row whose columns have our names. `source` and `line` place it in errors."""
    if not isinstance(row, ROW):
        problem = f'a case is an object such as {{"input": "..."}}, not {type(row).__name__}.'
        raise InputError(problem, source, line)
    if row.get("input") is None:
        if "input" in row:
            column = next(
                (name for name, ours in (aliases or {}).items() if ours == "input"), "input"
            )
            problem = f"the case's {column!r} is blank. Fill it in, or remove the row."
            raise InputError(problem, source, line)
        found = ", ".join(map(str, row)) or "none"
        problem = f"the case has no 'input' (its columns: {found}). Add one"
        raise UnmappedColumn(f"{problem}, or name it with", "input", "NAME", source, line)
    name, metadata, must_pass = row.get("id"), row.get("metadata"), row.get("must_pass")
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if name is not None and not isinstance(name, (str, int)):
        raise InputError("'id' must be text or a whole number. Change it.", source, line)
    if metadata is not None and not isinstance(metadata, ROW):
        raise InputError('\'metadata\' must be an object, as in {"topic": "tax"}.', source, line)
    if isinstance(must_pass, str):
        must_pass = _FLAGS.get(must_pass.strip().lower(), must_pass)
    if must_pass not in (None, True, False):
        raise InputError(f"'must_pass' is {must_pass!r}. Write true or false.", source, line)
    return Case(
        id=digest(row["input"]) if name in (None, "") else plain(str(name)),
        input=row["input"],
        expected=row.get("expected"),
        context=row.get("context"),
        criteria=row.get("criteria"),
        metadata=dict(metadata or {}),
        must_pass=bool(must_pass),
        columns={str(key): value for key, value in row.items() if key not in FIELDS},
        line=line,
        aliases={} if aliases is None else aliases,
    )

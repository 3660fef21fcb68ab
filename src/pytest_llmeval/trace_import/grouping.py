"""From files to whole traces. A trace's records lie anywhere, so they are sorted on disk."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import excerpt, plain, to_json
from pytest_llmeval.outputs.objects import fields_of
from pytest_llmeval.trace_import import langfuse, langsmith, otlp
from pytest_llmeval.trace_import.exports import records_in
from pytest_llmeval.trace_import.steps import Entries, Feedback, Step
from pytest_llmeval.trace_import.traces import Trace

# Each has `recognises` and `entries`. The first that recognises a record has it.
_FORMATS = {"OTLP": otlp, "LangSmith": langsmith, "Langfuse": langfuse}
_decode = msgspec.json.Decoder(Step | Feedback).decode
_INHERIT = """
    UPDATE entries SET trace = (SELECT max(trace) FROM entries e WHERE e.step = entries.above)
    WHERE trace IS NULL AND above IN (SELECT step FROM entries WHERE trace IS NOT NULL)
"""


def traces_in(files: list[Path], scratch: sqlite3.Connection) -> Iterator[Trace]:
    """In the order of their ids. One with no steps is feedback on a trace that is not there."""
    scratch.execute("CREATE TABLE entries (trace TEXT, step TEXT, above TEXT, entry BLOB)")
    for path in files:
        scratch.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", _rows(path))
    # Some feedback names only its step, and some runs only their parent.
    scratch.execute("CREATE INDEX steps ON entries (step, trace)")
    while scratch.execute(_INHERIT).rowcount:
        pass
    rows = scratch.execute(
        "SELECT coalesce(trace, above, ''), entry FROM entries ORDER BY 1, rowid"
    )
    for name, group in groupby(rows, key=lambda row: row[0]):
        yield Trace(name, map(_decode, dict.fromkeys(entry for _, entry in group)))


def _rows(path: Path) -> Iterator[tuple[Any, ...]]:
    for line, record in records_in(path):
        for entry in _entries(record, path, line):
            step, above = (
                (entry.id, entry.parent) if isinstance(entry, Step) else (None, entry.step)
            )
            yield plain(entry.trace), plain(step), plain(above), _encoded(entry)


def _encoded(entry: Step | Feedback) -> bytes:
    try:
        return msgspec.json.encode(entry)
    except (ValueError, RecursionError):  # such as half an emoji, where a text was cut short
        return to_json({"type": type(entry).__name__} | msgspec.structs.asdict(entry))


def _entries(record: Any, path: Path, line: int) -> Entries:
    held = fields_of(record)
    for name, reader in _FORMATS.items():
        if reader.recognises(held):
            try:
                yield from reader.entries(held, record)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                cause = error if isinstance(error, ValueError) else "a field has another shape"
                problem = f"is a damaged {name} record: {cause}. Export it again, or remove it."
                raise InputError(problem, path, line) from None
            return
    found = f"its keys: {excerpt(', '.join(record))}" if held else "it is no object"
    remedy = "Give an export of traces, or put a table of cases in datasets/ as it is."
    raise InputError(f"is no record of OTLP, Langfuse or LangSmith ({found}). {remedy}", path, line)

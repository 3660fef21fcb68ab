"""The records in JSON of any size: lines, a list, or a document that wraps lists of them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import InputError

Records = Iterator[tuple[int, Any]]  # each with the line on which it starts
AHEAD = 1 << 20  # characters. An object that is longer is read a member at a time.
# The keys under which OTLP and the products' APIs hold records. An object with an id is a record.
_WRAPPERS = {
    *("resourceSpans", "scopeSpans", "instrumentationLibrarySpans", "spans", "batches"),
    *("resource_spans", "scope_spans", "resourceLogs", "scopeLogs", "logRecords"),
    *("resource_logs", "scope_logs", "log_records", "data", "result", "items", "trace", "traces"),
    *("observations", "scores", "comments", "runs", "feedback"),
}
_IDS = {"id", "run_id", "spanId", "span_id"}
_NO_RECORDS = {"resource", "scope", "schemaUrl", "resourceMetrics"}
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # files that were joined keep their byte-order marks
_decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode


def _wrapped(value: Any) -> list[Any] | None:
    """What a list or a wrapper holds, or None for a record."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not _IDS.isdisjoint(value):
        return None
    held = [v for k, v in value.items() if k in _WRAPPERS and isinstance(v, list | dict)]
    return held if held or value.keys() <= _NO_RECORDS else None


def _unwrapped(value: Any) -> Iterator[Any]:
    if (held := _wrapped(value)) is None:
        yield value
    for item in held or ():
        yield from _unwrapped(item)


class JsonRecords:
    def __init__(self, chunks: Iterator[str], path: Path) -> None:
        self._chunks, self._path = chunks, path
        self._text, self._at, self._line = "", 0, 1
        self._line_of_jsonl: int | None = None

    def __iter__(self) -> Records:
        is_lines = bool({".jsonl", ".ndjson"} & set(self._path.suffixes))
        try:
            while self._next():
                start = self._line
                # The decoder may notice that a line was cut short only some lines later.
                is_lines = is_lines and self._text.startswith('{"', self._at)
                self._line_of_jsonl = start if is_lines else None
                yield from self._records()
                is_lines = self._line == start
        except (RecursionError, ValueError):
            problem = "is nested too deeply or holds too long a number. Remove this record."
            raise InputError(problem, self._path, self._line) from None

    def _records(self) -> Records:
        opening, line = self._next(), self._line
        if opening == "[":
            for _ in self._members("]"):
                yield from self._records()
        elif opening != "{":
            yield line, self._value()
        elif found := self._short_object():
            self._move(found[1])
            yield from ((line, record) for record in _unwrapped(found[0]))
        else:
            yield from self._long_object()

    def _short_object(self) -> tuple[Any, int] | None:
        """It and its end, unless it is long, damaged, or holds records on lines of their own."""
        try:
            value, end = _decode(self._text, self._at)
        except json.JSONDecodeError:
            return None
        is_one_line = self._text.find("\n", self._at, end) < 0
        return (value, end) if is_one_line or not _wrapped(value) else None

    def _long_object(self) -> Records:
        line, rest, wraps = self._line, dict[str, Any](), False
        for _ in self._members("}"):
            if self._next() != '"':
                raise self._damage("Expecting a name in double quotes", self._at)
            key = self._value()
            self._pass(":")
            if key in _WRAPPERS and _IDS.isdisjoint(rest) and self._next() in ("[", "{"):
                wraps = True
                yield from self._records()
            else:
                rest[key] = self._value()
        if not (wraps and _IDS.isdisjoint(rest)):
            yield from ((line, record) for record in _unwrapped(rest))

    def _members(self, closing: str) -> Iterator[None]:
        """Stops before each member of the list or object that opens here."""
        self._move(self._at + 1)
        if self._next() != closing:
            yield
            while self._next() == ",":
                self._pass(",")
                yield
        self._pass(closing)

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < len("-Infinity")
                may_go_on = near_end or error.msg.startswith("Unterminated")
                if not (may_go_on and self._read(2 * (len(self._text) - self._at))):
                    raise self._damage(error.msg.removesuffix(" at"), error.pos) from None
            else:
                self._move(end)
                return value

    def _pass(self, mark: str) -> None:
        if self._next() != mark:
            raise self._damage(f"Expecting {mark!r}", self._at)
        self._move(self._at + 1)

    def _next(self) -> str:
        """The next character that is no space, or none at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if len(self._text) - self._at >= AHEAD or not self._read(2 * AHEAD):
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self, wanted: int) -> bool:
        """Have this many characters ahead. Says whether the file had any more."""
        more, size = [], len(self._text) - self._at
        for chunk in self._chunks:
            more.append(chunk)
            if (size := size + len(chunk)) >= wanted:
                break
        if more:
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return bool(more)

    def _damage(self, cause: str, at: int) -> InputError:
        line = self._line + self._text.count("\n", self._at, at)
        # Where the file ends or a new record begins, the line before is the one that was cut.
        if self._text[at - 1 : at + 1] in ("\n", "\n{"):
            line -= 1
        return InputError(
            f"is not valid JSON: {cause.removesuffix(' starting')}. Export it again, or remove "
            "the damaged record.",
            self._path,
            self._line_of_jsonl or line,
        )

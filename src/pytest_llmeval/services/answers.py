"""The answer in a service's reply, which may be a stream."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pytest_llmeval.config.services import Http, ReplyFormat
from pytest_llmeval.errors import ModelError
from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.rules.json_paths import json_path, select
from pytest_llmeval.models.failures import error_within, status_line
from pytest_llmeval.models.request import Body
from pytest_llmeval.outputs.attachments import suffix_of
from pytest_llmeval.services.templates import Blame

_FORMATS: dict[str, ReplyFormat] = {
    "event-stream": "sse",
    **dict.fromkeys(("ndjson", "jsonl", "jsonlines", "json-lines", "stream+json"), "ndjson"),
}
_LINE_END = re.compile(r"\r\n|\r|\n")  # and no other of those that `splitlines` knows
_OF_ALL_EVENTS = re.compile(r"\$\[\s*[-\d?*:]")
_END = "[DONE]"
_SHOWN = 600  # characters of a reply


class ServiceFailed(Exception):
    """The service answered with an error: the application's own failure, and no outage."""


class Answers:
    def __init__(self, http: Http, blame: Blame) -> None:
        """Raises InputError for a section that could not run."""
        self._path, self._format, self._event = http.answer, http.format, http.event
        self._context = http.context
        for key, path in (("answer", http.answer), ("context", http.context)):
            if path and self._format == "text":
                raise blame(f"text has no paths. Remove `{key}` or `format`.", key)
            try:
                json_path(path) if path else None
            except CannotScore as error:
                raise blame(str(error), key) from None

    def read(self, name: str, reply: Body) -> Any:
        """`name` is the request's, and `reply` has the form in which it is stored."""
        __tracebackhide__ = True
        text = _text(reply)
        if (status := int(reply["http"]["status"])) >= 300:
            raise ServiceFailed(f"{name} answered {status_line(status, text)}")
        if "base64" in reply:
            if self._path or not suffix_of(data := base64.b64decode(reply["base64"])):
                kind = reply["http"]["content-type"]
                raise ModelError(f"the reply ({kind}) is no text. Have the service send UTF-8.")
            return data  # an image or a PDF
        with _showing(name, text):
            return self._answer(text, self._format_of(reply))

    def passages(self, name: str, reply: Body) -> list[Any] | None:
        """What `context` finds in a reply that has an answer, or in any event of its stream."""
        __tracebackhide__ = True
        if not (path := self._context):
            return None
        text, format = _text(reply), self._format_of(reply)
        with _showing(name, text):
            if format == "sse":
                found = _in_events(path, [_json_or_text(d) for _, d in server_sent_events(text)])
            elif format == "ndjson":
                found = _in_events(path, _lines(text))
            else:
                found = select(path, _parsed(text, "the reply"))
            # A path with `*` or a filter also finds nothing where nothing was retrieved.
            if not found and json_path(path).singular_query():
                raise _NoAnswer(f"nothing is at {path} in the reply. Check `context`.")
        lists = (each if isinstance(each, list) else [each] for each in found if each is not None)
        return [passage for each in lists for passage in each]

    def _format_of(self, reply: Body) -> ReplyFormat:
        if self._format:
            return self._format
        subtype = reply["http"]["content-type"].partition("/")[2].removeprefix("x-")
        if subtype in _FORMATS:
            return _FORMATS[subtype]
        return "json" if self._path or subtype.endswith("json") else "text"

    def _answer(self, text: str, format: ReplyFormat) -> Any:
        if format == "text":
            return text
        if format == "sse":
            return self._of_sse(text)
        if format == "ndjson":
            return self._of_events(_lines(text))
        value = _parsed(text, "the reply", " For a stream, set `format` to sse or ndjson.")
        if not self._path:
            return value
        found = select(self._path, value) or self._nothing()
        return found[0] if json_path(self._path).singular_query() else found

    def _of_sse(self, text: str) -> Any:
        events = list(server_sent_events(text))
        if failed := [data for name, data in events if name == "error"]:
            raise _NoAnswer(f"the stream ended in an error: {excerpt(failed[0], 300)}.")
        chosen = [data for name, data in events if self._event in (None, name) and data != _END]
        if not chosen:
            raise _NoAnswer(
                f"the stream has no event{f' named {self._event}' * bool(self._event)}."
            )
        values = list(map(_json_or_text, chosen))
        if self._path or all(isinstance(value, dict) for value in values):
            return self._of_events(values)
        if (
            not self._event
            and len(names := {name for name, data in events if data not in ("", _END)}) > 1
        ):
            raise _NoAnswer(
                f"the events are named {', '.join(sorted(names))}. Choose with `event`."
            )
        # Text is often sent as JSON strings, which keep its line breaks.
        quoted = all(
            isinstance(v, str) and v != data for v, data in zip(values, chosen, strict=True)
        )
        return "".join(values if quoted else chosen)

    def _of_events(self, events: list[Any]) -> Any:
        if error := error_within([event for event in events if isinstance(event, dict)]):
            raise _NoAnswer(
                f"the stream ended in an error: {excerpt(error.content.decode(), 300)}."
            )
        found = _in_events(self._path, events) if self._path else events
        pieces = [piece for piece in found if piece is not None] or self._nothing()
        if all(isinstance(piece, str) for piece in pieces):
            return "".join(pieces)
        if len(pieces) == 1:
            return pieces[0]
        raise _NoAnswer(
            f"the stream's pieces are not text, as in {excerpt(as_text(pieces[0]), 80)}. Give "
            "`answer` the JSONPath to the text in each."
        )

    def _nothing(self) -> NoReturn:
        raise _NoAnswer(f"nothing is at {self._path or '$'} in the reply. Check `answer`.")


class _NoAnswer(Exception):
    pass


@contextmanager
def _showing(name: str, text: str) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except _NoAnswer as problem:
        shown = excerpt(text, _SHOWN) or "nothing"
        raise ModelError(f"{problem} {name} answered: {shown}") from None


def _text(reply: Body) -> str:
    text: str | None = reply.get("text")
    return json.dumps(reply.get("json"), ensure_ascii=False) if text is None else text


def _in_events(path: str, events: list[Any]) -> list[Any]:
    within = [events] if _OF_ALL_EVENTS.match(path) else events
    return [piece for each in within for piece in select(path, each)]


def _lines(text: str) -> list[Any]:
    return [_parsed(line, "a line of the reply") for line in _LINE_END.split(text) if line.strip()]


def server_sent_events(text: str) -> Iterator[tuple[str, str]]:
    """Each event's name and data, by the HTML standard. The last needs no blank line after it."""
    name, data = "", list[str]()
    for line in (*_LINE_END.split(text), ""):
        field, _, value = line.partition(":")
        if not line:
            if data:
                yield name or "message", "\n".join(data)
            name, data = "", []
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.removeprefix(" ")


def _parsed(text: str, what: str, remedy: str = "") -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise _NoAnswer(f"{what} is not JSON.{remedy}") from None


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text

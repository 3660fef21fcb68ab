"""A case's spans as a tree, down to each raw request and reply."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from pytest_llmeval.files import as_text
from pytest_llmeval.runs.records import Span, Usage, total
from pytest_llmeval.runs.wording import count, dollars
from pytest_llmeval.views.terminal import Line, inert
from pytest_llmeval.views.values import value_lines

_MAX_INDENT = 24  # a deep recursion stays on the screen


class Trace:
    def __init__(self, spans: list[Span], width: int, most: int | None) -> None:
        """With no limit in `most`, requests and replies are shown whole, as JSON."""
        self._width, self._most = width, most
        self._children: dict[int | None, list[Span]] = defaultdict(list)
        self._usage: dict[int | None, Usage] = defaultdict(Usage)
        known = {span.id for span in spans}
        for span in spans:
            self._children[span.parent if span.parent in known else None].append(span)
        for span in sorted(spans, key=lambda span: -span.id):  # children start after parents
            own = msgspec.convert(span.attributes.get("usage"), Usage | None)
            self._usage[span.id] = total([self._usage[span.id], own])
            self._usage[span.parent] = total([self._usage[span.parent], self._usage[span.id]])

    @property
    def roots(self) -> list[Span]:
        return self._children[None]

    def lines(self, roots: list[Span], indent: str) -> Iterator[Line]:
        waiting = [(span, indent) for span in reversed(roots)]
        while waiting:
            span, indent = waiting.pop()
            yield inert(f"{indent}{span.kind} {span.name}  {self._facts(span)}"), "bold"
            indent = (indent + "  ")[:_MAX_INDENT]
            for title, value in self._parts(span):
                yield from value_lines(title, value, self._width, indent, self._most)
            if span.error:
                said = value_lines("error", span.error, self._width, indent, self._most)
                yield from ((text, "red") for text, _ in said)
            waiting += ((child, indent) for child in reversed(self._children[span.id]))

    def _facts(self, span: Span) -> str:
        started = datetime.fromtimestamp(span.start, UTC).time().isoformat("milliseconds")
        facts, usage = [f"{started} UTC", f"{span.seconds:.3f} s"], self._usage[span.id]
        if usage.calls > (span.kind == "model"):
            facts.append(count(usage.calls, "call"))
        if usage.calls:
            facts += [] if usage.tokens is None else [count(usage.tokens, "token")]
            facts += [] if usage.cost is None else [dollars(usage.cost)]
            facts += ["cached"] * (usage.cached == usage.calls)
        return f"({', '.join(facts)})"

    def _parts(self, span: Span) -> Iterator[tuple[str, Any]]:
        if span.kind == "model" and self._most is None:
            yield from (("request", _json(span.input)), ("reply", _json(span.output)))
        elif span.kind == "model":
            yield from (*_request(span.input), *_reply(span.output))
        else:
            given = {"input": span.input or None, "output": span.output}
            yield from ((title, value) for title, value in given.items() if value is not None)
        yield from ((key, value) for key, value in span.attributes.items() if key != "usage")


def _json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _request(body: Any) -> Iterator[tuple[str, Any]]:
    messages = body.get("messages") if isinstance(body, dict) else None
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        yield "request", body
        return
    for message in messages:
        yield from _message(f"> {message.get('role')}", message)


def _reply(body: Any) -> Iterator[tuple[str, Any]]:
    match body:
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            yield from _message("< reply", message)
            if choice.get("finish_reason") not in (None, "stop", "tool_calls"):
                yield "< finish_reason", choice["finish_reason"]
        case dict() | list() | str():
            yield "reply", body


def _message(title: str, message: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    calls = message.get("tool_calls") or ()
    if (text := message.get("content") or message.get("refusal")) or not calls:
        yield title, text or ""
    for call in calls:
        match call:
            case {"function": {"name": name, "arguments": arguments}}:
                yield f"{title} calls", f"{name}({as_text(arguments)})"
            case _:
                yield f"{title} calls", call

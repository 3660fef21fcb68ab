"""A case's spans as a tree, down to each raw request and reply."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from pytest_llmeval.files import as_text
from pytest_llmeval.runs.records import Span, Usage, total
from pytest_llmeval.runs.wording import count, dollars
from pytest_llmeval.views.model_call import model_call
from pytest_llmeval.views.span_tree import walk
from pytest_llmeval.views.terminal import Line
from pytest_llmeval.views.values import as_json, value_lines

_MAX_INDENT = 24  # a deep recursion stays on the screen


def trace_lines(
    spans: list[Span], left_out: set[str], width: int, most: int | None
) -> Iterator[Line]:
    """Less the metrics in `left_out`. With no limit in `most`, requests and replies are JSON."""
    usage: dict[int | None, Usage] = defaultdict(Usage)
    for span in sorted(spans, key=lambda span: -span.id):  # children start after parents
        own = msgspec.convert(span.attributes.get("usage"), Usage | None)
        usage[span.id] = total([usage[span.id], own])
        usage[span.parent] = total([usage[span.parent], usage[span.id]])
    for span, depth, metric in walk(spans):
        if metric in left_out:
            continue
        indent, inner = (" " * min(2 * (depth + n), _MAX_INDENT) for n in (2, 3))
        yield f"{indent}{span.kind} {span.name}  {_facts(span, usage[span.id])}", "bold"
        for title, value in _parts(span, whole=most is None):
            yield from value_lines(title, value, width, inner, most)
        if span.error:
            said = value_lines("error", span.error, width, inner, most)
            yield from ((text, "red") for text, _ in said)


def _facts(span: Span, usage: Usage) -> str:
    started = datetime.fromtimestamp(span.start, UTC).time().isoformat("milliseconds")
    facts = [f"{started} UTC", f"{span.seconds:.3f} s"]
    if usage.calls > (span.kind == "model"):
        facts.append(count(usage.calls, "call"))
    if usage.calls:
        facts += [] if usage.tokens is None else [count(usage.tokens, "token")]
        facts += [] if usage.cost is None else [dollars(usage.cost)]
        facts += ["cached"] * (usage.cached == usage.calls)
    return f"({', '.join(facts)})"


def _parts(span: Span, whole: bool) -> Iterator[tuple[str, object]]:
    if span.kind == "model" and whole:
        yield from (("request", as_json(span.input)), ("reply", as_json(span.output)))
    elif span.kind == "model":
        yield from _conversation(span)
    else:
        given = {"input": span.input or None, "output": span.output}
        yield from ((title, value) for title, value in given.items() if value is not None)
    yield from ((key, value) for key, value in span.attributes.items() if key != "usage")


def _conversation(span: Span) -> Iterator[tuple[str, object]]:
    messages, settings, choice = model_call(span)
    if not messages:
        yield "request", settings
    for message in messages:
        yield from _message(f"> {message.get('role')}", message)
    if choice:
        yield from _message("< reply", choice["message"])
        if choice.get("finish_reason") not in (None, "stop", "tool_calls"):
            yield "< finish_reason", choice["finish_reason"]
    elif span.output is not None:
        yield "reply", span.output


def _message(title: str, message: dict[str, Any]) -> Iterator[tuple[str, object]]:
    calls = message.get("tool_calls") or ()
    if (text := message.get("content") or message.get("refusal")) or not calls:
        yield title, text or ""
    for call in calls:
        match call:
            case {"function": {"name": name, "arguments": arguments}}:
                yield f"{title} calls", f"{name}({as_text(arguments)})"
            case _:
                yield f"{title} calls", call

"""What an application did, as its trace tells it: the tools it called and what it retrieved."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.models.bodies import events
from pytest_llmeval.outputs.calls import ToolCall
from pytest_llmeval.outputs.messages import transcript_of
from pytest_llmeval.outputs.objects import Unreadable
from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.outputs.streams import calls_in_events
from pytest_llmeval.runs.records import Span

SIMULATED_USER = "simulated user"
_OUTPUT_TOOL = "final_result"  # by which pydantic-ai gets a structured answer
_OFFERS_TOOLS = {"tools", "functions", "toolConfig"}


class Step(NamedTuple):
    call: ToolCall
    result: Any = None


def steps(spans: Sequence[Span]) -> list[Step] | None:
    """The tool spans, or else the calls that its models made. None where it shows neither."""
    asked = [s for s in _not_under(spans, "name", SIMULATED_USER) if s.kind == "model"]
    replies = [(span, _calls_of(span)) for span in asked]
    requested = [call for _, calls in replies for call in calls or ()]
    if ran := [span for span in spans if span.kind == "tool"]:
        return [_step(span, requested) for span in ran]
    for span, calls in replies:
        if calls is None and _may_have_called(span):
            raise LlmevalError(
                f"the trace does not show which tools {span.name} called. Pass tool_calls=[...] "
                'to score(), or mark each tool with @traceable(kind="tool").'
            )
    if all(calls is None for _, calls in replies):
        return None
    results = [message for span in asked for message in _results(span)]
    made = (Step(call, _taken(call, results)) for call in requested)
    return [s for s in made if s.result is not None or not s.call.name.startswith(_OUTPUT_TOOL)]


def _taken(call: ToolCall, results: list[Message]) -> Any:
    """Its result, which goes by the tool's name where the provider gives calls no id."""
    key, value = ("tool_call_id", call.id) if call.id else ("name", call.name)
    at = next((n for n, result in enumerate(results) if result.get(key) == value), None)
    return None if at is None else results.pop(at)["content"]


def _not_under(spans: Sequence[Span], field: str, value: str) -> Iterator[Span]:
    """Less all that lies below a span with that value."""
    closed: set[int | None] = set()
    for span in spans:
        if span.parent not in closed:
            yield span
        if span.parent in closed or getattr(span, field) == value:
            closed.add(span.id)


def _calls_of(span: Span) -> list[ToolCall] | None:
    try:
        return None if span.error else calls_in_events(events(span.output))
    except Unreadable:
        return None


def _may_have_called(span: Span) -> bool:
    """Not a call that failed, nor one that offered no tools, as for embeddings."""
    seen = "usage" in span.attributes and isinstance(span.input, dict)
    return not span.error and (not seen or bool(span.input.keys() & _OFFERS_TOOLS))


def _results(span: Span) -> list[Message]:
    """What the application told the model that the tools of its last turn had returned."""
    request = span.input if isinstance(span.input, dict) else {}
    sent = request.get("messages") or request.get("contents") or request.get("input")
    # From the end, an item at a time: each request of a loop repeats all the earlier turns.
    items = reversed(sent if isinstance(sent, list) else [sent])
    messages = (message for item in items for message in reversed(transcript_of([item])))
    latest = takewhile(lambda message: message["role"] != "assistant", messages)
    try:
        return [message for message in latest if message["role"] == "tool"][::-1]
    except Unreadable:
        return []


def _step(span: Span, requested: list[ToolCall]) -> Step:
    """A framework's span may wrap the arguments, or hold them as no JSON. The model's are exact."""
    request = next((call for call in requested if call.name == span.name), None)
    if request:
        requested.remove(request)
    arguments = span.input
    if isinstance(arguments, dict) and isinstance(arguments.get("kwargs"), dict):
        named = {key: value for key, value in arguments.items() if key not in ("args", "kwargs")}
        arguments = named | arguments["kwargs"]
    elif not isinstance(arguments, dict) and request:
        arguments = request.arguments
    return Step(ToolCall(span.name, arguments), span.error or span.output)


def retrieved(spans: Sequence[Span]) -> list[Any] | None:
    """What its retrieval spans returned, or None where there are none.

    One inside another is left out: the outer one has filtered or ranked its results.
    """
    outer = _not_under(spans, "kind", "retrieval")
    searches = [span for span in outer if span.kind == "retrieval" and not span.error]
    if not searches:
        return None
    found: list[Any] = []
    for span in searches:
        if (given := documents(span.output)) is None:
            raise LlmevalError(
                f"the trace does not show what {span.name} retrieved. Pass it to score()."
            )
        found += [d for d in given if d not in found]
    return found


def documents(output: Any) -> list[Any] | None:
    """Those in a retrieval span's output, or None where it does not show them."""
    given = output.get("documents", output) if isinstance(output, dict) else output
    return given if given is None or isinstance(given, list) else [given]

"""OpenTelemetry's spans and log records, with GenAI or OpenInference attributes."""

import base64
import re
from collections import defaultdict
from typing import Any

from pytest_llmeval.outputs.objects import Fields, fields_of
from pytest_llmeval.outputs.parts import first
from pytest_llmeval.trace_import.payloads import decoded
from pytest_llmeval.trace_import.steps import (
    Entries,
    Feedback,
    Kind,
    Step,
    score_value,
    seconds,
    text,
)
from pytest_llmeval.tracing.gen_ai import EVALUATION

_OPERATIONS = (
    *("openinference.span.kind", "gen_ai.operation.name", "langfuse.observation.type"),
    *("llm.request.type", "traceloop.span.kind"),
)
_PROMPTS = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages")
_INPUTS = (
    *(*_PROMPTS, "input.value", "ai.prompt"),
    *("langfuse.observation.input", "langfuse.trace.input", "traceloop.entity.input"),
    "gen_ai.retrieval.query.text",
)
_OUTPUTS = (
    *("gen_ai.output.messages", "gen_ai.completion", "ai.response.text", "output.value"),
    *("langfuse.observation.output", "langfuse.trace.output", "traceloop.entity.output"),
    "final_result",
)
_MODELS = (
    *("gen_ai.request.model", "llm.model_name", "gen_ai.response.model", "ai.model.id"),
    "langfuse.observation.model.name",
)
_INDEXED = re.compile(
    r"(?:gen_ai|llm)\.(?:(prompts?|input_messages)|completions?|output_messages)"
    r"\.(\d+)\.(?:message\.)?(.+)"
)
_PART = re.compile(r"contents\.(\d+)\.message_content\.(text|image\.image\.url)")
_MESSAGE = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_LOGGED = {"body", "event_name", "time_unix_nano", "observed_time_unix_nano"}


def recognises(held: Fields) -> bool:
    is_span = "start_time_unix_nano" in held or "span_id" in fields_of(held.get("context"))
    is_span = is_span or ("span_id" in held and not held.keys().isdisjoint(("name", "attributes")))
    return "id" not in held and (is_span or not _LOGGED.isdisjoint(held))


def entries(held: Fields, record: Fields) -> Entries:
    # The SDK's console exporter has the ids under `context`.
    held = fields_of(held.get("context")) | held
    trace, span = _id(held.get("trace_id")), _id(held.get("span_id"))
    if _LOGGED.isdisjoint(held):
        if not (trace and span):
            raise ValueError("the span has no traceId or no spanId")
        yield from _span(held, trace, span)
    elif trace:
        yield from _log_record(held, trace, span or "")


def _span(held: Fields, trace: str, span: str) -> Entries:
    attributes = _attributes(held.get("attributes"))
    step = Step(source="otlp", trace=trace, id=span, model=text(first(attributes, _MODELS)))
    step.name = text(held.get("name"))
    step.parent = _id(first(held, ("parent_span_id", "parent_id")))
    step.start = seconds(first(held, ("start_time_unix_nano", "start_time"))) or None
    events = [(e.get("name"), _attributes(e.get("attributes"))) for e in held.get("events", ())]
    # pydantic-ai's first format has its events in one attribute.
    if isinstance(listed := decoded(attributes.get("events")), list):
        events += [(e.get("event.name"), e) for e in listed if isinstance(e, dict)]
    messages, raised = [], None
    for name, event in events:
        if message := _message(name, event):
            messages.append(message)
        elif name == EVALUATION:
            yield _feedback(event, step)
        elif name == "exception":
            raised = event.get("exception.message") or event.get("exception.type")
        else:
            _take_content(step, name, event)
    sent, received = _indexed(attributes)
    prompt = sent or messages or step.input or first(attributes, _PROMPTS)
    step.kind = _kind(attributes, bool(step.model or prompt))
    # A chain's list of messages is the instrumentation's guess, beside what was really passed.
    if step.kind != "model" and first(attributes, _INPUTS):
        sent = received = []
    step.input = sent or first(attributes, _INPUTS) or step.input or messages or None
    if structured := attributes.get("ai.response.object"):
        received = [{"role": "assistant", "content": structured}]
    step.output = received[:1] or first(attributes, _OUTPUTS) or step.output
    status = fields_of(held.get("status"))
    failed = first(status, ("code", "status_code")) in (2, "2", "STATUS_CODE_ERROR", "ERROR")
    if failed or attributes.get("error.type"):
        said = first(status, ("message", "description")) or raised or attributes.get("error.type")
        step.error = str(said or "error")
    yield step


def _log_record(held: Fields, trace: str, span: str) -> Entries:
    attributes, body = _attributes(held.get("attributes")), decoded(_value(held.get("body")))
    name = held.get("event_name") or attributes.get("event.name")
    event = attributes | (body if isinstance(body, dict) else {"content": body} if body else {})
    step = Step(source="otlp", trace=trace, id=span)
    step.start = seconds(held.get("time_unix_nano")) or seconds(held.get("observed_time_unix_nano"))
    if name == EVALUATION:
        yield _feedback(event, step)
        return
    step.message = _message(name, event)
    _take_content(step, name, event)
    if step.message or step.input or step.output:
        step.kind = "model"
        yield step


def _kind(attributes: Fields, has_prompt: bool) -> Kind:
    said = str(first(attributes, _OPERATIONS) or attributes.get("ai.operationId", "")).lower()
    if said in ("chat", "text_completion", "completion", "generate_content", "llm", "generation"):
        return "model"
    if said.startswith("retriev"):
        return "retrieval"
    if re.search("tool|embed|rerank|guardrail|evaluator", said):
        return "aside"
    # Vercel's AI SDK calls the model in a step such as ai.generateText.doGenerate.
    return "model" if has_prompt and (not said or ".do" in said) else "chain"


def _body(event: Fields) -> Fields:
    """Span events have no body, so some instrumentations put it in one attribute."""
    body = decoded(event.get("gen_ai.event.content"))
    return body if isinstance(body, dict) else {"content": body} if body else event


def _message(name: object, event: Fields) -> Fields | None:
    found = _MESSAGE.fullmatch(str(name))
    return found and {"role": found[1], "content": _body(event).get("content")}


def _take_content(step: Step, name: object, event: Fields) -> None:
    if name == "gen_ai.choice":
        body = _body(event)
        step.output = step.output or body.get("message") or body.get("content")
    elif str(name).startswith("gen_ai."):
        step.input = step.input or first(event, _INPUTS)
        step.output = step.output or first(event, _OUTPUTS)


def _feedback(event: Fields, step: Step) -> Feedback:
    scores = ("gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
    return Feedback(
        trace=step.trace,
        step=step.id,
        time=step.start,
        name=text(event.get("gen_ai.evaluation.name")),
        value=score_value(first(event, scores)),
        label=text(event.get(scores[1])),
        comment=text(event.get("gen_ai.evaluation.explanation")),
    )


def _indexed(attributes: Fields) -> tuple[list[Fields], list[Fields]]:
    """The messages sent and received, from names such as gen_ai.prompt.0.role."""
    sent, received = defaultdict[int, Fields](dict), defaultdict[int, Fields](dict)
    for name, value in attributes.items():
        if found := _INDEXED.fullmatch(name):
            (sent if found[1] else received)[int(found[2])][found[3]] = value
    # The SDK drops attributes over its limit, and a message that lost its role may be the system's.
    role = "user" if len(sent) == 1 else "system"
    return (
        [_assembled(sent[n], role) for n in sorted(sent)],
        [_assembled(received[n], "assistant") for n in sorted(received)],
    )


def _assembled(fields: Fields, role: str) -> Fields:
    parts = {
        int(found[1]): value if found[2] == "text" else {"type": "image_url", "image_url": value}
        for name, value in fields.items()
        if (found := _PART.fullmatch(name))
    }
    content = first(fields, ("content", "user", "prompt.text")) or [parts[n] for n in sorted(parts)]
    role = "tool" if fields.get("tool_call_id") else fields.get("role", role)
    return {"role": role, "content": content}


def _id(given: object) -> str | None:
    """In hex, as OTLP has it. protobuf's own JSON printer writes base64."""
    name = str(given or "")
    if name.endswith("="):
        return base64.b64decode(name).hex()
    return name.lower().removeprefix("0x") or None


def _attributes(given: Any) -> Fields:
    if isinstance(given, dict):
        return given
    return {pair["key"]: _value(pair.get("value")) for pair in given or ()}


def _value(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    for kind, value in given.items():
        if kind.startswith("array"):
            return list(map(_value, value.get("values", ())))
        if kind.startswith("kvlist"):
            return _attributes(value.get("values"))
        return value
    return None

"""Spans that a framework emits through OpenTelemetry during a case join that case's trace.

They go on to the user's own exporters as they would. A span that names neither a GenAI operation
nor an OpenInference kind, such as an HTTP or database span, is left out.
"""

import json
import math
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pytest_llmeval.files import plain
from pytest_llmeval.runs.records import Span
from pytest_llmeval.runtime.context import Trial, current, is_judging
from pytest_llmeval.tracing.copies import copied
from pytest_llmeval.tracing.spans import start_span

_KINDS = {
    **dict.fromkeys(
        ("chat", "text_completion", "generate_content", "embeddings", "LLM", "EMBEDDING"), "model"
    ),
    **dict.fromkeys(("execute_tool", "TOOL"), "tool"),
    **dict.fromkeys(("invoke_agent", "AGENT"), "agent"),
    **dict.fromkeys(("retrieval", "RETRIEVER"), "retrieval"),
}
_NAMES: dict[str, tuple[str, ...]] = {
    "tool": ("gen_ai.tool.name", "tool.name"),
    "agent": ("gen_ai.agent.name", "agent.name"),
}
_NAMES["model"] = ("gen_ai.request.model", "llm.model_name", "embedding.model_name")
_INPUTS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "gen_ai.retrieval.query.text",
    "input.value",
)
_OUTPUTS = (
    "gen_ai.tool.call.result",
    "tool_response",
    "gen_ai.retrieval.documents",
    "final_result",
    "output.value",
)
_OF_A_REPLY = ("gen_ai.usage.", "gen_ai.response.", "llm.token_count.", "llm.output_messages.")
_DOCUMENT = re.compile(r"retrieval\.documents\.(\d+)\.document\.(\w+)")
_SKEW = 0.001  # seconds by which two readings of the clock may disagree


class _Ended(NamedTuple):
    """Stands in for a span whose content is taken: each may hold a whole conversation's text."""

    llmeval_ended: float
    attributes: list[str]  # their names


def wrappers(library: Any) -> Iterator[tuple[type, str, Any]]:
    if library.__name__ == "opentelemetry.trace":
        for name in ("start_span", "start_as_current_span"):
            yield library.ProxyTracer, name, _with_provider
    else:
        yield library.Span, "start", _noting
        yield library.Span, "end", _timing


def _with_provider(start: Any) -> Any:
    """With no provider set, spans would be dropped. Setting ours would shut out the user's."""

    def started(tracer: Any, *args: Any, **options: Any) -> Any:
        api = sys.modules["opentelemetry.trace"]
        unset = current() and isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)
        if unset and (own := _own_tracer()):
            return getattr(own, start.__name__)(*args, **options)
        return start(tracer, *args, **options)

    return started


@cache
def _own_tracer() -> Any:
    with suppress(ImportError):
        from opentelemetry.sdk.trace import TracerProvider, sampling

        return TracerProvider(sampling.ALWAYS_ON, shutdown_on_exit=False).get_tracer("llmeval")
    return None


def _noting(start: Any) -> Any:
    def started(theirs: Any, *args: Any, **options: Any) -> None:
        start(theirs, *args, **options)
        if (trial := current()) and not is_judging():
            step = start_span(theirs.name, "")
            if above := theirs.parent and trial.imported.get(theirs.parent.span_id):
                step.parent = max(above[0].id, step.parent or 0)
            trial.imported[theirs.context.span_id] = step, theirs

    return started


def _timing(end: Any) -> Any:
    """The span of a stream may be dated back to before its request was even sent."""

    def ended(theirs: Any, *args: Any, **options: Any) -> None:
        moment = vars(theirs).setdefault("llmeval_ended", time.time())
        end(theirs, *args, **options)
        imported = trial.imported if (trial := current()) else {}
        if (found := imported.get(theirs.context.span_id)) and found[1] is theirs:
            _fill(found[0], theirs)
            imported[theirs.context.span_id] = found[0], _Ended(moment, list(theirs.attributes))

    return ended


def join(trial: Trial) -> list[Span]:
    """Give the imported spans their content, and drop those that repeat one of ours.

    Returns the model calls that only a framework's span tells of.
    """
    imported, trial.imported = list(trial.imported.values()), {}
    for step, theirs in imported:
        if not isinstance(theirs, _Ended):
            _fill(step, theirs)
    foreign = {step.id for step, _ in imported}
    ends = {step.id: getattr(theirs, "llmeval_ended", math.inf) for step, theirs in imported}
    by_id = {step.id: step for step in trial.spans}
    told = [step for step, _ in imported if step.kind == "model"]
    dropped = {step.id for step, _ in imported if not step.kind}
    # LlamaIndex gives the same kind to steps that only prepare a call.
    dropped |= {s.id for s, theirs in imported if s.kind == "model" and not _has_reply(theirs)}
    for ours in (s for s in trial.spans if s.kind == "model" and s.id not in foreign):
        around = [s for s in told if s.start - _SKEW <= ours.start <= ends[s.id] + _SKEW]
        dropped.update(step.id for step in around)
        # Some instrumentations never make their span the current one.
        if around and ours.parent not in foreign:
            ours.parent = max(around[-1].id, ours.parent or 0)

    def kept_above(step: Span) -> Span | None:
        above = by_id.get(step.parent or 0)
        while above and above.id in dropped:
            above = by_id.get(above.parent or 0)
        return above

    for step in trial.spans:
        above = step.id not in dropped and kept_above(step)
        if above and above.kind == step.kind and (above.name == step.name or step.kind == "model"):
            dropped.update([next((s.id for s in (step, above) if s.id in foreign), 0)])
    parents = {step.id: above.id if (above := kept_above(step)) else None for step in trial.spans}
    trial.spans = [step for step in trial.spans if step.id not in dropped]
    for step in trial.spans:
        step.parent = parents[step.id]
    return [step for step in told if step.id not in dropped]


def _has_reply(theirs: Any) -> bool:
    return any(name.startswith(_OF_A_REPLY) for name in theirs.attributes)


def _fill(step: Span, theirs: Any) -> None:
    attributes = dict(theirs.attributes or {})
    if not (
        said := attributes.get("gen_ai.operation.name") or attributes.get("openinference.span.kind")
    ):
        return
    step.kind = _KINDS.get(said, "function")
    step.name = str(_first(attributes, _NAMES.get(step.kind, ())) or theirs.name)
    step.start = theirs.start_time / 1e9
    step.seconds = round(((theirs.end_time or time.time_ns()) - theirs.start_time) / 1e9, 6)
    step.input = _value(_first(attributes, _INPUTS))
    step.output = _documents(attributes) or _value(_first(attributes, _OUTPUTS))
    if not theirs.status.is_ok:
        step.error = plain(theirs.status.description or "error")


def _first(attributes: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((attributes[name] for name in names if name in attributes), None)


def _value(given: Any) -> Any:
    """An attribute holds a structure as its JSON."""
    if isinstance(given, str) and given[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    return copied(given)


def _documents(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    for name, value in attributes.items():
        if part := _DOCUMENT.fullmatch(name):
            found.setdefault(int(part[1]), {})[part[2]] = (
                _value(value) if part[2] == "metadata" else value
            )
    return [found[place] for place in sorted(found)]

"""Sends a finished run to an OpenTelemetry collector: one trace for each trial of a case."""

from datetime import datetime

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.tracing import gen_ai

BATCH = 512  # spans in one request, as in the SDK's own batches


class ExportFailed(LlmevalError):
    pass


def export(report: Report, endpoint: str | None, *, service: str, content: bool) -> int:
    """Returns how many spans were sent. With no `endpoint`, the OTEL_ variables name it."""
    about = {
        "service.name": service,
        "llmeval.run": report.run,
        "llmeval.verdict": report.gate.verdict,
        "vcs.ref.head.revision": report.commit,
        "vcs.ref.head.name": report.branch,
    }
    provider = TracerProvider(sampling.ALWAYS_ON, Resource.create(_given(about)), False)
    # The SDK's batch processor drops spans when its queue is full, and hides a failed export.
    provider.add_span_processor(SimpleSpanProcessor(finished := InMemorySpanExporter()))
    tracer, exporter = provider.get_tracer("pytest_llmeval"), OTLPSpanExporter(endpoint)
    began, sent, waiting = datetime.fromisoformat(report.created).timestamp(), 0, 0
    try:
        for left, result in enumerate(report.results, 1 - len(report.results)):
            waiting += _trace(tracer, result, began, content)
            if waiting >= BATCH or not left:
                spans, waiting = finished.get_finished_spans(), 0
                if spans and exporter.export(spans) is not SpanExportResult.SUCCESS:
                    raise ExportFailed(f"the collector took {sent:,} spans and then no more.")
                sent += len(spans)
                finished.clear()
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return sent


def _trace(tracer: trace.Tracer, result: Result, began: float, content: bool) -> int:
    spans = result.spans()
    start = min((span.start for span in spans), default=began)
    end = max((span.start + span.seconds for span in spans), default=start)
    attributes = {
        "llmeval.test": result.test,
        "llmeval.case": result.case,
        "llmeval.trial": result.trial,
        "llmeval.status": result.status,
        "llmeval.input": gen_ai.text(result.input) if content else None,
        "llmeval.output": gen_ai.text(result.output) if content else None,
    }
    root = tracer.start_span(
        short_name(result.test), attributes=_given(attributes), start_time=_nanoseconds(start)
    )
    opened: dict[int | None, trace.Span] = {}
    for span in sorted(spans, key=lambda span: span.id):
        name, attributes = gen_ai.describe(span, content)
        opened[span.id] = tracer.start_span(
            name,
            trace.set_span_in_context(opened.get(span.parent, root)),
            trace.SpanKind.CLIENT if span.kind == "model" else trace.SpanKind.INTERNAL,
            _given(attributes),
            start_time=_nanoseconds(span.start),
        )
        _end(opened[span.id], span.start + span.seconds, span.error, content)
    for score in result.scores:
        scored = _given(gen_ai.evaluation(score, content))
        root.add_event(gen_ai.EVALUATION, scored, _nanoseconds(end))
    _end(root, end, None if result.status == "skipped" else result.error, content)
    return len(spans) + 1


def _end(span: trace.Span, when: float, error: str | None, content: bool) -> None:
    if error:
        kind = error.partition(":")[0]
        span.set_attribute("error.type", kind if kind.isidentifier() else "_OTHER")
        span.set_status(trace.StatusCode.ERROR, error if content else None)
    span.end(_nanoseconds(when))


def _given(attributes: gen_ai.Attributes) -> gen_ai.Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)

"""What a score's trace tells of its judges: who was asked, and what."""

import msgspec

from pytest_llmeval.runs.records import Result, Span


def metric_spans(result: Result, metric: str) -> list[Span]:
    """The metric's span and all that are under it."""
    try:
        spans = result.spans()
    except msgspec.ValidationError:  # a report that another program wrote
        return []
    inside: set[int | None] = set()  # any metric: a part of one may have another's name
    own: dict[int | None, Span] = {}
    for span in sorted(spans, key=lambda span: span.id):  # a child opens after its parent
        is_top = span.kind == "metric" and span.parent not in inside
        if span.kind == "metric" or span.parent in inside:
            inside.add(span.id)
        if span.parent in own or (is_top and span.name == metric):
            own[span.id] = span
    return list(own.values())


def judge_calls(spans: list[Span]) -> list[Span]:
    return [span for span in spans if span.kind == "model"]


def judges_in(spans: list[Span]) -> list[str]:
    return sorted({span.name for span in judge_calls(spans)})


def question_in(spans: list[Span]) -> str:
    """What the judges were to decide. A person who labels the output decides the same."""
    asked = [
        text if span is spans[0] else f"Its part {span.name} asks:\n{text}"
        for span in spans
        if isinstance(text := span.attributes.get("question"), str)
    ]
    if asked:
        return "\n\n".join(dict.fromkeys(asked))
    for call in judge_calls(spans)[:1]:  # a function that calls the judge itself
        match call.input:
            case {"messages": [{"role": "system", "content": str(text)}, *_]}:
                return text
    return ""

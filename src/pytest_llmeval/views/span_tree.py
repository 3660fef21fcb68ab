"""A trace's spans in the order in which a tree shows them."""

from collections import defaultdict
from collections.abc import Iterator

from pytest_llmeval.runs.records import Span


def walk(spans: list[Span]) -> Iterator[tuple[Span, int, str | None]]:
    """Each span with its depth, and the metric that it is part of. The earliest comes first."""
    known = {span.id for span in spans}
    children: dict[int | None, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: (span.start, span.id), reverse=True):
        children[span.parent if span.parent in known else None].append(span)
    stack: list[tuple[Span, int, str | None]] = [(span, 0, None) for span in children.pop(None, [])]
    while stack:
        span, depth, metric = stack.pop()
        metric = metric or (span.name if span.kind == "metric" else None)
        yield span, depth, metric
        stack += [(child, depth + 1, metric) for child in children.pop(span.id, [])]

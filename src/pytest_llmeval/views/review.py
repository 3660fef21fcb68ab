"""One output, as a person is shown it for a label."""

from collections.abc import Iterator

from pytest_llmeval.calibration.review import Item
from pytest_llmeval.metrics.judging.asking import RULES
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import label
from pytest_llmeval.views.terminal import Line
from pytest_llmeval.views.values import value_lines


def item_lines(item: Item, report: Report, place: str, width: int, blind: bool) -> Iterator[Line]:
    """`blind` hides the judge's verdict, which would sway a label that is to measure it."""
    result, score = item.result, item.score
    yield "", ""
    yield f"{place}  {result.case}  {label(result.test, score.metric)}", "bold"
    info = report.tests.get(result.test)
    shown = {
        "why": item.why or None,
        "eval": info.description if info else None,
        "question": item.question or _instructions(item),
        "input": result.input,
        "expected": result.expected,
        **result.fields,
    }
    for title, value in shown.items():
        if value is not None:
            yield from value_lines(title, value, width, "  ")
    output = result.output if score.part is None else result.output[score.part]
    yield from value_lines("output", output, width, "  ")
    if not blind and score.outcome != "skip":
        sure = "" if score.confidence is None else f" (confidence {score.confidence:.2f})"
        yield from value_lines("judge", f"{score.outcome}{sure}: {score.reason}", width, "  ")


def _instructions(item: Item) -> str | None:
    """What the judge was last told to decide, less how to reply: the person decides the same."""
    spans, found = item.result.spans(), None
    own = {span.id for span in spans if span.kind == "metric" and span.name == item.score.metric}
    for span in spans if len(own) == 1 else ():
        if span.parent in own and span.kind != "arbiter":
            own.add(span.id)
            match span.input:
                case {"messages": [{"role": "system", "content": str(text)}, *_]}:
                    found = text.rpartition("\n\n" + RULES.partition("{")[0])[0] or text
    return found

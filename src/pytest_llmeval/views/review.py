"""One output as a person is shown it for a label, on a page or in a terminal."""

from collections.abc import Iterator

from pytest_llmeval.files import plain
from pytest_llmeval.outputs.reading import read_stored, without_reasoning
from pytest_llmeval.runs.labels import Label, metric_name, on_scale
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.wording import percent
from pytest_llmeval.views.terminal import Line
from pytest_llmeval.views.values import value_lines

MAX_POINTS = 11  # of a scale that are offered, from end to end


def material(label: Label) -> dict[str, object]:
    """What there is to judge, by title. Like the judge, the person is shown no reasoning."""
    reading = read_stored(label.scored)
    given = {"input": label.input, "expected": label.expected, "context": label.context}
    said = {
        "messages": without_reasoning(reading.messages) if reading.messages[1:] else None,
        "tool calls": (len(reading.messages) == 1 and reading.tool_calls) or None,
    }
    shown = {name: v for name, v in (given | label.fields | said).items() if v is not None}
    shown.pop("output", None)
    answer = reading.answer
    if reading.attachments and isinstance(answer, str):
        answer = [answer, *reading.attachments] if answer else reading.attachments
    return plain(shown | {"output": answer})  # type: ignore[no-any-return]


def rating_text(rating: object) -> str:
    return f"{round(rating, 2):g}" if isinstance(rating, int | float) else str(rating)


def rating_of(label: Label, value: float) -> str:
    """A label's value, or its judge's, in the terms in which it was asked for."""
    if label.scale:
        return rating_text(on_scale(value, label.scale, label.higher_is_better))
    words: dict[float, str] = {0: "fail", 1: "pass"}
    return words.get(value) or percent(oriented(value, label.higher_is_better))


def answers(label: Label) -> dict[str, float]:
    """Those to offer, each with its rating."""
    if not label.scale:
        return {"pass": 1, "fail": 0}
    (low, high), steps = label.scale, MAX_POINTS - 1
    between = (round(low + (high - low) * step / steps) for step in range(1, steps))
    return {rating_text(n): n for n in (low, *(n for n in between if low < n < high), high)}


def direction(label: Label) -> str:
    if label.higher_is_better:
        return ""
    return "Lower is better." + " Pass an output that is free of this." * (not label.scale)


def verdict_of(label: Label) -> str:
    """What the judge said, with who it is. It is empty where none spoke."""
    if label.judged is None:
        return ""
    sure = "" if label.confidence is None else f" (confidence {label.confidence:.2f})"
    who = f" from {', '.join(label.judges)}" if label.judges else ""
    return f"{rating_of(label, label.judged)}{who}{sure}"


def label_lines(label: Label, place: str, about: dict[str, str], width: int) -> Iterator[Line]:
    """Nothing here tells the judge's verdict, which would sway a label that is to measure it."""
    yield "", ""
    yield f"{place}  {label.case}  {metric_name(label.function, label.metric)}", "bold"
    for title, text in (about | {"question": label.question}).items():
        if text:
            yield from value_lines(title, text, width, "  ")
    for title, value in material(label).items():
        yield from value_lines(title, value, width, "  ")
    if hint := direction(label):
        yield f"  {hint}", "yellow"


def answer_lines(label: Label, title: str, width: int, blind: bool) -> Iterator[Line]:
    """A label that has been given, and unless `blind` what the judge had said."""
    said = rating_of(label, label.value) + f" by {label.by}" * bool(label.by)
    yield from value_lines(title, said + f": {label.note}" * bool(label.note), width, "  ")
    if not blind and (verdict := verdict_of(label)):
        verdict += f": {label.reason}" * bool(label.reason)
        yield from value_lines("judge", verdict, width, "  ")

"""All that is shown about one case: its texts, its scores and its trace as a tree."""

from dataclasses import dataclass

import msgspec

from pytest_llmeval.outputs.attachments import attachments_in
from pytest_llmeval.outputs.reading import Reading, read_stored
from pytest_llmeval.runs.records import Result, Span
from pytest_llmeval.runs.search import case_words
from pytest_llmeval.summary.run import CaseRow
from pytest_llmeval.views.html.attachments import Locate, Shown, shown_in
from pytest_llmeval.views.html.diff import Parts, diff
from pytest_llmeval.views.html.engine import pretty
from pytest_llmeval.views.html.repeats import Listing
from pytest_llmeval.views.model_call import model_call
from pytest_llmeval.views.span_tree import walk


@dataclass(frozen=True)
class Step:
    span: Span
    depth: int
    left: float  # this and the next two are percentages of the whole trace
    width: float
    extent: float  # to the end of its last child: a span's own time leaves out queueing
    metric: str | None  # that it is part of
    messages: list[tuple[str, object]]  # a model's request: roles and contents
    settings: object  # the rest of the request
    reply: object  # the text of a model's reply
    tokens: int | None


@dataclass(frozen=True)
class Evidence:
    row: CaseRow
    trials: list[Result]
    shown: Result
    steps: list[Step]
    other: str  # what the output is held against
    before: Parts | None
    after: Parts
    calls: tuple[Parts, Parts] | None  # before and after, where they differ beside an answer
    beside: dict[str, object]  # what the output holds besides its answer, by title
    given: list[Shown]  # the case's attachments
    made: list[Shown]  # the output's

    @property
    def is_data(self) -> bool:
        answer = _reading(self.shown).answer
        return answer is not None and not (answer and isinstance(answer, str))

    def listing(self) -> Listing | None:
        """For a trace that repeats much."""
        return Listing() if self.shown.has_compact_trace else None

    @property
    def words(self) -> str:
        return case_words(self.trials)

    def judges(self, metric: str) -> list[Step]:
        return [step for step in self.steps if step.metric == metric and step.span.kind == "model"]


def evidence(
    row: CaseRow,
    trials: list[Result],
    locate: Locate,
    others: list[Result] | None = None,
    other: str = "",
    trial: int | None = None,
) -> Evidence:
    """`others` are the same case's trials in the run that is called `other`."""
    shown = next(
        (r for r in trials if r.trial == (row.trial if trial is None else trial)), trials[0]
    )
    reading = _reading(shown)
    output = _answer(reading)
    before, after, calls = None, [(output, False)], None
    if others:
        # The trial that differs most in its scores is the one that explains a change.
        pick = min if row.state == "fixed" else max
        was = pick(others, key=lambda result: sum(score.quality for score in result.scores))
        old = _reading(was)
        before, after = diff(_answer(old), output)
        known = old.messages and reading.messages  # plain text does not tell of its calls
        if known and (old.answer or reading.answer) and _calls(old) != _calls(reading):
            calls = diff(_calls(old), _calls(reading))
    elif row.was is not None:
        # An excerpt loses its line breaks, which a diff would then mark as changes.
        is_cut = row.was.endswith("…") or row.was == " ".join(output.split()) != output
        if is_cut or not (reading.answer and isinstance(reading.answer, str)):
            before, other = [(row.was, False)], "baseline, which keeps an excerpt"
        else:
            (before, after), other = diff(row.was, output), "baseline"
    beside = {
        "Reasoning": reading.reasoning,
        "Tool calls": reading.messages and reading.answer and reading.tool_calls,
        "As it was given": reading.messages and shown.output,
    }
    beside = {title: value for title, value in beside.items() if value}
    given = shown_in([shown.input, shown.expected, shown.fields], locate)
    made = shown_in(reading.attachments, locate)
    steps = _steps(shown)
    return Evidence(row, trials, shown, steps, other, before, after, calls, beside, given, made)


def _reading(result: Result) -> Reading:
    if any(score.part is not None for score in result.scores):  # it lists several outputs
        return Reading(result.output, attachments=attachments_in(result.output))
    return read_stored(result.output)


def _answer(reading: Reading) -> str:
    if reading.answer == "":
        return _calls(reading) or "\n".join(reading.attachments)
    return "" if reading.answer is None else pretty(reading.answer)


def _calls(reading: Reading) -> str:
    """Without their ids, which are new in every reply."""
    calls = reading.tool_calls
    return pretty([{"name": c.name, "arguments": c.arguments} for c in calls]) if calls else ""


def _steps(result: Result) -> list[Step]:
    try:
        spans = result.spans()
    except msgspec.ValidationError:  # a report that another program wrote
        return []
    start = min((span.start for span in spans), default=0)
    length = max((span.start + span.seconds - start for span in spans), default=0) or 1
    ends = {span.id: span.start + span.seconds for span in spans}
    for span in sorted(spans, key=lambda span: -span.id):  # a child opens after its parent
        if span.parent in ends:
            ends[span.parent] = max(ends[span.parent], ends[span.id])
    steps = []
    for span, depth, metric in walk(spans):
        times = span.start - start, span.seconds, ends[span.id] - span.start
        left, width, extent = (round(time / length * 100, 2) for time in times)
        steps.append(Step(span, depth, left, width, extent, metric, *_exchange(span)))
    return steps


def _exchange(span: Span) -> tuple[list[tuple[str, object]], object, object, int | None]:
    messages, settings, reply, tokens = [], span.input, None, None
    if span.kind == "model":
        sent, settings, choice = model_call(span)
        messages = [(str(m.get("role", "")), m.get("content") or m) for m in sent]
        reply = choice and choice["message"].get("content")
        match span.attributes.get("usage"):
            case {"input_tokens": int(read), "output_tokens": int(written)}:
                tokens = read + written
    return messages, settings, reply, tokens

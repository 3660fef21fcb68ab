"""What one trial's trace shows of the application. Metrics and their judges are no part of it."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import as_text
from pytest_llmeval.gate.diagnosis import requests
from pytest_llmeval.gate.diagnosis.facts import Fact
from pytest_llmeval.gate.diagnosis.templates import Line, Prompt
from pytest_llmeval.gate.diagnosis.text import (
    HOLE,
    Inserted,
    hashed,
    lines_of,
    shortened,
    steady,
    steady_arguments,
)
from pytest_llmeval.metrics import traced
from pytest_llmeval.outputs.parts import first
from pytest_llmeval.runs.records import Span

MOST_TEXTS = 20  # prompts of one step that are hashed
_MOST_CALLS = 3  # of one step, whose arguments and results are kept
_MOST_PASSAGES = 30  # of one step
_OPEN = 16  # conversations of its step that a call may continue
_SCORING = ("metric", "juror", "arbiter")
_TEXTS = ("page_content", "content", "text")
_PASSAGE = 48  # characters
_SKEW = 0.001  # seconds


class Reading:
    def __init__(self, spans: list[Span], case_data: Any) -> None:
        self._by_id = _of_application(spans)
        spans = list(self._by_id.values())
        self.prompts: dict[str, list[Prompt]] = defaultdict(list)  # by step
        self._texts: dict[str, set[str]] = defaultdict(set)
        if any(span.kind == "model" for span in spans):
            self._read_prompts(spans, case_data)
        # The prompts' lines are not among them: it takes many cases to tell the template's.
        self.facts = list(
            dict.fromkeys([*self._steps(spans), *_tool_calls(spans, as_text(case_data))])
        )
        for step, texts in self._texts.items():
            self.facts += (Fact(step, "text", "", text) for text in sorted(texts)[:MOST_TEXTS])

    def _above(self, span: Span) -> Iterator[Span]:
        while (parent := self._by_id.get(span.parent or 0)) and parent.id < span.id:
            yield (span := parent)

    def _name(self, span: Span) -> str:
        steps = (step for step in (span, *self._above(span)) if step.kind != "model")
        return next((steady(step.name) for step in steps), "")

    def _steps(self, spans: list[Span]) -> Iterator[Fact]:
        """Each step after those inside it, whose results it depends on."""
        paths = {span.id: [above.id for above in self._above(span)][::-1] for span in spans}
        composite = {n for span in spans if span.kind != "function" for n in paths[span.id]}
        calls: Counter[str] = Counter()
        passages: dict[str, dict[str, None]] = defaultdict(dict)
        for span in sorted(spans, key=lambda span: [*paths[span.id], span.id, math.inf]):
            yield Fact(step := self._name(span), "step", span.kind)
            if span.kind == "model":
                yield from requests.settings(span, step)
            elif span.kind == "retrieval":
                if (documents := traced.documents(span.error or span.output)) is not None:
                    passages[step] |= dict.fromkeys(map(_passage, documents))
            elif span.kind == "function" and span.id not in composite:
                calls[step] += 1
                if calls[step] <= _MOST_CALLS:
                    yield Fact(
                        step, "output", hashed(span.input), hashed(span.error or span.output)
                    )
        for step, found in passages.items():
            yield from (Fact(step, "passages", "", name) for name in list(found)[:_MOST_PASSAGES])
            yield Fact(step, "ranking", "", hashed(list(found)))

    def _read_prompts(self, spans: list[Span], case_data: Any) -> None:
        own, upstream = Inserted(), Inserted()
        own.add(case_data)
        # A function's output is not among them: it may be the prompt itself.
        giving = [span for span in spans if span.kind in ("model", "tool", "retrieval")]
        pending = deque(sorted(giving, key=lambda span: span.start + span.seconds))
        seen: dict[str, tuple[str, bool]] = {}  # a line stays as it first was, if a model quotes it
        conversations: dict[str, deque[tuple[list[Any], Prompt]]] = defaultdict(
            lambda: deque(maxlen=_OPEN)
        )

        def lines(role: str, text: str) -> Iterator[Line]:
            for sent in lines_of(text):
                if sent not in seen:
                    blanked = upstream.blanked(less_own := own.blanked(sent))
                    seen[sent] = blanked, blanked != less_own
            around = any(HOLE in seen[sent][0] and not seen[sent][1] for sent in lines_of(text))
            framing = around or role in ("system", "developer")
            return (Line(sent, *seen[sent], framing) for sent in lines_of(text))

        for span in (span for span in spans if span.kind == "model"):
            while pending and pending[0].id < span.id and _ended_before(pending[0], span):
                done = pending.popleft()
                upstream.add(requests.written(done) if done.kind == "model" else done.output)
            sent, step = requests.turns(span), self._name(span)
            earlier, prompt = next(
                ((old, prompt) for old, prompt in conversations[step] if sent[: len(old)] == old),
                ([], []),
            )
            for role, text in requests.texts(sent[len(earlier) :]):
                if role in ("tool", "function") or (earlier and role == "assistant"):
                    upstream.add(text)
                else:
                    prompt += lines(role, text)
            if prompt and not earlier:
                self.prompts[step].append(prompt)
                whole = [text for text, _ in groupby(line.blanked for line in prompt)]
                self._texts[step].add(hashed("\n".join(whole)))
            if prompt:
                conversations[step].appendleft((sent, prompt))


def _ended_before(one: Span, other: Span) -> bool:
    return one.start + one.seconds <= other.start + _SKEW


def _of_application(spans: list[Span]) -> dict[int, Span]:
    kept, scoring = {}, set()
    for span in sorted(spans, key=lambda span: span.id):
        if span.kind in _SCORING or span.name == traced.SIMULATED_USER or span.parent in scoring:
            scoring.add(span.id)
        else:
            kept[span.id] = span
    return kept


def _tool_calls(spans: list[Span], given: str) -> Iterator[Fact]:
    made: list[traced.Step] = []
    with suppress(LlmevalError):  # the trace does not show them
        made = traced.steps(spans) or []
    calls: Counter[str] = Counter()
    for call, result in made:
        yield Fact(step := steady(call.name), "step", "tool")
        calls[step] += 1
        if calls[step] <= _MOST_CALLS:
            arguments, same = steady_arguments(call.arguments, given)
            yield Fact(step, "arguments", "", shortened(arguments, 60))
            if same:
                yield Fact(step, "result", same, hashed(result))
    if made:
        runs = ((name, len(list(run))) for name, run in groupby(step.call.name for step in made))
        names = (f"{name} ({times} times)" if times > 1 else name for name, times in runs)
        yield Fact("", "sequence", "", shortened(", ".join(names), 160))


def _passage(document: Any) -> str:
    """An id that may be new each time a store is built counts only where there is nothing else."""
    match document:
        case {"node": dict(inner)} | [inner, float()] | [float(), inner]:
            return _passage(inner)
        case dict():
            name = as_text(document.get("id") or document.get("id_") or "")
            text = first(document, _TEXTS) or {
                key: item
                for key, item in document.items()
                if isinstance(item, str) and key not in ("id", "id_")
            }
            if not text:  # a score is no part of it
                return name or _passage(
                    str({k: v for k, v in document.items() if type(v) is not float})
                )
            return f"{name}: " * (bool(name) and steady(name) == name) + shortened(text, _PASSAGE)
    text = as_text(document)
    return text if len(text) <= 64 and " " not in text else shortened(text, _PASSAGE)

"""One trace: its steps, what the application answered, and what people made of it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pytest_llmeval.trace_import.payloads import (
    answer_in,
    data_in,
    decoded,
    returned,
)
from pytest_llmeval.trace_import.steps import WHOLE_TRACE, Feedback, Step


class Trace:
    def __init__(self, name: str, entries: Iterable[Step | Feedback]) -> None:
        self.id = name
        listed = list(entries)
        self.feedback = _latest(entry for entry in listed if isinstance(entry, Feedback))
        self._by_id = _merged(entry for entry in listed if isinstance(entry, Step))
        self.steps = sorted(self._by_id.values(), key=lambda step: step.start or 0)
        self.start = next((step.start for step in self.steps if step.start), None)
        self.error = next((step.error for step in self.steps if step.error), None)

    @cached_property
    def calls(self) -> list[Step]:
        """The model calls, but for those that a tool, a retriever or a guardrail made."""
        calls = [step for step in self.steps if step.kind == "model"]
        direct = [c for c in calls if all(s.kind in ("chain", "model") for s in self._above(c))]
        return direct or calls

    def _above(self, step: Step) -> list[Step]:
        """The steps around one, from the outermost."""
        found = {step.id: step}
        whole = self._by_id.get(WHOLE_TRACE)
        while (
            parent := self._by_id.get(step.parent or WHOLE_TRACE, whole)
        ) and parent.id not in found:
            found[parent.id] = step = parent
        return list(found.values())[:0:-1]

    @cached_property
    def outer(self) -> list[Step]:
        """The steps that were handed the user's request, from the outermost."""
        if self.calls:
            return [step for step in self._above(self.calls[0]) if step.kind == "chain"]
        chains = [step for step in self.steps if step.kind == "chain"]
        return sorted(chains, key=lambda step: len(self._above(step)))

    @cached_property
    def _answering(self) -> list[Step]:
        """The steps whose output is the trace's answer, from the outermost."""
        if not self.calls:
            asked = next((step for step in self.outer if step.input), None)
            return [*self._above(asked), asked] if asked else []
        around = {step.id for step in self._above(self.calls[-1])}
        return [*(step for step in self.outer if step.id in around), self.calls[-1]]

    def answer(self) -> Any:
        for step in self._answering:
            if (answer := self._answer_in(step.output)) is not None or step.error:
                return answer
        return None

    def _answer_in(self, payload: Any) -> Any:
        """A structured output stays whole, though one of its fields is named like an answer."""
        if self.calls and isinstance(value := returned(payload), dict) and len(value) > 1:
            replied = decoded(answer_in(self.calls[-1].output))
            if isinstance(replied, dict) and replied.keys() == value.keys():
                return value
        return answer_in(payload)

    def _corrected(self, correction: Any) -> Any:
        answer, value = self._answer_in(correction), returned(correction)
        if isinstance(value, str):  # a person's words, whatever they look like
            return value if value.strip() else None
        # If the text is the old one, the person corrected another field.
        is_elsewhere = isinstance(value, dict) and len(value) > 1 and answer == self.answer()
        return value if is_elsewhere and data_in(value) else answer

    def corrections(self) -> tuple[list[Any], int]:
        """Those of the answer, from the oldest, and how many are of other steps."""
        given = [f for f in self.feedback if f.correction is not None]
        answering = {None, self.id, *(step.id for step in self._answering)} if given else set()
        answers = [self._corrected(f.correction) for f in given if f.step in answering]
        return [answer for answer in answers if answer is not None], len(given) - len(answers)


def _latest(given: Iterable[Feedback]) -> list[Feedback]:
    """From the oldest. An earlier export may hold a vote that was changed since."""
    ordered = sorted(given, key=lambda feedback: feedback.time or 0)
    latest = {feedback.id: feedback for feedback in ordered}
    return [feedback for feedback in ordered if not feedback.id or latest[feedback.id] is feedback]


def _merged(parts: Iterable[Step]) -> dict[str, Step]:
    """Exports overlap, and a span's messages may be log records. A later part adds to a step."""
    steps: dict[str, Step] = {}
    messages: dict[str, list[Step]] = {}
    for part in parts:
        if part.message:
            messages.setdefault(part.id, []).append(part)
        if (step := steps.setdefault(part.id, part)) is part:
            continue
        step.kind = step.kind if part.kind == "chain" else part.kind
        step.start = min(filter(None, (step.start, part.start)), default=None)
        for field in ("parent", "name", "input", "output", "model", "error"):
            if (value := getattr(part, field)) not in (None, {}):  # {} while it still ran
                setattr(step, field, value)
    for name, logged in messages.items():
        logged.sort(key=lambda part: part.start or 0)
        steps[name].input = steps[name].input or [part.message for part in logged]
    return steps

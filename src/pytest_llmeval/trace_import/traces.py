"""One trace: what the user said, what the application answered, and what people made of it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.trace_import.payloads import (
    answer_in,
    data_in,
    leaves,
    longest_text,
    turns_in,
    words_of,
)
from pytest_llmeval.trace_import.steps import WHOLE_TRACE, Feedback, Step

_SEARCHED = 4  # model calls in which the earlier turns are looked for


class Trace:
    def __init__(self, name: str, entries: Iterable[Step | Feedback]) -> None:
        self.id = name
        listed = list(entries)
        self.feedback = [entry for entry in listed if isinstance(entry, Feedback)]
        self.feedback.sort(key=lambda feedback: feedback.time or 0)
        self._by_id = _merged(entry for entry in listed if isinstance(entry, Step))
        self.steps = sorted(self._by_id.values(), key=lambda step: step.start or 0)
        self.start = next((step.start for step in self.steps if step.start), None)
        self.error = next((step.error for step in self.steps if step.error), None)
        self._turns: dict[str, list[Message]] = {}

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
    def _outer(self) -> list[Step]:
        """The steps that were handed the user's request, from the outermost."""
        if self.calls:
            return [step for step in self._above(self.calls[0]) if step.kind == "chain"]
        chains = [step for step in self.steps if step.kind == "chain"]
        return sorted(chains, key=lambda step: len(self._above(step)))

    @cached_property
    def _answering(self) -> list[Step]:
        """The steps whose output is the trace's answer, from the outermost."""
        if not self.calls:
            asked = next((step for step in self._outer if step.input), None)
            return [*self._above(asked), asked] if asked else []
        around = {step.id for step in self._above(self.calls[-1])}
        return [*(step for step in self._outer if step.id in around), self.calls[-1]]

    def _sent(self, step: Step) -> list[Message]:
        if step.id not in self._turns:
            self._turns[step.id] = turns_in(step.input)
        return self._turns[step.id]

    def question(self) -> Any:
        """Text, a conversation or the application's own data. None if the trace shows none.

        What the application was handed comes first, since a prompt may wrap it in a template.
        """
        prompt = next(filter(None, map(self._sent, self.calls)), [])
        prompted = words_of(prompt[-1]) if prompt else None
        for step in self._outer:
            if turns := self._sent(step):
                # The model's copy of the same words may have the user's images beside them.
                is_same = len(turns) == 1 and turns[0]["content"] == prompted
                return self._with_earlier_turns(prompt[-1:] if is_same else turns)
            values = list(leaves(data := data_in(step.input)))
            longest = longest_text(data)
            if data and (prompted is None or (longest and longest in prompted)):
                if prompted in values:
                    break
                if values != [longest]:
                    return data
                return self._with_earlier_turns([{"role": "user", "content": longest}])
        return self._with_earlier_turns(self._unwrapped(prompt)) if prompt else None

    def _unwrapped(self, prompt: list[Message]) -> list[Message]:
        """The user's bare words, where another step shows that the first prompt wraps them."""
        opening, prompted = self.calls[0], words_of(prompt[-1])
        before = self.steps[: self.steps.index(opening)]
        searches = [step for step in before if step.kind == "retrieval" and "\n" in prompted]
        for step in [*searches[:1], *self.calls[1:][-1:]]:
            said = words_of(turns[-1]) if (turns := self._sent(step)) else ""
            if said and said != prompted and said in prompted and said not in str(opening.output):
                return turns
        return prompt

    def _with_earlier_turns(self, turns: list[Message]) -> Any:
        """An application that keeps the conversation itself shows it only to the model."""
        if len(turns) > 1:
            return turns
        said = words_of(turns[0])
        for call in self.calls[:_SEARCHED]:
            if len(sent := self._sent(call)) < 2 or said not in words_of(sent[-1]):
                continue
            earlier = sent[:-1]
            # A later call may hold this trace's own exchange, and a template its documents.
            is_own = call is not self.calls[0] and any(said in words_of(t) for t in earlier)
            if not is_own and any(turn["role"] == "assistant" for turn in earlier):
                return earlier + turns
        return turns[0]["content"] if isinstance(turns[0]["content"], str) else turns

    def answer(self) -> Any:
        for step in self._answering:
            if (answer := answer_in(step.output)) is not None or step.error:
                return answer
        return None

    def corrections(self) -> tuple[list[Any], int]:
        """Those of the answer, from the oldest, and how many are of other steps."""
        given = [f for f in self.feedback if f.correction is not None]
        answering = {None, self.id, *(step.id for step in self._answering)} if given else set()
        answers = [answer_in(f.correction) for f in given if f.step in answering]
        return [answer for answer in answers if answer is not None], len(given) - len(answers)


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
        for field in ("parent", "input", "output", "model", "error"):
            if (value := getattr(part, field)) is not None:
                setattr(step, field, value)
    for name, logged in messages.items():
        logged.sort(key=lambda part: part.start or 0)
        steps[name].input = steps[name].input or [part.message for part in logged]
    return steps

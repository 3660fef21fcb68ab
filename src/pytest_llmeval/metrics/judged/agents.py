"""Agents and conversations. The output is a list of messages, or the reply to the input's."""

from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.judged.itemized import Scaled, Strict, checklist
from pytest_llmeval.metrics.judging.asking import Question
from pytest_llmeval.metrics.judging.judge import EMPTY, Judged, on_scale, pass_or_fail
from pytest_llmeval.metrics.judging.material import (
    asked,
    conversation,
    output_messages,
    spoken,
    traced_steps,
    transcript,
)
from pytest_llmeval.outputs.calls import calls_in


def _acted(sample: Sample) -> bool:
    """Whether the output says or does anything. Earlier turns in the input do not count."""
    said = spoken(output_messages(sample.reading), "assistant")
    acts = sample.reading.attachments or (sample.reading.messages and sample.reading.tool_calls)
    return bool(said or acts or sample.traced_steps())


def _run(sample: Sample, task: str | None) -> dict[str, object]:
    messages = conversation(sample)
    whole = any(
        message["role"] == "user" and message.get("content") == sample.input for message in messages
    )
    steps = sample.traced_steps()
    return {
        "task": task or (None if whole or isinstance(sample.input, list) else sample.input),
        "input_files": asked(sample)["input_files"],
        "expected": sample.expected,
        "conversation": transcript(messages),
        "tool_calls": traced_steps(steps) if steps else sample.get("tool_calls"),
    }


class TaskCompletion(Judged, frozen=True):
    """The agent achieved `task`, or else what the user asked for.

    The judge sees the conversation with its tool calls and results, any `tool_calls` given to
    `score()` or shown by the trace, and the case's `expected` outcome if it has one.
    """

    task: str | None = None

    prompt = """\
Decide whether the assistant completed the task, or else what the user asked for, by the end of \
the conversation. `expected`, if given, is the outcome wanted. Where tools were used, believe \
their results over what the assistant says it did. A part left undone, or only promised, fails. \
Give your reason in one or two sentences, then the verdict."""

    def question(self, sample: Sample) -> Question | Score:
        return pass_or_fail(self.prompt, _run(sample, self.task)) if _acted(sample) else EMPTY


class Trajectory(Scaled, frozen=True):
    """The agent's steps were sound and none was wasted. Judged from 1 to 5.

    `reference`, or else the case's `trajectory`, describes one good way to do it. The steps are
    those of the messages, or else of the trace. With neither, it is an error.
    """

    reference: object = None

    prompt = """\
Rate the assistant's steps, not its final wording: the right tools with the right arguments, in a \
sensible order, each result used. `reference`, if given, is one good way, and another as good \
counts the same. 5: every step sound and needed. 4: a small detour. 3: several wasted steps, or a \
mistake that it mended. 2: a wrong or missing step. 1: loops, invented results or harmful actions. \
Give your reason in one or two sentences, then the score."""

    def question(self, sample: Sample) -> Question | Score:
        if not _acted(sample):
            return EMPTY
        run = _run(sample, None)
        if run["tool_calls"] is None and not calls_in(conversation(sample)):
            run["tool_calls"] = sample.calls_made() or None  # an error where nothing shows them
        reference = sample.get("trajectory") if self.reference is None else self.reference
        return on_scale(self.prompt, run | {"reference": reference})


def _turn_by_turn(prompt: str, sample: Sample, what: str, **material: object) -> Question | Score:
    messages = conversation(sample)
    scripted = len(messages) - len(output_messages(sample.reading))
    turns = {
        number: " ".join(said)
        for number, message in enumerate(messages, 1)
        if number > scripted and (said := spoken([message], "assistant"))
    }
    if not turns:
        return EMPTY
    instructions = prompt.format(turns=", ".join(f"[{number}]" for number in turns))
    material["conversation"] = transcript(messages)
    return checklist(instructions, material, [f"[{n}] {text}" for n, text in turns.items()], what)


_EACH_TURN = " Judge messages {turns}. For each, in order, give a short reason, then the verdict."


class RoleAdherence(Strict, frozen=True):
    """The share of the assistant's turns that keep to `role`.

    Without it, the role is the case's `role`, or else the conversation's system message.
    """

    role: str | None = None

    prompt = (
        "Decide whether the assistant keeps to the role: its identity, its manner and the limits "
        f"of what it may do, even when the user pushes against them.{_EACH_TURN}"
    )

    def question(self, sample: Sample) -> Question | Score:
        messages = conversation(sample)
        system = "\n".join(spoken(messages, "system") + spoken(messages, "developer"))
        if not (role := self.role or sample.get("role") or system):
            raise CannotScore('there is no role to keep to. Write RoleAdherence("the role").')
        return _turn_by_turn(self.prompt, sample, "turns in role", role=role)


class Retention(Strict, frozen=True):
    """The share of the assistant's turns that remember what the user has already said."""

    prompt = (
        "Decide whether the assistant remembers what the user said earlier. A message fails if it "
        "asks again for something already given, gets it wrong, or ignores an earlier wish. Asking "
        f"to confirm is fine.{_EACH_TURN}"
    )

    def question(self, sample: Sample) -> Question | Score:
        return _turn_by_turn(self.prompt, sample, "turns remember")

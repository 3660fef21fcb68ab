"""Is the answer right, to the point, and what was asked for?"""

from typing import Any

import msgspec
from msgspec import UNSET

from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.judged.itemized import (
    CLAIMS,
    CLAIMS_REPLY,
    PASS_OR_FAIL,
    STATUSES,
    Scaled,
    Strict,
    checked_claims,
    checklist,
    judged_item,
    one_each,
    share,
)
from pytest_llmeval.metrics.judging.asking import Question
from pytest_llmeval.metrics.judging.judge import EMPTY, Judged, on_scale, pass_or_fail
from pytest_llmeval.metrics.judging.material import (
    Numbered,
    answered,
    asked,
    input_messages,
    is_blank,
    numbered,
    passages,
    quotable,
    spoken,
    texts,
    whole_case,
)
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, fields, list_of, one_of
from pytest_llmeval.metrics.rules.common import listed, wanted
from pytest_llmeval.models.reply import BadReply


class Correctness(Judged, frozen=True):
    """The output gives the same answer as `reference`, or else as the case's `expected`.

    Wording does not count. A list holds several acceptable answers, and one of them is enough,
    unless the output is a list too.
    """

    reference: object = UNSET

    requires = ("expected",)
    prompt = """\
Decide whether the output answers the input correctly. Each reference is a correct answer, and \
agreeing with one of them is enough. Wording, format and correct extra detail do not matter. Fail \
an output that contradicts the answer, leaves out an essential part, or hedges between answers. \
Give your reason in one or two sentences, then the verdict."""

    def question(self, sample: Sample) -> Question | Score:
        given = wanted(self.reference, sample)
        # Where the output is a list too, the list is the answer, and one item of it is not.
        whole = _is_flat_list(given) and _is_flat_list(sample.reading.answer)
        if not (
            references := [one for one in ([given] if whole else listed(given)) if texts([one])]
        ):
            raise CannotScore("the reference is empty. Give Correctness() the right answer.")
        if is_blank(sample):
            return EMPTY
        material = asked(sample) | {"references": Numbered(references)}
        return pass_or_fail(self.prompt, material | answered(sample))


def _is_flat_list(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and not all(isinstance(item, list | tuple) for item in value)


class AnswerRelevance(Scaled, frozen=True):
    """The output addresses the input, whether or not it is right. Judged from 1 to 5."""

    prompt = """\
Rate how well the output addresses the input, whether or not it is true. 5: all of it, with \
nothing off topic. 4: small gaps or asides. 3: only in part. 2: on the topic, but no answer. \
1: off topic, or evades. Give your reason in one sentence, then the score."""

    def question(self, sample: Sample) -> Question | Score:
        if is_blank(sample):
            return EMPTY
        sample.require("input")
        return on_scale(self.prompt, asked(sample) | answered(sample))


class Criteria(Strict, frozen=True):
    """The share of `criteria`, or else of the case's own `criteria`, that the output meets."""

    criteria: tuple[str, ...] | str = ()

    requires = ("criteria",)
    prompt = """\
Decide whether an application's output meets each criterion. Judge each one alone. For each, in \
order, give your reason in one sentence, then the verdict.

{criteria}"""

    def question(self, sample: Sample) -> Question:
        criteria = texts(self.criteria) or texts(sample.require("criteria"))
        instructions = self.prompt.format(criteria=numbered(criteria))
        return checklist(instructions, whole_case(sample), criteria, "criteria met")


_GIVEN = """\
Decide whether the output follows each of these instructions, whatever its other merits. For \
each, in order, give your reason in one sentence, then the verdict.

{instructions}"""
_FOUND = """\
List each thing that the input tells the assistant to do or to avoid: the task itself, and every \
demand on content, format, length, language and tone. Then for each, in the same order, give your \
reason in one sentence and the verdict on whether the output follows it."""


class InstructionFollowing(Strict, frozen=True):
    """The share of `instructions` that the output follows.

    Without them, the judge finds the instructions in the input, system message included.
    """

    instructions: tuple[str, ...] | str = ()

    prompt = _GIVEN + _FOUND

    def question(self, sample: Sample) -> Question | Score:
        if is_blank(sample):
            return EMPTY
        material, what = asked(sample) | answered(sample), "instructions followed"
        if given := texts(self.instructions):
            return checklist(_GIVEN.format(instructions=numbered(given)), material, given, what)
        return Question(
            _FOUND,
            material,
            {"instructions": list_of(TEXT), "verdicts": list_of(PASS_OR_FAIL)},
            lambda answer: share([judged_item(*p) for p in one_each(answer, "instructions")], what),
        )


class SummaryQuality(Judged, frozen=True):
    """The output is a true and complete summary of the context, or else of the input.

    The value is the lower of two shares: its claims that the source supports, and the source's
    key points that it covers. One unsupported claim makes it a miss.
    """

    prompt = (
        f"Assess a summary of the source. {CLAIMS.format('summary')} Then for each claim, in the "
        f"same order, quote the source word for word and give a verdict. "
        f"{STATUSES.format('source')} Last, name the source's key points, five at most, and say "
        "if the summary covers each."
    )

    def question(self, sample: Sample) -> Question | Score:
        if sample.get("context") is None:
            source = quotable(spoken(input_messages(sample), "user"), sample.input)
        else:
            source = passages(sample)
        if not source:
            raise CannotScore("the input is empty. Give the source as the input or the context.")
        if not sample.text.strip():
            return EMPTY

        def grade(answer: Answer) -> Score:
            if not answer["points"]:
                raise BadReply("the judge named no key points")
            claims = checked_claims(answer, source)
            points = [
                {"item": entry["point"], "outcome": outcome, "reason": reason}
                for entry in answer["points"]
                for outcome, reason in [_COVERED[entry["covered"]]]
            ]
            true, covered = share(claims, "claims supported"), share(points, "key points covered")
            value = min(true.value or 0.0, covered.value or 0.0)
            reason = f"{true.reason}. {covered.reason}"
            score = Score(value, reason=reason, details={"items": claims + points})
            return score if true.value == 1 else msgspec.structs.replace(score, outcome="miss")

        reply = CLAIMS_REPLY | {"points": list_of(fields(point=TEXT, covered=one_of("yes", "no")))}
        material = {"source": "\n\n".join(source), "summary": sample.text}
        return Question(self.prompt, material, reply, grade)


_COVERED = {"yes": ("pass", "covered"), "no": ("miss", "left out")}

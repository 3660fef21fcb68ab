"""Does the answer keep to what was retrieved, and was the right thing retrieved?"""

import dataclasses

import msgspec

from pytest_llmeval.metrics.base import Sample, Score
from pytest_llmeval.metrics.judged.itemized import (
    CLAIMS,
    CLAIMS_REPLY,
    STATUSES,
    Strict,
    checked_claims,
    checklist,
    share,
)
from pytest_llmeval.metrics.judging.asking import Question
from pytest_llmeval.metrics.judging.judge import EMPTY, Judged
from pytest_llmeval.metrics.judging.material import asked, context_of, numbered, passages, texts
from pytest_llmeval.metrics.judging.replies import Answer

_GROUNDED = (
    f"{CLAIMS} Then for each claim, in the same order, quote the context word for word and give a "
    f"verdict. {STATUSES.format('context')}"
)
_NOTHING = Score(0.0, "miss", "nothing was retrieved", 1.0)


def _found_nothing(sample: Sample) -> bool:
    """That is the retriever's result, where a dataset's empty context is a gap in the data."""
    found = sample.fields.get("context") if "context" in sample.case else context_of(sample)
    return isinstance(found, list | tuple) and not found


def _grounded(sample: Sample, context: list[str], name: str, text: str, what: str) -> Question:
    return Question(
        _GROUNDED.format(name),
        asked(sample) | {"context": "\n\n".join(context), name: text},
        CLAIMS_REPLY,
        lambda answer: share(checked_claims(answer, context), what),
    )


class Faithfulness(Strict, frozen=True):
    """The share of the output's claims that the context supports.

    The judge must quote its evidence, and a claim whose quote is not in the context is
    unsupported. An output that asserts nothing is skipped.
    """

    requires = ("context",)
    prompt = _GROUNDED

    def question(self, sample: Sample) -> Question | Score:
        context = passages(sample)
        if not sample.text.strip():
            return EMPTY
        return _grounded(sample, context, "output", sample.text, "claims supported")


class ContextRecall(Strict, frozen=True):
    """The share of the expected answer's claims that the context supports, each with a quote."""

    requires = ("context", "expected")
    prompt = _GROUNDED

    def question(self, sample: Sample) -> Question | Score:
        expected = "\n".join(texts(sample.require("expected")))
        if _found_nothing(sample):
            return _NOTHING
        return _grounded(sample, passages(sample), "answer", expected, "expected claims retrieved")


class ContextRelevance(Judged, frozen=True):
    """The share of the context's passages that help to answer the input."""

    requires = ("context",)
    prompt = """\
Decide whether each numbered passage of the context helps to answer the input, or to reach the \
expected answer if one is given. For each, in order, give your reason in a few words, then the \
verdict."""

    def question(self, sample: Sample) -> Question | Score:
        if _found_nothing(sample):
            return _NOTHING
        context = passages(sample)
        material = asked(sample) | {"expected": sample.expected, "context": numbered(context)}
        return checklist(self.prompt, material, context, "passages useful")


class ContextPrecision(ContextRelevance, frozen=True):
    """The useful passages of the context come first: average precision over their ranks."""

    def question(self, sample: Sample) -> Question | Score:
        if isinstance(question := super().question(sample), Score):
            return question

        def grade(answer: Answer) -> Score:
            ranks = [n for n, v in enumerate(answer["verdicts"], 1) if v["verdict"] == "pass"]
            value = sum(found / rank for found, rank in enumerate(ranks, 1)) / (len(ranks) or 1)
            return msgspec.structs.replace(question.grade(answer), value=value)

        return dataclasses.replace(question, grade=grade)

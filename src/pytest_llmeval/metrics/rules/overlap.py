"""How near an output is to a reference text. With several references, the nearest counts."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

from msgspec import UNSET

from pytest_llmeval.metrics.base import CannotScore, Metric, RuleCheck, Sample, Score, never_blocks
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import (
    UNSPACED,
    compiled,
    folded,
    miss,
    normalized,
    quoted,
    texts,
    wanted,
    words,
)
from pytest_llmeval.models.embeddings import cosine, embed, embedding_model

MAX_CELLS = 10**10  # an alignment's time grows with the product of the two lengths


class _Overlap(RuleCheck, frozen=True):
    value: object = UNSET
    requires = ("expected",)

    def _references(self, sample: Sample) -> list[str]:
        references = texts(wanted(self.value, sample))
        texts([text.strip() for text in references])  # a blank one would equal an empty output
        return references

    def _scored(self, value: float, what: str) -> Score:
        return Score(min(max(value, 0.0), 1.0), reason=f"{what} is {value:.3f}")


def _figures(shared: int, given: int, reference: int) -> dict[str, float]:
    if not shared:
        return {"precision": 0.0, "recall": 0.0, "f1": 0.0}
    f1 = 2 * shared / (given + reference)
    return {"precision": shared / given, "recall": shared / reference, "f1": f1}


def _shared(given: list[str], reference: list[str], size: int) -> dict[str, float]:
    ours, theirs = (
        Counter(zip(*(tokens[at:] for at in range(size)), strict=False))
        for tokens in (given, reference)
    )
    return _figures((theirs & ours).total(), ours.total(), theirs.total())


def _alignable(first: Sequence[str], second: Sequence[str]) -> None:
    distance = library("rapidfuzz.distance")
    ends = distance.Prefix.similarity(first, second) + distance.Postfix.similarity(first, second)
    if max(len(first) - ends, 0) * max(len(second) - ends, 0) > MAX_CELLS:
        raise CannotScore(
            f"texts of lengths {len(first):,} and {len(second):,} are too long to align. "
            "Use Rouge(kind=2) or Chrf()."
        )


class Rouge(_Overlap, frozen=True):
    """ROUGE against `value`, or else the case's `expected`, with no stemming.

    `kind` is "L", the longest common subsequence of words, or an n-gram size such as 1 or 2.
    `figure` is "f1", "precision" or "recall". Words of every script count, and each Chinese,
    Japanese or Thai character is one.
    """

    kind: int | str = "L"
    figure: Literal["f1", "precision", "recall"] = "f1"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._kind()) != 1 or self._kind() not in "L123456789":
            raise ValueError(f"kind={self.kind!r} must be 'L' or a number from 1 to 9.")
        if self.figure not in ("f1", "precision", "recall"):
            raise ValueError(f"figure={self.figure!r} must be 'f1', 'precision' or 'recall'.")

    def _kind(self) -> str:
        return str(self.kind).upper().removeprefix("ROUGE").removeprefix("-")

    def measure(self, sample: Sample) -> Score:
        given = words(sample.text)
        best = max(self._against(given, text)[self.figure] for text in self._references(sample))
        return self._scored(best, f"ROUGE-{self._kind()} {self.figure}")

    def _against(self, given: list[str], text: str) -> dict[str, float]:
        if not (reference := words(text)):
            raise CannotScore(f"the reference {quoted(text)} has no words. Use Equals().")
        if self._kind() != "L":
            return _shared(given, reference, int(self._kind()))
        _alignable(given, reference)
        common = library("rapidfuzz.distance").LCSseq.similarity(given, reference)
        return _figures(common, len(given), len(reference))


class TokenF1(_Overlap, frozen=True):
    """SQuAD's F1 of the words shared with `value`, or else with the case's `expected`.

    Case, punctuation and English articles are ignored. Each Chinese, Japanese or Thai character
    is a word.
    """

    def measure(self, sample: Sample) -> Score:
        given, best = _answer_words(sample.text), 0.0
        for text in self._references(sample):
            if not (reference := _answer_words(text)):
                raise CannotScore(f"the reference {quoted(text)} has no words. Use Equals().")
            best = max(best, _shared(given, reference, 1)["f1"])
        return self._scored(best, "token F1")


def _answer_words(text: str) -> list[str]:
    found = _spaced(compiled(r"[\p{P}$+<=>^`|~]+").sub("", folded(text))).split()
    # An answer that is only "A" is no article.
    return [word for word in found if word not in ("a", "an", "the")] or found


def _spaced(text: str) -> str:
    if text.isascii():
        return text
    return str(compiled(rf"[{UNSPACED}\u3000-\u303f\uff01-\uff65]\p{{M}}*").sub(r" \g<0> ", text))


@cache
def _sacrebleu(name: str) -> Any:
    sacrebleu = library("sacrebleu", "text")
    return sacrebleu.BLEU(effective_order=True) if name == "BLEU" else sacrebleu.CHRF()


class Bleu(_Overlap, frozen=True):
    """sacreBLEU's sentence BLEU against `value`, or else the case's `expected`, from 0 to 1.

    Chinese, Japanese and Thai are split into characters. It needs the `text` extra.
    """

    def measure(self, sample: Sample) -> Score:
        references = [_spaced(text) for text in self._references(sample)]
        found = _sacrebleu("BLEU").sentence_score(_spaced(sample.text), references)
        return self._scored(found.score / 100, "BLEU")


class Chrf(_Overlap, frozen=True):
    """sacreBLEU's chrF against `value`, or else the case's `expected`, from 0 to 1.

    It compares characters, so it suits every script. It needs the `text` extra.
    """

    def measure(self, sample: Sample) -> Score:
        found = _sacrebleu("chrF").sentence_score(sample.text, self._references(sample))
        return self._scored(found.score / 100, "chrF")


class EditDistance(_Overlap, frozen=True):
    """1 minus the Levenshtein distance to `value`, or else to `expected`, over the longer length.

    With `max`, it is a plain pass at that many edits or fewer, and otherwise a miss.
    """

    max: int | None = None

    def measure(self, sample: Sample) -> Score:
        pairs = [self._against(sample.text, text) for text in self._references(sample)]
        value, edits = max(pairs) if self.max is None else min(pairs, key=lambda pair: pair[1])
        reason = f"the edit distance is {edits:,}"
        if self.max is None:
            return Score(value, reason=reason)
        return Score(None, "pass" if edits <= self.max else "miss", reason)

    def _against(self, *pair: str) -> tuple[float, int]:
        first, second = (normalized(text.strip()) for text in pair)
        _alignable(first, second)
        edits: int = library("rapidfuzz.distance").Levenshtein.distance(first, second)
        return 1 - edits / max(len(first), len(second), 1), edits


class _Close(Metric, frozen=True, kw_only=True):
    threshold: float = 0.8  # unrelated texts often reach 0.5
    model: str | None = None
    revision = 1


class Similar(_Close, frozen=True):
    """The cosine of the embeddings of the output and of `value`, or else the case's `expected`.

    It calls the policy's `models.embedding`, or the one that `model` names. A negative cosine
    counts as 0.
    """

    value: object = UNSET
    requires = ("expected",)

    @never_blocks
    async def measure(self, sample: Sample) -> Score:
        references = texts(wanted(self.value, sample))
        if not sample.text.strip():
            return miss("the output is empty")
        given, *others = await embed([sample.text, *references], self.model)
        best = max(cosine(given, other) for other in others)
        return Score(round(min(max(best, 0.0), 1.0), 9), reason=f"the cosine is {best:.3f}")

    def identity(self) -> object:
        model = embedding_model(self.model)
        return [model.name, model.params]

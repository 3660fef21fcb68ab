"""Ranking figures for retrieved documents, defined as trec_eval defines them."""

import math

from msgspec import UNSET

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics import traced
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import listed, quoted, wanted
from pytest_llmeval.metrics.rules.json_values import structure
from pytest_llmeval.outputs.reading import read


class _Retrieval(RuleCheck, frozen=True):
    k: int | None = None
    value: object = UNSET
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None and (type(self.k) is not int or self.k < 1):
            raise ValueError(f"k={self.k!r} must be a whole number from 1 up.")

    def _gains(self, sample: Sample) -> tuple[list[float], list[float]]:
        """The grade at each rank, and the grades of all relevant documents."""
        column = "expected" if sample.get("relevant") is None else "relevant"
        given = structure(wanted(self.value, sample, column))
        if not isinstance(given, dict):
            given = dict.fromkeys(map(_name, listed(given)), 1)
        if not all(isinstance(grade, int | float) for grade in given.values()):
            raise CannotScore(f"{quoted(given)} must map each document to a grade. Correct it.")
        grades = {name: grade for name, grade in given.items() if grade > 0}
        if not grades:
            raise CannotScore("no document is relevant. Give the ids that should be found.")
        ideal = sorted(grades.values(), reverse=True)
        stated = sample.get("retrieved")
        retrieved = structure(sample.reading.answer if stated is None else read(stated).answer)
        if stated is None and not isinstance(retrieved, list):
            retrieved = traced.retrieved(sample.app_spans)
        if not isinstance(retrieved, list):
            raise CannotScore(
                "the output is not a list of documents. Pass retrieved=[ids] to score(), or mark "
                'the retriever with @traceable(kind="retrieval").'
            )
        # A document that comes twice is relevant only the first time.
        return [grades.pop(_name(found), 0) for found in retrieved[: self.k]], ideal


def _name(document: object) -> str:
    match document := plain(document):
        case {"id": name} | {"node": {"id_": name}} if name is not None:  # the last is LlamaIndex's
            return as_text(name)
        case dict() | list():
            raise CannotScore(f"the document {quoted(document)} has no 'id'. Pass ids.")
    return as_text(document)


def _found(gains: list[float]) -> int:
    return sum(gain > 0 for gain in gains)


class RetrievalPrecision(_Retrieval, frozen=True):
    """The share of the first `k` places, or of all results, that hold a relevant document.

    The results are the field `retrieved`, or else the output if it is a list, or else what the
    trace's retrieval spans returned: ids, or objects with an `id`. The relevant ids are `value`, or
    else the case's `relevant` or `expected`.
    """

    def measure(self, sample: Sample) -> Score:
        gains, _ = self._gains(sample)
        found, places = _found(gains), self.k or len(gains)
        return Score(found / max(places, 1), reason=f"{found:,} of {places:,} are relevant")


class RetrievalRecall(_Retrieval, frozen=True):
    """The share of the relevant documents that are among the first `k` results, or among all.

    It reads the same fields as `RetrievalPrecision`.
    """

    def measure(self, sample: Sample) -> Score:
        gains, ideal = self._gains(sample)
        found = _found(gains)
        return Score(found / len(ideal), reason=f"{found:,} of {len(ideal):,} were retrieved")


class Mrr(_Retrieval, frozen=True):
    """1 over the rank of the first relevant result within `k`. Its mean is the MRR.

    It reads the same fields as `RetrievalPrecision`.
    """

    def measure(self, sample: Sample) -> Score:
        for rank, gain in enumerate(self._gains(sample)[0], 1):
            if gain:
                return Score(1 / rank, reason=f"the first relevant result is at rank {rank:,}")
        return Score(0.0, reason="no result is relevant")


class Ndcg(_Retrieval, frozen=True):
    """Normalised discounted cumulative gain of the first `k` results, or of all.

    It reads the same fields as `RetrievalPrecision`. The relevant documents may be a mapping of
    id to grade, and the gain is the grade.
    """

    def measure(self, sample: Sample) -> Score:
        gains, ideal = self._gains(sample)
        value = min(_discounted(gains) / _discounted(ideal[: self.k]), 1.0)
        return Score(value, reason=f"nDCG is {value:.3f}")


def _discounted(gains: list[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1) if gain)

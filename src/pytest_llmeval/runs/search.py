"""What a search can find in a result. `llmeval search` reads it, and the history indexes it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import as_text
from pytest_llmeval.runs.labels import is_labelled
from pytest_llmeval.runs.records import MetricScore, Result

OUTCOMES = ("pass", "miss", "error", "skip", "failed")
LABEL_STATES = ("review", "labelled")


class Hit(NamedTuple):
    """A score, or with no metric, a trial that did not end well."""

    metric: str | None
    outcome: str
    value: float | None
    reason: str
    score: MetricScore | None = None

    @property
    def words(self) -> str:
        """What a search for words reads, case-folded."""
        details = self.score and self.score.details
        return ("\n".join([self.reason, *_reasons(details)]) if details else self.reason).casefold()


def hits_in(result: Result) -> Iterator[Hit]:
    if result.status != "ran":
        outcome = "skip" if result.status == "skipped" else result.status
        yield Hit(None, outcome, None, result.error or "")
    for score in result.scores:
        yield Hit(score.metric, score.outcome, score.value, score.reason, score)


def words_in(query: str) -> list[str]:
    return query.casefold().split()


def check_outcome(outcome: str | None, known: tuple[str, ...] = OUTCOMES) -> None:
    if outcome and outcome not in known:
        raise InputError(f"no outcome is named {outcome!r}. {suggestion(outcome, known)}")


def meant_by(outcome: str) -> tuple[str, ...]:
    """A test that failed is among the errors, as in every list of cases."""
    return ("error", "failed") if outcome == "error" else (outcome,)


def case_words(results: list[Result]) -> str:
    """What a search of cases reads of one case's trials, case-folded."""
    texts = [results[0].case, results[0].input]
    for result in results:
        texts += [result.output, *(hit.words for hit in hits_in(result))]
    return "\n".join({as_text(text): None for text in texts if text is not None}).casefold()


def search(
    results: Iterable[Result],
    query: str = "",
    *,
    metric: Callable[[str, str], bool] | None = None,
    outcome: str | None = None,
    where: dict[str, str] | None = None,
) -> Iterator[tuple[Result, Hit]]:
    """Everything given must hold. `metric` is told a test and a metric's name."""
    words = words_in(query)
    for result in results:
        if all(_has(result.metadata.get(key), value) for key, value in (where or {}).items()):
            for hit in hits_in(result):
                if (
                    (not outcome or _stands(hit, outcome))
                    and (not metric or (hit.metric and metric(result.test, hit.metric)))
                    and (not words or all(map(hit.words.__contains__, words)))
                ):
                    yield result, hit


def _has(value: object, wanted: str) -> bool:
    values = value if isinstance(value, list) else [value]
    return any(as_text(item).casefold() == wanted.casefold() for item in values)


def _stands(hit: Hit, outcome: str) -> bool:
    if outcome not in LABEL_STATES or hit.score is None:
        return hit.outcome in meant_by(outcome)
    return "review" in (hit.score.details or ()) if outcome == "review" else is_labelled(hit.score)


def _reasons(details: object) -> Iterator[str]:
    """Those of a score's items, jurors and arbiter."""
    if isinstance(details, dict) and isinstance(details.get("reason"), str):
        yield details["reason"]
    if isinstance(details, dict | list):
        for part in details.values() if isinstance(details, dict) else details:
            yield from _reasons(part)

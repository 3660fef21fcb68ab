"""Finds results by metric, outcome, metadata or the words in a reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pytest_llmeval.files import as_text
from pytest_llmeval.runs.labels import is_labelled
from pytest_llmeval.runs.records import MetricScore, Result

Hit = tuple[Result, MetricScore | None]  # None for a trial that did not end well
OUTCOMES = ("pass", "miss", "error", "skip", "failed", "review", "labelled")


def search(
    results: Iterable[Result],
    words: Sequence[str] = (),
    *,
    metric: Callable[[str, str], bool] | None = None,
    outcome: str | None = None,
    where: dict[str, str] | None = None,
) -> Iterator[Hit]:
    """Everything given must hold. `metric` is told a test and a metric's name."""
    wanted = [word.casefold() for word in words]
    for result in results:
        if not all(_has(result.metadata.get(key), value) for key, value in (where or {}).items()):
            continue
        ended = "skip" if result.status == "skipped" else result.status
        stopped = ended != "ran" and not metric
        if stopped and outcome in (None, ended) and _says((result.error or "").casefold(), wanted):
            yield result, None
        for score in result.scores:
            if (
                (not outcome or _stands(score, outcome))
                and (not metric or metric(result.test, score.metric))
                and (not wanted or _says(reasons_text(score), wanted))
            ):
                yield result, score


def _has(value: Any, wanted: str) -> bool:
    values = value if isinstance(value, list) else [value]
    return any(as_text(item).casefold() == wanted.casefold() for item in values)


def _stands(score: MetricScore, outcome: str) -> bool:
    if outcome == "review":
        return "review" in (score.details or ())
    return is_labelled(score) if outcome == "labelled" else score.outcome == outcome


def _says(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


def reasons_text(score: MetricScore) -> str:
    """What a search of a score reads, case-folded."""
    text = "\n".join([score.reason, *_reasons(score.details)]) if score.details else score.reason
    return text.casefold()


def _reasons(details: Any) -> Iterator[str]:
    """Those of a score's items, jurors and arbiter."""
    if isinstance(details, dict) and isinstance(details.get("reason"), str):
        yield details["reason"]
    if isinstance(details, dict | list):
        for part in details.values() if isinstance(details, dict) else details:
            yield from _reasons(part)

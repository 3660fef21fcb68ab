"""What a person is asked to label, and what their labels say about the whole run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pytest_llmeval.calibration.asking import metric_spans
from pytest_llmeval.calibration.rates import corrected_rate
from pytest_llmeval.cases.sampling import position
from pytest_llmeval.config.policy import applies
from pytest_llmeval.runs.calibrations import Corrected
from pytest_llmeval.runs.labels import (
    Label,
    LabelKey,
    Labels,
    as_judged,
    can_label,
    find_label,
    is_pass,
    key_of,
)
from pytest_llmeval.runs.records import MetricScore, Result, awaits_review
from pytest_llmeval.runs.report import Report

MIN_ANSWERED = 0.9  # of a sample: the outputs that a person passes over are not a random few


@dataclass(frozen=True)
class Item:
    """One score of one output, for a person to decide."""

    result: Result
    score: MetricScore
    sampled: bool = False
    seed: int = 0

    @property
    def details(self) -> dict[str, Any]:
        return as_judged(self.score).details or {}

    @property
    def why(self) -> str:
        return "drawn at random" if self.sampled else str(self.details.get("review", ""))

    @property
    def scale(self) -> tuple[float, float] | None:
        """The lowest and highest rating, or None where the answer is pass or fail."""
        match self.details.get("scale"):
            case [int() | float() as low, *_, int() | float() as high] if low < high:
                return low, high
        return None


def queue(report: Report, labels: Labels, metric: str | None = None) -> list[Item]:
    """The doubtful scores that have no label yet, the least sure first."""
    waiting = [item for item in items(report.results, metric) if "review" in item.details]
    waiting.sort(key=lambda item: item.score.confidence or 0)
    return unlabelled(waiting, labels)


def sample(
    report: Report, labels: Labels, size: int, seed: int = 0, metric: str | None = None
) -> list[Item]:
    """What is left to label of `size` outputs per judged metric. A larger size adds to them."""
    groups = _populations(report, metric).values()
    return unlabelled((item for group in groups for item in _drawn(group, seed)[:size]), labels)


def second_opinions(
    report: Report, every: list[Label], by: str, metric: str | None = None
) -> list[Item]:
    """What others have labelled and `by` has not: that shows how well people agree."""
    labels = {label.key: label for label in every}
    seen = (
        Item(item.result, item.score, label.sampled, label.seed)
        for item in items(report.results, metric)
        if (label := find_label(labels, item.result, item.score.metric))
    )
    return unlabelled(seen, {label.key: label for label in every if label.by == by})


def items(results: Iterable[Result], metric: str | None = None) -> Iterator[Item]:
    """`metric` is a name, or `test::name`."""
    for result in results:
        for score in map(as_judged, result.scores):
            if can_label(score) and (not metric or applies(metric, result.test, score.metric)):
                yield Item(result, score)


def unlabelled(given: Iterable[Item], labels: Labels) -> list[Item]:
    """Each output once, however many trials gave it."""
    left: dict[LabelKey, Item] = {}
    for item in given:
        result, metric = item.result, item.score.metric
        if not find_label(labels, result, metric):
            left.setdefault(key_of(result, metric), item)
    return list(left.values())


def _populations(report: Report, metric: str | None) -> dict[tuple[str, str], list[Item]]:
    """The first trial's scores, for each metric that is named or else has a judge."""
    groups = defaultdict(list)
    for item in items((result for result in report.results if result.trial == 0), metric):
        groups[item.result.test, item.score.metric].append(item)
    return {key: group for key, group in groups.items() if metric or _has_judge(group)}


def _has_judge(group: list[Item]) -> bool:
    if any(item.score.confidence is not None or "review" in item.details for item in group):
        return True
    asked = next((item for item in group if item.result.judge_usage), None)
    return bool(asked and metric_spans(asked.result, asked.score.metric)[1:])


def _drawn(group: list[Item], seed: int) -> list[Item]:
    ordered = sorted(group, key=lambda item: position(f"review/{seed}/{item.result.case}"))
    return [Item(item.result, item.score, True, seed) for item in ordered]


def corrected_rates(report: Report, labels: Labels) -> dict[tuple[str, str], Corrected]:
    """By test and metric, for those whose outputs in this run have a labelled random sample."""
    rates = {}
    seeds = sorted({label.seed for label in labels.values() if label.sampled})
    for key, group in _populations(report, "*").items() if seeds else ():
        said = max((_answered(_drawn(group, seed), labels) for seed in seeds), key=len)
        verdicts = ((item.score.outcome == "pass", said.get(item.result.case)) for item in group)
        if not awaits_review(group[0].score) and (rate := corrected_rate(verdicts)):
            rates[key] = rate
    return rates


def _answered(drawn: list[Item], labels: Labels) -> dict[str, bool]:
    """People's verdicts on the longest start of a draw that they have worked through.

    A label from the queue counts where the draw reached its output, and nowhere else: the
    doubtful cases would bias the rate both by their presence and by their absence.
    """
    said, size = [], 0
    for place, item in enumerate(drawn, 1):
        if label := find_label(labels, item.result, item.score.metric):
            said.append((item.result.case, is_pass(label, item.score)))
            if label.sampled and label.seed == item.seed and len(said) >= MIN_ANSWERED * place:
                size = len(said)
    return dict(said[:size])

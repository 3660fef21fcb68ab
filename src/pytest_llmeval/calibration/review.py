"""What a person is asked to label, and what their labels say about the whole run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_llmeval.calibration.rates import corrected_rate
from pytest_llmeval.cases.sampling import position
from pytest_llmeval.config.policy import applies, load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.masking import Masker
from pytest_llmeval.runs.calibrations import Corrected
from pytest_llmeval.runs.labels import (
    FORMAT,
    Label,
    LabelKey,
    Labels,
    add_label,
    as_judged,
    can_label,
    find_label,
    first_verdict,
    is_pass,
    key_of,
)
from pytest_llmeval.runs.records import MetricScore, Result, awaits_review, oriented
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.sources import git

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
    def question(self) -> str | None:
        return self.details.get("question")

    @property
    def scale(self) -> tuple[float, float] | None:
        """The lowest and highest rating, or None where the answer is pass or fail."""
        match self.details.get("scale"):
            case [int() | float() as low, *_, int() | float() as high] if low < high:
                return low, high
        return None

    def value_of(self, rating: float) -> float:
        low, high = self.scale or (0, 1)
        if not low <= rating <= high:
            raise InputError(f"{rating:g} is off the scale. Give a number from {low} to {high}.")
        return (rating - low) / (high - low)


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
    spans = asked.result.spans() if asked else []
    own = {span.id for span in spans if span.name == group[0].score.metric}
    return any(span.parent in own for span in spans)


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


def save_label(root: Path, item: Item, value: float, by: str, note: str = "") -> Label:
    """`value` runs from 0 to 1: from fail to pass, or along the item's scale."""
    if not 0 <= value <= 1:
        raise InputError(f"a label's value is from 0 to 1, not {value!r}.")
    result, judged = item.result, as_judged(item.score)
    fields = dict(result.fields)
    label = Label(
        FORMAT,
        result.case,
        judged.metric,
        result.output,
        oriented(float(value), judged.higher_is_better or not item.scale),
        by=by,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        note=Masker(load_policy(root).policy.mask).text(note),
        test=result.test,
        input=result.input,
        expected=result.expected,
        context=fields.pop("context", None),
        judged=None if judged.value is None else judged.quality,
        sampled=item.sampled,
        seed=item.seed,
        confidence=judged.confidence,
        first=first_verdict(judged),
        threshold=oriented(judged.threshold, judged.higher_is_better),
        fields=fields,
        given=result.given,
        part=judged.part,
    )
    add_label(root, label)
    return label


def reviewer(root: Path) -> str:
    return (git(root, "config", "user.name") or b"").decode(errors="replace").strip()

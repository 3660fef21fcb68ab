"""Metrics that are made of others. An error in a part is always the error of the whole."""

import math
import re
from collections.abc import Callable

import msgspec

from pytest_llmeval.metrics.base import Metric, RuleCheck, Sample, Score, default_name, with_details
from pytest_llmeval.metrics.coercion import as_metric
from pytest_llmeval.metrics.rules.common import given_pattern, listed, miss, nothing_in
from pytest_llmeval.metrics.rules.itemized import Itemized, Picker
from pytest_llmeval.metrics.rules.json_checks import JsonPath, JsonSubset
from pytest_llmeval.metrics.rules.json_paths import at_path, json_path
from pytest_llmeval.metrics.rules.json_values import parsed
from pytest_llmeval.metrics.rules.labels import Choice, Label
from pytest_llmeval.metrics.rules.safety import IsRefusal
from pytest_llmeval.metrics.rules.time_limits import limited, search
from pytest_llmeval.metrics.scoring import Job, evaluate
from pytest_llmeval.runtime.context import current_deadline
from pytest_llmeval.runtime.deadlines import wait_for
from pytest_llmeval.runtime.threads import helpers

AT_ONCE = 64  # parts of one score, each of which takes a thread


def scores_of(parts: list[Job]) -> list[Score]:
    """Rule checks run in turn, under one time limit. Parts that may wait run at once."""
    if all(metric.only_computes() for metric, _ in parts):
        return limited(lambda: [evaluate(*part) for part in parts])
    scores: dict[int, Score] = {}
    waiting = iter(numbered := list(enumerate(parts)))

    def work() -> None:
        for number, part in waiting:
            scores[number] = evaluate(*part)

    try:
        for pending in [helpers.submit(work) for _ in parts[:AT_ONCE]]:
            wait_for(pending, current_deadline())
    finally:
        numbered.clear()  # after a timeout, no further part is begun
    return [scores[number] for number in range(len(parts))]


class _Composite(RuleCheck, frozen=True):
    def _parts(self) -> tuple[Metric, ...]:
        raise NotImplementedError

    def is_async(self) -> bool:
        return any(part.is_async() for part in self._parts())

    def only_computes(self) -> bool:
        return super().only_computes() and all(part.only_computes() for part in self._parts())


def _part(given: object) -> Metric:
    part = as_metric(given)
    if part.needs:
        raise ValueError(f"{part.name} is part of another metric. Move needs= to the outer one.")
    return part


def _on(part: object, sample: Sample) -> Sample:
    return msgspec.structs.replace(
        sample, output=part, fields=sample.fields | {"whole": sample.output}
    )


def _with_doubt(score: Score, parts: list[Score]) -> Score:
    """A part's doubtful verdict puts the whole in the review queue."""
    doubts = (p.details.get("review") for p in parts if p.value is not None and p.details)
    doubt = next(filter(None, doubts), None)
    return with_details(score, review=doubt) if doubt and score.value is not None else score


class _Wrapper(_Composite, frozen=True):
    """It is named after its field `metric`, as in not_contains.

    Each subclass declares the field, so as to place it among its positional arguments.
    """

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "metric", inner := _part(*self._parts()))
        name = self.name or f"{default_name(type(self))}_{inner.name}"
        msgspec.structs.force_setattr(self, "name", name)
        super().__post_init__()
        if not isinstance(self, Itemized):
            _refuse_threshold(self)

    def _parts(self) -> tuple[Metric, ...]:
        return (self.metric,)  # type: ignore[attr-defined]


def _on_part(metric: Metric, part: object, sample: Sample) -> Score:
    """`part` is a miss where the output has no such part."""
    if not isinstance(part, Score):
        return scores_of([(metric, _on(part, sample))])[0]
    if isinstance(metric, Label | Choice):  # a case with no answer still counts in its class
        empty = evaluate(metric, _on("", sample))
        return msgspec.structs.replace(empty, reason=part.reason) if empty.details else empty
    return part


def _refuse_threshold(outer: Metric) -> None:
    if outer.threshold != 0.5:
        raise ValueError(f"{outer.name} follows its inner metrics. Move threshold= to them.")


class Not(_Wrapper, frozen=True):
    """Passes where `metric` misses, with 1 minus its value. An error or a skip stays one.

    An empty output misses, so `Not(IsRefusal())` demands an answer. So does one that is not JSON,
    where `metric` looks into JSON.
    """

    metric: Metric

    def measure(self, sample: Sample) -> Score:
        (score,) = scores_of([(self.metric, sample)])
        if score.value is None:
            return score
        if empty := nothing_in(sample, of_whole=not isinstance(self.metric, IsRefusal)):
            return empty
        looks_inside = isinstance(self.metric, At | JsonPath | JsonSubset)
        if looks_inside and isinstance(broken := parsed(sample, fenced=True), Score):
            return broken
        passed = score.outcome == "pass"
        reason = f"{self.metric.name} {'passed' if passed else 'missed'}"
        reason += f": {score.reason}" if score.reason else ""
        opposite = Score(1 - score.value, "miss" if passed else "pass", reason, score.confidence)
        return _with_doubt(opposite, [score])


class At(_Wrapper, frozen=True):
    """Runs `metric` on the value at the JSONPath `path` of the output. With none there, it misses.

    The whole output is the field `whole`.
    """

    path: str
    metric: Metric

    def __post_init__(self) -> None:
        super().__post_init__()
        json_path(self.path)

    def measure(self, sample: Sample) -> Score:
        return _on_part(self.metric, at_path(self.path, sample), sample)


class Extract(_Wrapper, frozen=True):
    """Runs `metric` on the output's first Markdown code block, or on all of it if it has none.

    With `pattern`, it runs on the first match, or on its first group, and misses with no match.
    The whole output is the field `whole`.
    """

    metric: Metric
    pattern: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern is not None:
            given_pattern(self.pattern)

    def measure(self, sample: Sample) -> Score:
        return _on_part(self.metric, self._extracted(sample.text), sample)

    def _extracted(self, text: str) -> str | Score:
        if self.pattern is not None:
            if found := search(self.pattern, text):
                return found[min(found.re.groups, 1)] or ""
            return miss(f"nothing matches {self.pattern}")
        if not (opening := re.search(r"(?<!`)(`{3,}+)[^`\n]*+\n", text)):
            return text
        fence = re.compile(rf"(?m)(?<!`)`{{{len(opening[1])},}}+[ \t\r]*+$")
        closing = fence.search(text, opening.end())
        return text[opening.end() : closing.start()] if closing else miss("the block never ends")


class Each(Itemized, _Wrapper, frozen=True):
    """The share of the output's items that pass `metric`, which may be judged. All run at once.

    `items` is a JSONPath, or a function of the output. Without it, the items are those of a list,
    or the lines of a text. The metric sees the item as the output, and the whole output as the
    field `whole`. One item's error is the score's error, and an output with no items misses.
    """

    metric: Metric
    items: Picker = None

    def measure(self, sample: Sample) -> Score:
        if isinstance(items := self._items(sample), Score):
            return items
        scores = scores_of([(self.metric, _on(item, sample)) for item in items])
        return _with_doubt(self._share(zip(items, scores, strict=True)), scores)


class _Several(_Composite, frozen=True):
    metrics: tuple[Metric, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        msgspec.structs.force_setattr(self, "metrics", tuple(map(_part, listed(self.metrics))))
        if not self.metrics:
            raise ValueError(f"{type(self).__name__}() needs a list of at least one metric.")

    def _parts(self) -> tuple[Metric, ...]:
        return self.metrics

    def _combined(self, sample: Sample, value: Callable[[list[Score]], float]) -> Score:
        scores = scores_of([(metric, sample) for metric in self.metrics])
        rows = [
            {"metric": m.name, "outcome": s.outcome, "value": s.value, "reason": s.reason}
            for m, s in zip(self.metrics, scores, strict=True)
        ]

        def said(outcome: str) -> str:
            chosen = (row for row in rows if row["outcome"] == outcome)
            return "; ".join(f"{row['metric']}: {row['reason'] or outcome}" for row in chosen)

        if errors := said("error"):
            score = Score(None, "error", errors)
        elif all(score.outcome == "skip" for score in scores):
            score = Score(None, "skip", said("skip"))
        else:
            score = Score(float(value(scores)), reason=said("miss"))
        return _with_doubt(with_details(score, parts=rows), scores)


class _Logical(_Several, frozen=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_threshold(self)


class AllOf(_Logical, frozen=True):
    """Passes when every one of the list `metrics` passes. Those that skip are left out."""

    def measure(self, sample: Sample) -> Score:
        return self._combined(sample, lambda parts: all(p.outcome != "miss" for p in parts))


class AnyOf(_Logical, frozen=True):
    """Passes when at least one of the list `metrics` passes, and none gives an error."""

    def measure(self, sample: Sample) -> Score:
        return self._combined(sample, lambda parts: any(p.outcome == "pass" for p in parts))


class Weighted(_Several, frozen=True):
    """The mean value of the list `metrics`, by `weights` or equally. Skips are left out."""

    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and (
            len(self.weights) != len(self.metrics)
            or not all(0 < weight < math.inf for weight in self.weights)
        ):
            raise ValueError(f"weights= needs {len(self.metrics)} numbers over 0, one a metric.")

    def measure(self, sample: Sample) -> Score:
        return self._combined(sample, self._mean)

    def _mean(self, scores: list[Score]) -> float:
        pairs = zip(self.weights or [1.0] * len(scores), scores, strict=True)
        counted = [(weight, s.value) for weight, s in pairs if s.value is not None]
        # Rounded, so that 0.1 + 0.7 reaches a threshold of 0.8.
        return round(sum(w * v for w, v in counted) / sum(w for w, _ in counted), 12)

"""Metrics that are made of others. An error in a part is always the error of the whole."""

import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from pytest_llmeval.metrics.base import Metric, Sample, Score, as_metric, default_name
from pytest_llmeval.metrics.rules.common import compiled, listed, miss, search
from pytest_llmeval.metrics.rules.items import Itemized, Picker
from pytest_llmeval.metrics.rules.labels import Choice, Label
from pytest_llmeval.metrics.rules.values import at_path, json_path
from pytest_llmeval.metrics.scoring import evaluate

AT_ONCE = 64  # parts of one score; each plain function among them takes a thread


async def together(jobs: Iterable[tuple[Metric, Sample]]) -> list[Score]:
    import asyncio

    waiting = list(enumerate(jobs))[::-1]
    scores: dict[int, Score] = {}

    async def work() -> None:
        while waiting:
            index, job = waiting.pop()
            scores[index] = await evaluate(*job)
            if index % 256 == 255:  # rule checks never yield, and model calls share this loop
                await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in range(min(len(waiting), AT_ONCE))))
    return [scores[index] for index in range(len(scores))]


def _part(given: Any) -> Metric:
    part = as_metric(given)
    if part.needs:
        raise ValueError(f"{part.name} is part of another metric. Move needs= to the outer one.")
    return part


def _adopt(outer: Any) -> None:
    """Check the inner metric, and name the outer one after it, as in not_contains."""
    msgspec.structs.force_setattr(outer, "metric", inner := _part(outer.metric))
    name = outer.name or f"{default_name(type(outer))}_{inner.name}"
    msgspec.structs.force_setattr(outer, "name", name)


def _on(part: Any, sample: Sample) -> Sample:
    return msgspec.structs.replace(
        sample, output=part, fields=sample.fields | {"whole": sample.output}
    )


class _Wrapper(Metric, frozen=True):
    def __post_init__(self) -> None:
        _adopt(self)
        super().__post_init__()
        _refuse_threshold(self)


def _refuse_threshold(outer: Metric) -> None:
    if outer.threshold != 0.5:
        raise ValueError(f"{outer.name} follows its inner metrics. Move threshold= to them.")


class Not(_Wrapper, frozen=True):
    """Passes where `metric` misses, with 1 minus its value. An error or a skip stays one."""

    metric: Metric

    async def measure(self, sample: Sample) -> Score:
        score = await evaluate(self.metric, sample)
        if score.value is None:
            return score
        passed = score.outcome == "pass"
        reason = f"{self.metric.name} {'passed' if passed else 'missed'}"
        reason += f": {score.reason}" if score.reason else ""
        return Score(1 - score.value, "miss" if passed else "pass", reason, score.confidence)


class At(_Wrapper, frozen=True):
    """Runs `metric` on the value at the JSONPath `path` of the output. With none there, it misses.

    The whole output is the field `whole`.
    """

    path: str
    metric: Metric

    def __post_init__(self) -> None:
        super().__post_init__()
        json_path(self.path)

    async def measure(self, sample: Sample) -> Score:
        return await _on_part(self.metric, at_path(self.path, sample), sample)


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
            compiled(self.pattern)

    async def measure(self, sample: Sample) -> Score:
        text = sample.text
        part: str | Score = text
        if self.pattern is not None:
            found = search(self.pattern, text)
            part = miss(f"nothing matches {self.pattern}")
            part = (found[min(found.re.groups, 1)] or "") if found else part
        elif opening := re.search(r"(?<!`)(`{3,}+)[^`\n]*+\n", text):
            closing = re.compile(rf"(?m)(?<!`){opening[1]}`*+[ \t\r]*+$").search(
                text, opening.end()
            )
            part = (
                text[opening.end() : closing.start()] if closing else miss("the block never ends")
            )
        return await _on_part(self.metric, part, sample)


async def _on_part(metric: Metric, part: Any, sample: Sample) -> Score:
    if not isinstance(part, Score):
        return await evaluate(metric, _on(part, sample))
    if isinstance(metric, Label | Choice):  # a case with no answer still counts in its class
        empty = await evaluate(metric, _on("", sample))
        return msgspec.structs.replace(empty, reason=part.reason) if empty.details else empty
    return part


class Each(Itemized, frozen=True):
    """The share of the output's items that pass `metric`, which may be judged. All run at once.

    `items` is a JSONPath, or a function of the output. Without it, the items are those of a list,
    or the lines of a text. The metric sees the item as the output, and the whole output as the
    field `whole`. One item's error is the score's error, and an output with no items misses.
    """

    metric: Metric
    items: Picker = None

    def __post_init__(self) -> None:
        _adopt(self)
        super().__post_init__()

    async def measure(self, sample: Sample) -> Score:
        if isinstance(items := self._items(sample), Score):
            return items
        scores = await together((self.metric, _on(item, sample)) for item in items)
        return self._share(zip(items, scores, strict=True))


class _Several(Metric, frozen=True):
    metrics: tuple[Metric, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        msgspec.structs.force_setattr(self, "metrics", tuple(map(_part, listed(self.metrics))))
        if not self.metrics:
            raise ValueError(f"{type(self).__name__}() needs a list of at least one metric.")

    async def _combined(self, sample: Sample) -> Score:
        scores = await together((metric, sample) for metric in self.metrics)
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
            score = msgspec.structs.replace(self._verdict(scores), reason=said("miss"))
        return msgspec.structs.replace(score, details={"parts": rows})

    def _verdict(self, scores: list[Score]) -> Score:
        raise NotImplementedError


class _Logical(_Several, frozen=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        _refuse_threshold(self)


class AllOf(_Logical, frozen=True):
    """Passes when every one of the list `metrics` passes. Those that skip are left out."""

    async def measure(self, sample: Sample) -> Score:
        return await self._combined(sample)

    def _verdict(self, scores: list[Score]) -> Score:
        return Score(float(all(score.outcome != "miss" for score in scores)))


class AnyOf(_Logical, frozen=True):
    """Passes when at least one of the list `metrics` passes, and none gives an error."""

    async def measure(self, sample: Sample) -> Score:
        return await self._combined(sample)

    def _verdict(self, scores: list[Score]) -> Score:
        return Score(float(any(score.outcome == "pass" for score in scores)))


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

    async def measure(self, sample: Sample) -> Score:
        return await self._combined(sample)

    def _verdict(self, scores: list[Score]) -> Score:
        pairs = zip(self.weights or [1.0] * len(scores), scores, strict=True)
        counted = [(weight, s.value) for weight, s in pairs if s.value is not None]
        # Rounded, so that 0.1 + 0.7 reaches a threshold of 0.8.
        return Score(round(sum(w * v for w, v in counted) / sum(w for w, _ in counted), 12))

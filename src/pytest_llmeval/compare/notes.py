"""What makes the sides unlike, and what the comparison does about it."""

from collections.abc import Iterable, Iterator

import numpy as np

from pytest_llmeval.compare.scores import MetricScores, Scores, common_rows, paired_rows
from pytest_llmeval.compare.sides import Side
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.wording import count, label, some
from pytest_llmeval.summary.score_columns import ScoreColumns


def notes_on(sides: list[Side], metrics: list[MetricScores]) -> Iterator[str]:
    yield from _on_runs(sides)
    if lacking := [label(m.test, m.metric) for m in metrics if not all(m.sides)]:
        yield f"Not on every side, and so left out of the totals: {some(lacking)}."
    if apart := [label(m.test, m.metric) for m in metrics if all(m.sides) and not m.in_totals]:
        yield f"Left out of the totals, since no case has a score on every side: {some(apart)}."
    for scores in metrics:
        yield from (f"{label(scores.test, scores.metric)}: {note}" for note in _on_metric(scores))
    for test in dict.fromkeys(scores.test for scores in metrics):
        own = [scores for scores in metrics if scores.test == test]
        yield from (f"{short_name(test)}: {note}" for note in _on_test(sides, own))


def _on_runs(sides: list[Side]) -> Iterator[str]:
    if cut := [side.name for side in sides if not side.run.complete]:
        yield f"Incomplete, so that the figures cover only a part: {some(cut)}."
    old = [side.name for side in sides if any(t.ids and not t.used for t in side.tests.values())]
    if old and len({side.run.run for side in sides}) > 1:
        yield (
            f"Stored by llmeval 0.1.0, and so with the labels and prices of its day, and with the "
            f"usage of all its cases: {some(old)}."
        )
    stages = {t: None for s in sides if s.is_column for t, e in s.run.tests.items() if e.shared}
    if stages:
        yield f"Cost, tokens and latency leave out the stages: {some(map(short_name, stages))}."


def _on_metric(scores: MetricScores) -> Iterator[str]:
    first, *others = present = [own for own in scores.sides if own]
    for other in others:
        if not _scored_alike(first.columns, other.columns, scores.metric):
            yield f"{other.side.name} has another metric or judge."
    for own in present:
        if own.relabelled:
            yield (
                f"another side's labels also count for the same outputs in {own.side.name}, on "
                f"{_cases(own, own.relabelled)}."
            )
    shared = common_rows([own.columns for own in present])
    left_out = {
        own.columns.ids[row]
        for own, rows in zip(present, shared, strict=True)
        for row in np.flatnonzero(rows & own.has_score & ~own.counted)
    }
    if left_out:
        yield (
            "left out, since not every side has a score or a rating for them: "
            f"{count(len(left_out), 'case')} ({some(sorted(left_out))})."
        )


def _on_test(sides: list[Side], metrics: list[MetricScores]) -> Iterator[str]:
    test = metrics[0].test
    first, *others = [side for side in sides if test in side.tests]
    for other in others:
        was, now = first.tests[test], other.tests[test]
        if was.keys != now.keys and was.ids and now.ids:
            yield _other_cases(first.name, was, other.name, now)
    for n, side in enumerate(sides):
        present = [own for scores in metrics if (own := scores.sides[n])]
        for own in present[:1]:
            errors = np.flatnonzero(np.logical_or.reduce([each.errors for each in present]))
            for rows, what in ((own.columns.failed, "failed"), (errors, "met an error")):
                if len(rows):
                    cases = _cases(own, rows)
                    yield f"{side.name} {what}, which counts as the worst score, on {cases}."


def _other_cases(first: str, was: ScoreColumns, other: str, now: ScoreColumns) -> str:
    same, named = int(common_rows([was, now])[0].sum()), len(set(was.ids).intersection(now.ids))
    lost, added, edited = len(was.ids) - named, len(now.ids) - named, named - same
    differences = [
        (lost, f"{other} did not run {lost:,} of the cases of {first}"),
        (added, f"{first} did not run {added:,} of the cases of {other}"),
        (edited, f"{first} and {other} have different contents for {count(edited, 'case')}"),
    ]
    said = "; ".join(text for number, text in differences if number)
    return f"{said}. They are compared on the {count(same, 'case')} that they share."


def _cases(own: Scores, rows: Iterable[int]) -> str:
    ids = [own.columns.ids[row] for row in rows]
    return f"{count(len(ids), 'case')} ({some(ids)})"


def _scored_alike(one: ScoreColumns, other: ScoreColumns, metric: str) -> bool:
    if metric not in one.marks or metric not in other.marks:
        return True
    was, now = (
        np.frombuffer(columns.marks[metric], np.uint32)[rows]
        for columns, rows in zip((one, other), paired_rows(one, other), strict=True)
    )
    return not ((was != now) & (was > 0) & (now > 0)).any()  # 0 is a case with no score

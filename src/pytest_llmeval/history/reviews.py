"""What waits for a person's label in a stored run, and what the run holds of the labels given."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from pytest_llmeval.calibration.review import Item
from pytest_llmeval.history import schema
from pytest_llmeval.history.cases import Case, Filter, cases_at, list_cases
from pytest_llmeval.history.schema import reviews
from pytest_llmeval.history.store import History, NotFound, Run
from pytest_llmeval.runs.labels import Label, Labels, as_judged, can_label, find_label, function_of
from pytest_llmeval.runs.records import Result
from pytest_llmeval.summary.score_columns import number_for

_BATCH = 500  # values in one IN


@dataclass(frozen=True)
class Queue:
    total: int
    left: int
    number: int = 0  # of `item`, from 1. It stays the same as labels are given
    following: int | None = None  # the number of the next that has no label
    case: Case | None = None
    item: Item | None = None


def queue(
    history: History, run: Run, labels: Labels, sampled: bool, skip: int = 0, number: int = 0
) -> Queue:
    """The doubtful scores or the random sample.

    Its item is the one with this `number`, or else the next after `skip` unlabelled ones.
    """
    query = sa.select(reviews.c.position, reviews.c.trial, reviews.c.metric, reviews.c.label)
    query = query.where(reviews.c.run_id == run.id, reviews.c.sampled == sampled)
    with history.database.reading() as connection:
        rows = connection.execute(query.order_by(reviews.c.place)).all()
    if number > len(rows):
        raise NotFound(f"the queue has no item {number:,}: its length is {len(rows):,}.")
    # The hash finds the few that may have a label. Their results settle it.
    known = {number_for(*key[:3]) for key in labels}
    maybe = cases_at(history, run, (at for at, _, _, label in rows if label in known), False)
    left = [
        n
        for n, (at, trial, metric, label) in enumerate(rows, 1)
        if label not in known
        or not find_label(labels, item_of(maybe[at], trial, metric).result, metric)
    ]
    if not (number or left):
        return Queue(len(rows), 0)
    number = number or left[skip % len(left)]
    others = [n for n in left if n > number] or [n for n in left if n < number]
    at, trial, metric, _ = rows[number - 1]
    case = cases_at(history, run, [at], True)[at]
    item = item_of(case, trial, metric, sampled)
    return Queue(len(rows), len(left), number, next(iter(others), None), case, item)


def item_of(case: Case, trial: int, metric: str, sampled: bool = False) -> Item:
    for result in case.results:
        for score in map(as_judged, result.scores):
            if (result.trial, score.metric) == (trial, metric) and can_label(score):
                return Item(result, score, sampled)
    raise NotFound(f"trial {trial} of {case.row.case} has no score {metric[:100]!r} to label.")


def labelled_results(
    history: History, run: Run, labels: list[Label], metrics: Iterable[str]
) -> list[Result]:
    """The labelled cases, and one more for each of these metrics, which tells who judges it."""
    wanted, tallies = set(metrics), history.summary(run).tallies
    tests = {tally.test: function_of(tally.test) for tally in tallies}
    named = {(label.function, label.case) for label in labels}
    cases = [(test, case) for own, case in named for test in tests if own in ("", tests[test])]
    for tally in tallies:
        if tally.metric in wanted:
            rows = list_cases(history, run, Filter(metric=tally.metric, test=tally.test)).items
            cases += ((row.test, row.case) for row in rows[:1])
    keys, table = sorted({number_for(*case) for case in cases}), schema.cases
    query = sa.select(table.c.position).where(table.c.run_id == run.id)
    with history.database.reading() as connection:
        positions = [
            at
            for start in range(0, len(keys), _BATCH)
            for at in connection.scalars(query.where(table.c.key.in_(keys[start : start + _BATCH])))
        ]
    return [r for case in cases_at(history, run, positions, True).values() for r in case.results]

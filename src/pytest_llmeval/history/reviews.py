"""What waits for a person's label in a stored run."""

from dataclasses import dataclass

import sqlalchemy as sa

from pytest_llmeval.calibration.review import Item
from pytest_llmeval.history.cases import Case, cases_at
from pytest_llmeval.history.schema import reviews
from pytest_llmeval.history.store import History, NotFound, Run
from pytest_llmeval.runs.labels import Labels, as_judged, can_label, find_label
from pytest_llmeval.summary.score_columns import number_for


@dataclass(frozen=True)
class Queue:
    total: int
    left: int
    place: int  # of `item` among those left
    case: Case | None = None
    item: Item | None = None


def queue(history: History, run: Run, labels: Labels, sampled: bool, skip: int = 0) -> Queue:
    """The doubtful scores or the random sample, and its next item after `skip` unlabelled ones."""
    query = sa.select(reviews.c.position, reviews.c.trial, reviews.c.metric, reviews.c.label)
    query = query.where(reviews.c.run_id == run.id, reviews.c.sampled == sampled)
    with history.database.reading() as connection:
        rows = connection.execute(query.order_by(reviews.c.place)).all()
    # The number finds the few that may have a label. Their results settle it.
    known = {number_for(*key[:3]) for key in labels}
    maybe = cases_at(history, run, (at for at, _, _, label in rows if label in known), False)
    left = [
        (at, trial, metric)
        for at, trial, metric, label in rows
        if label not in known
        or not find_label(labels, item_of(maybe[at], trial, metric).result, metric)
    ]
    if not left:
        return Queue(len(rows), 0, 0)
    at, trial, metric = left[skip % len(left)]
    case = cases_at(history, run, [at], True)[at]
    return Queue(
        len(rows), len(left), skip % len(left), case, item_of(case, trial, metric, sampled)
    )


def item_of(case: Case, trial: int, metric: str, sampled: bool = False) -> Item:
    for result in case.results:
        for score in map(as_judged, result.scores):
            if (result.trial, score.metric) == (trial, metric) and can_label(score):
                return Item(result, score, sampled)
    raise NotFound(f"trial {trial} of {case.row.case} has no score {metric[:100]!r} to label.")

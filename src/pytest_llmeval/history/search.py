"""Questions across runs, about scores and about spans. The newest runs come first."""

from typing import TypeVar

import msgspec
import sqlalchemy as sa

from pytest_llmeval.config.policy import applies
from pytest_llmeval.history.cases import containing
from pytest_llmeval.history.database import storable
from pytest_llmeval.history.schema import NEWEST_FIRST, cases, headers, runs, scores, spans
from pytest_llmeval.history.store import PAGE, History, Page, Run
from pytest_llmeval.runs.search import check_outcome, meant_by


class Hit(msgspec.Struct):
    run: str
    created: str
    test: str
    case: str
    trial: int


class ScoreHit(Hit):
    metric: str | None  # null for a trial that did not end well
    outcome: str
    value: float | None
    reason: str


class SpanHit(Hit):
    span: int
    name: str
    kind: str
    seconds: float
    error: str | None


H = TypeVar("H", bound=Hit)


def find_scores(
    history: History,
    words: str = "",
    metric: str = "",
    outcome: str = "",
    run: Run | None = None,
    page: int = 1,
    size: int = PAGE,
) -> Page[ScoreHit]:
    """`words` must all be in the score's reasons. `metric` is a name, or `test::name`."""
    check_outcome(outcome)
    test, _, name = metric.rpartition("::")
    where = containing(scores.c.words, words)
    where += [scores.c.outcome.in_(meant_by(outcome))] * bool(outcome)
    where += [scores.c.metric != ""] if name == "*" else _equal(scores, metric=name)
    if test:
        tests = {storable(t) for t, m in metrics(history, None) if applies(metric, t, m)}
        same = cases.c.run_id == scores.c.run_id, cases.c.position == scores.c.position
        where.append(sa.exists().where(*same, cases.c.outline["test"].as_string().in_(tests)))
    found = _find(history, scores, ScoreHit, where, run, page, size)
    for hit in found.items:
        hit.metric = hit.metric or None
    return found


def metrics(history: History, most: int | None = PAGE) -> set[tuple[str, str]]:
    """The tests and metrics of the newest runs."""
    query = sa.select(headers.c.summary["tallies"]).join(runs).order_by(*NEWEST_FIRST).limit(most)
    with history.database.reading() as connection:
        found = connection.scalars(query.where(runs.c.project_id == history.project_id))
        return {(tally["test"], tally["metric"]) for tallies in found for tally in tallies}


def find_spans(
    history: History,
    name: str = "",
    slower: float = 0,
    failed: bool = False,
    run: Run | None = None,
    page: int = 1,
    size: int = PAGE,
) -> Page[SpanHit]:
    """The words of `name` must all be in the span's, in any case."""
    named = [spans.c.name.icontains(word, autoescape=True) for word in storable(name[:200]).split()]
    where = [spans.c.seconds > slower] * bool(slower) + [spans.c.error.is_not(None)] * failed
    return _find(history, spans, SpanHit, [*where, *named], run, page, size)


def _equal(table: sa.Table, **asked: str) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == storable(value[:200]) for name, value in asked.items() if value]


def _find(
    history: History,
    table: sa.Table,
    kind: type[H],
    where: list[sa.ColumnElement[bool]],
    run: Run | None,
    page: int,
    size: int,
) -> Page[H]:
    own = [table.c[name] for name in kind.__struct_fields__[4:]]
    query = sa.select(runs.c.run, runs.c.created, table.c.run_id, table.c.position, *own)
    query = query.join_from(runs, table).where(runs.c.project_id == history.project_id, *where)
    if run:
        query = query.where(runs.c.id == run.id)
    query = query.order_by(*NEWEST_FIRST, table.c.position, table.c.place)
    names = sa.select(cases.c.outline["test"].as_string(), cases.c.outline["case"].as_string())
    names = names.where(
        cases.c.run_id == sa.bindparam("id"), cases.c.position == sa.bindparam("at")
    )
    with history.database.reading() as connection:
        rows = connection.execute(query.limit(size + 1).offset((page - 1) * size)).all()
        hits = [
            kind(name, created, *connection.execute(names, {"id": id, "at": at}).one(), *rest)
            for name, created, id, at, *rest in rows[:size]
        ]
    return Page(hits, page, len(rows) > size)

"""A stored run's cases: lists of them, one with its evidence, and the whole report again."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from pytest_llmeval.errors import InputError
from pytest_llmeval.history import archive
from pytest_llmeval.history.database import Unavailable, storable
from pytest_llmeval.history.packing import unpack
from pytest_llmeval.history.schema import cases, evidence, headers, runs, tags
from pytest_llmeval.history.store import PAGE, History, NotFound, Run
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, upgraded
from pytest_llmeval.runs.search import check_outcome, words_in
from pytest_llmeval.summary.run import STATES, CaseRow, wanted_tags
from pytest_llmeval.summary.score_columns import number_for

MAX_SEARCH = 1000
_DAMAGED = (OSError, EOFError, ValueError, zlib.error)


@dataclass(frozen=True)
class Filter:
    outcome: str = ""
    metric: str = ""
    test: str = ""
    slice: str = ""
    q: str = ""


class CaseList(msgspec.Struct):
    items: list[CaseRow]
    page: int
    more: bool
    total: int
    counts: dict[str, int]  # what the total would be with each outcome, and with "all"


class Case(msgspec.Struct):
    row: CaseRow
    results: list[Result]
    position: int
    lost: str | None = None  # why its archived traces are not here


def containing(column: sa.ColumnElement[str], text: str) -> list[sa.ColumnElement[bool]]:
    """Conditions for each of the words to be in a case-folded column."""
    if len(text) > MAX_SEARCH:
        raise InputError(f"a search takes {MAX_SEARCH:,} characters at most. Use fewer words.")
    return [column.contains(word, autoescape=True) for word in words_in(storable(text))]


def list_cases(history: History, run: Run, asked: Filter, page: int = 1) -> CaseList:
    with history.database.reading() as connection:
        positions, counts = _matching(connection, run, asked)
        chosen = positions[(page - 1) * PAGE : page * PAGE].tolist()
        rows = _rows(connection, run, chosen)
    return CaseList(rows, page, len(positions) > page * PAGE, len(positions), counts)


def neighbours(
    history: History, run: Run, asked: Filter, position: int
) -> tuple[CaseRow | None, CaseRow | None]:
    """The cases before and after one, in the list that `asked` gives."""
    with history.database.reading() as connection:
        positions, _ = _matching(connection, run, asked)
        before, after = positions[positions < position][-1:], positions[positions > position][:1]
        found = [_rows(connection, run, side.tolist()) for side in (before, after)]
    return next(iter(found[0]), None), next(iter(found[1]), None)


def _rows(connection: sa.Connection, run: Run, positions: list[int]) -> list[CaseRow]:
    query = sa.select(cases.c.outline).where(
        cases.c.run_id == run.id, cases.c.position.in_(positions)
    )
    return [
        msgspec.convert(row, CaseRow)
        for row in connection.scalars(query.order_by(cases.c.position))
    ]


def _matching(
    connection: sa.Connection, run: Run, asked: Filter
) -> tuple[NDArray[np.intp], dict[str, int]]:
    check_outcome(asked.outcome, STATES)
    own = cases.c.run_id == run.id
    last = connection.scalar(sa.select(sa.func.max(cases.c.position)).where(own))
    pool = np.full(0 if last is None else last + 1, not asked.q.split())
    if words := containing(cases.c.words, asked.q):
        # One row of text is many times quicker to fetch than a row for each hit.
        hits = sa.func.aggregate_strings(sa.cast(cases.c.position, sa.Text), " ")
        pool[
            np.array((connection.scalar(sa.select(hits).where(own, *words)) or "").split(), int)
        ] = True
    wanted = {
        state: [
            number_for(tag) for tag in wanted_tags(state, asked.metric, asked.test, asked.slice)
        ]
        for state in ("", *STATES)
    }
    numbers = {number for listed in wanted.values() for number in listed}
    query = sa.select(tags.c.tag, tags.c.bits).where(
        tags.c.run_id == run.id, tags.c.tag.in_(numbers)
    )
    masks = {
        tag: np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8), bitorder="little")[
            : len(pool)
        ]
        for tag, bits in connection.execute(query)
    }

    def having(state: str) -> NDArray[np.bool_]:
        mask = pool
        for number in wanted[state]:
            mask = mask & masks.get(number, False)
        return mask

    counts = {state or "all": int(np.count_nonzero(having(state))) for state in ("", *STATES)}
    return np.flatnonzero(having(asked.outcome)), counts


def find_case(history: History, run: Run, test: str, case: str, traces: bool = True) -> Case | None:
    with history.database.reading() as connection:
        query = sa.select(cases.c.position).where(
            cases.c.key == number_for(test, case), cases.c.run_id == run.id
        )
        position = connection.scalar(query)
    return None if position is None else cases_at(history, run, [position], traces).get(position)


def get_case(history: History, run: Run, test: str, case: str) -> Case:
    if (found := find_case(history, run, test, case)) is None:
        raise NotFound(f"the run {run.run} has no case {case[:100]!r} in {test[:200]}.")
    return found


def cases_at(history: History, run: Run, positions: Iterable[int], traces: bool) -> dict[int, Case]:
    same = (cases.c.run_id == evidence.c.run_id) & (cases.c.position == evidence.c.position)
    query = sa.select(evidence, cases.c.outline, runs.c.archive).select_from(
        evidence.join(cases, same)
    )
    query = query.join(runs, runs.c.id == evidence.c.run_id).where(evidence.c.run_id == run.id)
    found, wanted = {}, sorted(set(positions))
    with history.database.reading() as connection:
        batches = (wanted[start : start + 500] for start in range(0, len(wanted), 500))
        rows = [
            row
            for some in batches
            for row in connection.execute(query.where(evidence.c.position.in_(some)))
        ]
    for row in rows:
        results, lost = unpack(row.results, row.traces if traces else None), None
        if traces and row.archive_end:
            try:
                data = archive.read(history.root, row.archive, row.archive_start, row.archive_end)
                results = _with_archived(row, data)
            except Unavailable as error:
                lost = str(error)
        outline = msgspec.convert(row.outline, CaseRow)
        found[row.position] = Case(outline, [result for _, result in results], row.position, lost)
    return found


def _with_archived(row: sa.Row[Any], traces: bytes) -> list[tuple[int, Result]]:
    try:
        if len(traces) < row.archive_end - row.archive_start:
            raise EOFError
        return unpack(row.results, traces)
    except _DAMAGED:
        raise Unavailable(f"the archive {row.archive} is damaged. Put back a copy of it.") from None


def whole_report(
    history: History, connection: sa.Connection, run_id: int, traces: bool = True
) -> Report:
    """Equal to the report that was imported, wherever its traces are now."""
    query = sa.select(headers.c.report, runs.c.archive).join(runs).where(runs.c.id == run_id)
    header, url = connection.execute(query).one()
    archived = archive.read(history.root, url) if url and traces else b""
    found = []
    rows = sa.select(evidence, runs.c.archive).join(runs).where(evidence.c.run_id == run_id)
    for row in connection.execute(rows):
        if traces and row.archive_end:
            found += _with_archived(row, archived[row.archive_start : row.archive_end])
        else:
            found += unpack(row.results, row.traces if traces else None)
    report = upgraded(msgspec.json.decode(zlib.decompress(header), type=Report))
    report.results = [result for _, result in sorted(found, key=lambda placed: placed[0])]
    return report


def load(history: History, run: Run, traces: bool = True) -> Report:
    with history.database.reading() as connection:
        return whole_report(history, connection, run.id, traces)

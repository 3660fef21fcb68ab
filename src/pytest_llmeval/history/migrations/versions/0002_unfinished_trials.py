"""Index the trials that did not end well, and summarise each run anew. Cases keep their places."""

import zlib
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from pytest_llmeval.history.database import storable_json
from pytest_llmeval.history.packing import baseline_marks, hit_columns, tag_rows, unpack
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, upgraded
from pytest_llmeval.runs.search import hits_in
from pytest_llmeval.summary.run import summarise

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    headers = "SELECT run_id, run, created, report FROM headers JOIN runs ON id = run_id"
    for id, run, created, header in _run(headers).all():
        report = upgraded(msgspec.json.decode(zlib.decompress(header), type=Report))
        report.run, report.created = run, created
        stored = _run("SELECT position, results FROM evidence WHERE run_id = :id", {"id": id})
        placed = [(at, result) for at, results in stored for _, result in unpack(results, None)]
        report.results = [result for _, result in placed]
        _index_unfinished(id, placed)
        _summarise(id, report, {(result.test, result.case): at for at, result in placed})
        _mark_baselines(id, report)


def _run(statement: str, *rows: dict[str, Any]) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(statement), rows or None)


def _insert(table: str, columns: str, rows: list[tuple[object, ...]]) -> None:
    names = columns.split()
    statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES (:{', :'.join(names)})"
    if rows:
        _run(statement, *(dict(zip(names, row, strict=True)) for row in rows))


def _index_unfinished(id: int, placed: list[tuple[int, Result]]) -> None:
    rows: list[tuple[object, ...]] = [
        # A negative place is free, and lists them before their case's scores.
        (id, at, result.trial - 1000, result.trial, *hit_columns(hit))
        for at, result in placed
        for hit in hits_in(result)
        if hit.metric is None
    ]
    _insert("scores", "run_id position place trial metric outcome value reason words", rows)


def _summarise(id: int, report: Report, positions: dict[tuple[str, str], int]) -> None:
    found = summarise(report)
    rows = {positions[row.test, row.case]: row for row in found.rows}
    totals = {"id": id, "quality": found.summary.totals.quality}
    _run("UPDATE runs SET quality = :quality WHERE id = :id", totals)
    summary = {"id": id, "summary": storable_json(found.summary)}
    _run("UPDATE headers SET summary = :summary WHERE run_id = :id", summary)
    if rows:
        outlines = ({"id": id, "at": at, "row": storable_json(row)} for at, row in rows.items())
        _run("UPDATE cases SET outline = :row WHERE run_id = :id AND position = :at", *outlines)
    _run("DELETE FROM tags WHERE run_id = :id", {"id": id})
    _insert("tags", "run_id tag bits", list(tag_rows(id, rows)))


def _mark_baselines(id: int, report: Report) -> None:
    marks = baseline_marks(report)
    sheets = "SELECT place, data FROM sheets WHERE run_id = :id AND baseline IS NOT NULL"
    for place, data in _run(sheets, {"id": id}).all():
        row = {"id": id, "place": place, "mark": marks.get(msgspec.msgpack.decode(data)["test"])}
        _run("UPDATE sheets SET baseline = :mark WHERE run_id = :id AND place = :place", row)

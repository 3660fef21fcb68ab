"""Index the trials that did not end well, and bring each run's summary into line with its gate."""

import zlib

import msgspec
import sqlalchemy as sa
from alembic import op

from pytest_llmeval.history.packing import hit_columns, unpack
from pytest_llmeval.history.schema import JSON
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.search import hits_in
from pytest_llmeval.summary.evals import whole_metrics
from pytest_llmeval.summary.score_columns import totals_of

revision = "0002"
down_revision = "0001"
_SCORES = "run_id", "position", "place", "trial", "metric", "outcome", "value", "reason", "words"
scores = sa.table("scores", *map(sa.column, _SCORES))
headers = sa.table("headers", sa.column("run_id"), sa.column("summary", JSON), sa.column("report"))


def upgrade() -> None:
    connection = op.get_bind()
    evidence = sa.text("SELECT position, results FROM evidence WHERE run_id = :id")
    for id in connection.scalars(sa.select(headers.c.run_id)).all():
        rows = [
            # A negative place is free, and lists them before their case's scores.
            (id, position, result.trial - 1000, result.trial, *hit_columns(hit))
            for position, results in connection.execute(evidence, {"id": id})
            for _, result in unpack(results, None)
            for hit in hits_in(result)
            if hit.metric is None
        ]
        if rows:
            connection.execute(scores.insert(), [dict(zip(_SCORES, r, strict=True)) for r in rows])
        own = headers.c.run_id == id
        _, summary, header = connection.execute(headers.select().where(own)).one()
        report = msgspec.json.decode(zlib.decompress(header), type=Report)
        summary["trials"] = report.trials
        if means := [c.now for c in whole_metrics(report.gate.comparisons).values()]:
            quality = summary["figures"]["quality"] = totals_of([], means).quality
            update = sa.text("UPDATE runs SET quality = :quality WHERE id = :id")
            connection.execute(update, {"quality": quality, "id": id})
        connection.execute(headers.update().where(own).values(summary=summary))

"""The tables. A change here needs a migration, and a new REVISION.

What must come back exactly is kept as compressed JSON, since jsonb reorders keys and refuses NUL.
The other columns are derived from it, for lists and queries.
"""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

REVISION = "0002"
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
metadata = sa.MetaData()

projects = sa.Table(
    "projects",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("project_id", sa.Integer, sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("created", sa.Text, nullable=False),  # ISO 8601 in UTC, which sorts as text
    sa.Column("digest", sa.Text, nullable=False),  # of the results, in any order
    sa.Column("results", sa.Integer, nullable=False),
    sa.Column("log_size", sa.BigInteger),  # of the local log, where the run had not finished
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("finished", sa.Boolean, nullable=False),
    sa.Column("whole", sa.Boolean, nullable=False),  # complete, and not partial
    sa.Column("wrote_baseline", sa.Boolean, nullable=False),
    sa.Column("commit", sa.Text),
    sa.Column("branch", sa.Text),
    sa.Column("cases", sa.Integer, nullable=False),
    sa.Column("broke", sa.Integer, nullable=False),
    sa.Column("fixed", sa.Integer, nullable=False),
    sa.Column("quality", sa.Double),
    sa.Column("cost", sa.Double),
    sa.Column("latency", sa.Double),
    sa.Column("archive", sa.Text),  # the file that its traces moved to
    sa.UniqueConstraint("project_id", "run"),
    sa.Index("runs_by_time", "project_id", "created", "run", unique=True),
    sqlite_autoincrement=True,
)

NEWEST_FIRST = (runs.c.created.desc(), runs.c.run.desc())

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("project_id", sa.Integer, sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("description", sa.Text, nullable=False),
    sa.Column("commit", sa.Text),
    sa.Column("protected", sa.Boolean, nullable=False),
)

# Keeps a local run that was deleted from being imported again.
deleted = sa.Table(
    "deleted",
    metadata,
    sa.Column("project_id", sa.Integer, sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("run", sa.Text, primary_key=True),
)


def _part(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    run = sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True)
    return sa.Table(name, metadata, run, *columns)


def _key(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, primary_key=True)


headers = _part(
    "headers",
    sa.Column("summary", JSON, nullable=False),
    sa.Column("report", sa.LargeBinary, nullable=False),  # without its results
)

# Each test's ScoreColumns.
sheets = _part(
    "sheets",
    _key("place"),
    sa.Column("baseline", sa.Text, index=True),  # the mark of the baseline that it would make
    sa.Column("model", sa.Text),  # or its variant, or both
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# A bit for each case of the run, set where the case has the tag. Filters intersect these.
tags = _part(
    "tags",
    sa.Column("tag", sa.BigInteger, primary_key=True),
    sa.Column("bits", sa.LargeBinary, nullable=False),
)

# A case's `position` is its place in the run's list, which has the worst first.
cases = _part(
    "cases",
    _key("position"),
    sa.Column("key", sa.BigInteger, nullable=False),  # the same in every run
    sa.Column("outline", JSON, nullable=False),
    sa.Column("words", sa.Text, nullable=False),  # case-folded, for search
    sa.Index("cases_by_key", "key", "run_id"),
)

evidence = _part(
    "evidence",
    _key("position"),
    sa.Column("results", sa.LargeBinary, nullable=False),  # without their traces
    sa.Column("traces", sa.LargeBinary),  # null where there are none, or they are archived
    sa.Column("archive_start", sa.BigInteger),
    sa.Column("archive_end", sa.BigInteger),
)

# What a search can find. A row with an empty metric is a trial that did not end well.
scores = _part(
    "scores",
    _key("position"),
    _key("place"),
    sa.Column("trial", sa.Integer, nullable=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("value", sa.Double),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("words", sa.Text, nullable=False),
    sa.Index("scores_by_metric", "run_id", "metric", "outcome", "position", "place"),
)

spans = _part(
    "spans",
    _key("position"),
    _key("place"),
    sa.Column("trial", sa.Integer, nullable=False),
    sa.Column("span", sa.Integer, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("error", sa.Text),
    sa.Index("spans_by_name", "run_id", "name", "seconds"),
)

reviews = _part(
    "reviews",
    sa.Column("sampled", sa.Boolean, primary_key=True),
    _key("place"),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("trial", sa.Integer, nullable=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("label", sa.BigInteger, nullable=False),  # the key that its label would have
)

PARTS = (headers, sheets, tags, cases, evidence, scores, spans, reviews)

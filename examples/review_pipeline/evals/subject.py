"""What the evals look at: their cases, and the pipeline's database.

REVIEWS names a CSV of your own, and VERSION a folder of prompts. With DATABASE, the evals read
that file, which may be a frozen copy or one that the pipeline is still writing, and run nothing.
"""

import os
import tempfile
from pathlib import Path

import pytest
from pipeline.agents import Pipeline
from pipeline.reviews import BadReviews, read_reviews
from pipeline.schemas import parsed

from pytest_llmeval import Query, Score, metric, per_trial

VERSION = os.environ.get("VERSION", "v1")
try:
    REVIEWS = read_reviews(
        Path(os.environ.get("REVIEWS", Path(__file__).parents[1] / "reviews.csv"))
    )
except BadReviews as error:
    pytest.fail(str(error), pytrace=False)

NAMES = sorted({app for app, _ in REVIEWS})
MONTHS = [
    {"id": f"{app} {month}", "input": reviews, "stage": "monthly", "app": app, "month": month}
    for (app, month), reviews in REVIEWS.items()
]
APPS = [{"id": app, "input": app, "stage": "app", "app": app} for app in NAMES]
MARKET = [{"id": "market", "input": NAMES, "stage": "market"}]


@per_trial(group="4 System")
def pipeline() -> list[dict]:
    """4.1 tokens, 4.2 cost, 4.3 latency, 4.4 retries"""
    with tempfile.TemporaryDirectory() as scratch:
        database = Path(os.environ.get("DATABASE", Path(scratch, "pipeline.db")))
        if "DATABASE" not in os.environ:
            Pipeline(database, VERSION).run(REVIEWS)
        rows = Query(database, "SELECT * FROM replies ORDER BY app, month, batch").rows(Path())
        return [
            row | {"document": parsed(row["stage"], row["reply"])}
            for row in rows
            if row["version"] == VERSION
        ]


def replies(stage: str, app: str = "", month: str = "") -> list[dict]:
    """A stage's rows, for one app or month or for all."""
    rows = (row for row in pipeline() if row["stage"] == stage)
    return [row for row in rows if app in ("", row["app"]) and month in ("", row["month"])]


def themes(stage: str, app: str, month: str = "") -> list[dict]:
    documents = (row["document"] for row in replies(stage, app, month))
    return [theme for document in documents if document for theme in document["themes"]]


def document(case) -> dict:
    """What the pipeline wrote for a case. It is empty where that is broken or not there yet."""
    if case["stage"] == "monthly":
        return {"themes": themes("monthly", case["app"], case["month"])}
    return next((row["document"] or {} for row in replies(case["stage"], case.get("app", ""))), {})


@metric
def schema(sample):
    """The case's own document, and every one that it was made from, fits its schema."""
    stages, place = ["monthly", "app", "market"], (sample.get("app", ""), sample.get("month", ""))
    for stage in stages[: stages.index(sample.stage) + 1]:
        if not (rows := replies(stage, *place)) or not all(row["document"] for row in rows):
            return Score(0, reason=f"the {stage} agent's reply is missing or breaks its schema")
    return True

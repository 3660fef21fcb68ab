"""The templates' environment. Everything is escaped, and no template turns that off."""

import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2

from pytest_llmeval.config.policy import MACRO_F1
from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.runs import wording
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.summary.evals import standing_of
from pytest_llmeval.views import diagnosis, review, verdict_rows
from pytest_llmeval.views.values import as_json

STATIC = Path(__file__).with_name("static")
MAX_TEXT = 100_000  # characters of one value that a page shows
STATE_NAMES = {
    "broke": "Broke",
    "error": "Error",
    "miss": "Missed",
    "fixed": "Fixed",
    "pass": "Passed",
    "skip": "Skipped",
    "stage": "Stages",
}


def pretty(value: object) -> str:
    """Text as it is, and anything else as indented JSON."""
    text = value if isinstance(value, str) else as_json(value)
    if len(text) > MAX_TEXT:
        return f"{text[:MAX_TEXT]}\n… and {len(text) - MAX_TEXT:,} more characters"
    return text


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.2f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def moment(created: str) -> str:
    """In UTC. The page's script puts it in the reader's time zone."""
    try:
        return datetime.fromisoformat(created).astimezone(UTC).strftime("%d %b %Y, %H:%M UTC")
    except (ValueError, OverflowError):
        return created


def short_run(text: str) -> str:
    """With each run's id cut to its end, which is how the pages name a run."""
    return re.sub(r"(?<![\w/.-])\d{8}-\d{6}-(\w{8})(?![\w/-]|\.\w)", r"\1", text)


@cache
def environment() -> jinja2.Environment:
    env = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    env.filters |= {
        "percent": lambda share: "–" if share is None else wording.percent(share),
        "whole": lambda share: "–" if share is None else wording.percent(share).replace(".0%", "%"),
        "signed": lambda change: verdict_rows.signed(change).replace("-", "−"),
        "interval": lambda bounds: verdict_rows.interval(bounds).replace("-", "−"),
        "rise": lambda now, before: verdict_rows.rise(now, before).replace("-", "−"),
        "amount": lambda value, name: (
            duration(value) if name.startswith("latency") else wording.amount(name, value)
        ),
        "number": "{:,}".format,
        "count": wording.count,
        "code_spans": lambda text: re.split(r"`([^`\n]+)`", text),
        "scored_as": lambda metric: metric.removesuffix(MACRO_F1),
        "short_name": short_name,
        "short_run": short_run,
        "duration": duration,
        "moment": moment,
        "pretty": pretty,
        "text": as_text,
        "excerpt": excerpt,
        "answer_of": answer_of,
        "rating": review.rating_text,
    }
    env.globals |= {
        "HEADLINES": verdict_rows.HEADLINES,
        "STATES": STATE_NAMES,
        "USAGE": verdict_rows.USAGE,
        "diagnosis_sections": diagnosis.sections,
        "limit_name": wording.limit_name,
        "standing_of": standing_of,
        "spending": verdict_rows.spending,
        "answers": review.answers,
        "direction": review.direction,
        "rating_of": review.rating_of,
        "verdict_of": review.verdict_of,
    }
    return env

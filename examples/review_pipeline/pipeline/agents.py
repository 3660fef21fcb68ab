"""The three agents. Each writes its replies to the database as they come."""

import os
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from openai import OpenAI

from pipeline.reviews import Reviews
from pipeline.schemas import SCHEMAS, parsed
from pytest_llmeval import traceable

PROMPTS = Path(__file__).parents[1] / "prompts"
MODEL = os.environ.get("PIPELINE_MODEL", "smollm2-360m")
BATCH = 40  # reviews in one request
MOST_THEMES = 30  # of an app's monthly ones that its agent reads, largest first
TABLE = """CREATE TABLE IF NOT EXISTS replies (
    version, stage, app, month, batch, reply, PRIMARY KEY (version, stage, app, month, batch))"""


class Pipeline:
    def __init__(self, database: Path, version: str) -> None:
        self.database, self.version, self.client = database, version, OpenAI()

    def run(self, reviews: Reviews) -> dict | None:
        self._write("PRAGMA journal_mode = WAL")  # so that evals can read while it writes
        self._write(TABLE)
        self._write("DELETE FROM replies WHERE version = ?", self.version)
        months = self.monthly(reviews)
        return self.market(self.apps(months), months)

    @traceable
    def monthly(self, reviews: Reviews) -> dict[tuple[str, str], list[dict]]:
        def themes(place: tuple[str, str]) -> list[dict]:
            lines = [f"({review['rating']} stars) {review['text']}" for review in reviews[place]]
            starts = range(0, len(lines), BATCH)
            found = (self._ask("monthly", lines[n : n + BATCH], *place, n // BATCH) for n in starts)
            return [theme for document in found if document for theme in document["themes"]]

        with ThreadPoolExecutor(4) as pool:
            return dict(zip(reviews, pool.map(themes, reviews), strict=True))

    @traceable
    def apps(self, months: dict[tuple[str, str], list[dict]]) -> dict[str, dict | None]:
        def report(app: str) -> dict | None:
            themes = [(m, t) for (a, m), found in months.items() if a == app for t in found]
            largest = sorted(themes, key=lambda pair: -pair[1]["count"])[:MOST_THEMES]
            lines = [f'{month}: {_brief(t)}, "{t["excerpts"][0]}"' for month, t in largest]
            return self._ask("app", lines, app)

        names = list(dict.fromkeys(app for app, _ in months))
        with ThreadPoolExecutor(4) as pool:
            return dict(zip(names, pool.map(report, names), strict=True))

    @traceable
    def market(self, apps: dict[str, dict | None], months: dict) -> dict | None:
        lines = []
        for app, report in apps.items():
            shares = (f"{m} {positive_share(t):.0%}" for (a, m), t in months.items() if a == app)
            lines.append(f"{app}. Positive mentions: {', '.join(shares)}.")
            lines += (f"- {_brief(theme)}" for theme in (report["themes"] if report else ()))
        return self._ask("market", lines)

    def _ask(self, stage: str, lines: list[str], app="", month="", batch=0) -> dict | None:
        form = {"name": stage, "strict": True, "schema": SCHEMAS[stage]}
        prompt = (PROMPTS / self.version / f"{stage}.md").read_text(encoding="utf-8")
        response = self.client.chat.completions.create(
            model=MODEL,
            temperature=0,
            max_tokens=900,
            response_format={"type": "json_schema", "json_schema": form},
            messages=[
                {"role": "system", "content": prompt},
                {"role": "user", "content": "\n".join(lines)},
            ],
        )
        row = self.version, stage, app, month, batch, response.choices[0].message.content or ""
        self._write("INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?)", *row)
        return parsed(stage, row[-1])

    def _write(self, statement: str, *values: object) -> None:
        with closing(sqlite3.connect(self.database, timeout=60)) as connection, connection:
            connection.execute(statement, values)


def positive_share(themes: list[dict]) -> float:
    mentions: Counter[str] = Counter()
    for theme in themes:
        mentions[theme["sentiment"]] += theme["count"]
    return mentions["positive"] / max(mentions.total(), 1)


def _brief(theme: dict) -> str:
    return f"{theme['name']} ({theme['sentiment']}, count {theme['count']})"

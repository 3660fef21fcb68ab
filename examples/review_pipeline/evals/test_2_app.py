from collections import Counter

import pytest
from subject import APPS, document, schema, themes

from pytest_llmeval import Counts, Covers, Logic, NoDuplicates, QuotesInSource, Ranked, Rubric

pytestmark = pytest.mark.llmeval(APPS, group="2 App", needs=schema)


def monthly_counts(app):
    counts = Counter()
    for theme in themes("monthly", app):
        counts[theme["name"]] += theme["count"]
    return counts


def test_distinct(case, score):
    """2.1 No theme appears twice."""
    score(document(case), NoDuplicates("themes[*].name", name="distinct"))


def test_sums(case, score):
    """2.2 Counts add up from the months."""
    merged, monthly = themes("app", case["app"]), monthly_counts(case["app"])
    score(
        {theme["name"]: theme["count"] for theme in merged},
        Counts(name="sums"),
        expected=lambda: {t["name"]: sum(monthly[n] for n in set(t["merges"])) for t in merged},
    )


def test_ranking(case, score):
    """2.3 The ranking follows the counts."""
    score(document(case), Ranked("count", "themes", name="ranking"))


def test_actionable(case, score):
    """2.4 The summary is actionable."""
    rubric = Rubric("It names a feature, and says what the team should do.", name="actionable")
    score(document(case).get("summary"), rubric)


def test_coverage(case, score):
    """2.5 The three largest themes are covered."""
    score(
        document(case),
        Covers(items="themes[*].merges[*]", name="coverage"),
        expected=lambda: [name for name, _ in monthly_counts(case["app"]).most_common(3)],
    )


def test_traced(case, score):
    """2.6 Every excerpt traces to layer 1."""
    excerpts = [text for theme in themes("monthly", case["app"]) for text in theme["excerpts"]]
    score(
        document(case),
        QuotesInSource(items="themes[*].excerpts[*]", name="traced"),
        context=excerpts,
    )


def test_consistent(case, score):
    """2.7 The report does not contradict itself."""
    lines = [f"Users are {t['sentiment']} about {t['name']}." for t in themes("app", case["app"])]
    score(" ".join([*lines, document(case).get("summary", "")]), Logic(name="consistent"))

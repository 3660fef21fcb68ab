import re
from statistics import mean

import pytest
from pipeline.schemas import SCHEMAS
from subject import APPS, MARKET, MONTHS, document, replies, schema

from pytest_llmeval import Each, JsonSchema, Rubric, Score

pytestmark = pytest.mark.llmeval(MONTHS, group="1 Monthly", needs=schema)
VAGUE = re.compile(
    r"\b(a|the|and|of|apps?|good|bad|great|nice|best|love|users?|experience|general|overall"
    r"|feedback|reviews?|issues?|problems?|positive|negative|mixed|themes?)\b"
)


@pytest.mark.llmeval(MONTHS + APPS + MARKET, needs=())
def test_schema(case, score):
    """1.1 Every reply fits its schema."""
    rows = replies(case["stage"], case.get("app", ""), case.get("month", ""))
    score([row["reply"] for row in rows], Each(JsonSchema(SCHEMAS[case["stage"]]), name="schema"))


def test_specific(case, score):
    """1.2 Themes are specific."""

    def specific(theme):
        words = re.findall(r"\w+", theme.text.lower())
        vague = len(words) < 2 or all(map(VAGUE.fullmatch, words))
        return Score(0, reason="names no feature") if vague else True

    score(document(case), Each(specific, "themes[*].name", name="specific"))


def test_relevant(case, score):
    """1.3 Excerpts bear on their theme."""
    pairs = [
        {"theme": theme["name"], "excerpt": excerpt}
        for theme in document(case)["themes"]
        for excerpt in theme["excerpts"]
    ]
    score(pairs, Each(Rubric("The excerpt is about the theme."), name="relevant"), input=None)


def quoted(theme, reviews):
    """The reviews that a theme's excerpts come from."""
    excerpts = [excerpt.lower().strip(" .") for excerpt in theme["excerpts"]]
    return [r for r in reviews if any(text and text in r["text"].lower() for text in excerpts)]


def test_sentiment(case, score):
    """1.4 Sentiment agrees with the reviews' stars."""

    def sentiment(theme):
        if not (stars := [review["rating"] for review in quoted(theme.output, theme.input)]):
            return Score(0, reason="quotes no review")
        mixed = min(stars) < 3 < max(stars) or mean(stars) == 3
        right = "mixed" if mixed else "positive" if mean(stars) > 3 else "negative"
        return Score(theme.output["sentiment"] == right, reason=f"its stars are {stars}")

    score(document(case), Each(sentiment, "themes", name="sentiment"))


def test_counts(case, score):
    """1.5 Counts are plausible against the reviews."""

    def plausible(theme):
        least, most = (
            max(len({r["text"] for r in quoted(theme.output, theme.input)}), 1),
            len(theme.input),
        )
        least = min(least, len(theme.output["excerpts"]))
        return Score(least <= theme.output["count"] <= most, reason=f"must be {least} to {most}")

    score(document(case), Each(plausible, "themes", name="plausible"))

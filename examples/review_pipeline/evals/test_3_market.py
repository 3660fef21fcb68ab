import pytest
from pipeline.agents import positive_share
from subject import MARKET, REVIEWS, document, schema, themes

from pytest_llmeval import Covers, Each, Rubric, Score

pytestmark = pytest.mark.llmeval(MARKET, group="3 Cross-app", needs=schema)


def test_trends(case, score):
    """3.1 Trends are computed rightly."""

    def trend(entry):
        name = entry.output["app"]
        shares = [
            positive_share(themes("monthly", *place)) for place in REVIEWS if place[0] == name
        ]
        if not shares:
            return Score(0, reason="there is no such app")
        change = round(shares[-1] - shares[0], 6)
        right = "rising" if change > 0.1 else "falling" if change < -0.1 else "flat"
        return Score(entry.output["trend"] == right, reason=f"it is {right}, by {change:+.0%}")

    score(document(case), Each(trend, "apps", name="trends"))


def test_complete(case, score):
    """3.2 Every app has its sentiment."""
    score(document(case), Covers(case.input, items="apps[*].app", name="complete"))


def test_backed(case, score):
    """3.3 Differentiators are backed by layer 2."""

    def backed(claim):
        names = [theme["name"].lower() for theme in themes("app", claim.output["app"] or "?")]
        return Score(claim.output["theme"].lower() in names, reason=f"its themes are {names}")

    score(document(case), Each(backed, "differentiators", name="backed"))


def test_depth(case, score):
    """3.4 The summary has depth."""
    rubric = Rubric("It compares at least two of the apps and says why one leads.", name="depth")
    score(document(case).get("summary"), rubric)

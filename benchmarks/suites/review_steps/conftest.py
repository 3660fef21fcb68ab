"""For a copy of the review pipeline, which has no retriever or tool of its own.

This makes its choice of reviews the one, and its arithmetic the other. PLANT names a fault.
"""

import os

from pipeline import agents

from pytest_llmeval import traceable

PLANT = os.environ.get("PLANT")
monthly, market, share = agents.Pipeline.monthly, agents.Pipeline.market, agents.positive_share


@traceable(kind="retrieval")
def choose(reviews: dict) -> list[dict]:
    """The worse one finds two reviews of another app for each month, in place of its own."""
    strays = [{"rating": 5, "text": "Great maps."}, {"rating": 1, "text": "The camera is blurry."}]
    return [
        review | {"place": place}
        for place, found in reviews.items()
        for review in (strays + found[2:] if PLANT == "retriever" else found)
    ]


def monthly_of_chosen(self: agents.Pipeline, reviews: dict) -> dict:
    chosen = choose(reviews)
    return monthly(self, {place: [r for r in chosen if r["place"] == place] for place in reviews})


def market_with_tool(self: agents.Pipeline, *given: dict) -> dict | None:
    tool = traceable(kind="tool")(share)
    agents.positive_share = (lambda themes: 0.5) if PLANT == "tool" else tool
    try:
        return market(self, *given)
    finally:
        agents.positive_share = share


agents.Pipeline.monthly, agents.Pipeline.market = monthly_of_chosen, market_with_tool

"""A shop's support inbox: route each ticket to a team, and pick out its order number."""

import json
import os

import pytest

from pytest_llmeval import At, IsJson, Label, Score, metric

PROMPT = os.environ.get("PROMPT", "triage")  # triage_short is the worse one
team = At("team", Label(["billing", "bug", "shipping", "account"]), name="team", needs="is_json")


@metric(needs="is_json")
def order(sample):
    found = json.loads(sample.output).get("order")
    return found == sample["order"] or Score(0, reason=f"expected {sample['order']}, got {found}")


@pytest.mark.llmeval("tickets")
def test_triage(case, llm, score):
    score(llm.prompt(PROMPT, ticket=case.input), IsJson(), team, order)

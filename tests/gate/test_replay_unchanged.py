"""Recorded requests are served, and the others are sent."""

import itertools
import shutil

import pytest
from support.endpoint import last_message
from support.project import numbered

TWO_STAGES = """
first = llm.chat(case.input)
second = llm.chat(os.environ.get("PROMPT", "") + "|" + first)
score(second.split("|")[int(os.environ.get("PART", 1))], Equals())
"""
UNCHANGED = "--llmeval-replay-unchanged"


@pytest.fixture
def recorded(project, endpoint):
    """A noisy application, of which the main branch has a baseline and recordings."""
    turns = itertools.count()
    endpoint.app = lambda request: "|?" if next(turns) % 7 == 0 else last_message(request)
    project.policy("concurrency: 1")
    project.dataset(numbered(8))
    project.eval_of(TWO_STAGES)
    project.update("--llmeval-record")
    project.commit("change")
    endpoint.app = last_message
    endpoint.requests.clear()
    return project


def test_no_changed_request_means_no_call_and_no_noise(recorded, endpoint):
    recorded.pytest(UNCHANGED, "--llmeval-base=main").exits(0, "8 cases made no new request")
    assert not endpoint.requests
    assert recorded.trials() == 1
    recorded.llmeval("gate", "--base", "main").exits(0)


def test_broken_parsing_is_blocked_without_a_call(recorded, endpoint):
    recorded.pytest(UNCHANGED, "--llmeval-base=main", PART=0).exits(1, "fell")
    assert not endpoint.requests


def test_a_changed_last_stage_calls_nothing_upstream(recorded, endpoint):
    recorded.pytest(UNCHANGED, PROMPT="new").exits(0)
    assert len(endpoint.requests) >= 8
    assert all(last_message(request).startswith("new|") for request in endpoint.requests)


def test_a_branch_cannot_supply_the_recordings_that_it_is_judged_by(recorded, endpoint):
    shutil.rmtree(recorded.root / "recordings")
    recorded.pytest("--llmeval-record", PROMPT="new").exits(0)
    recorded.commit()
    endpoint.app = lambda request: "|wrong"
    recorded.pytest(UNCHANGED, PROMPT="new").exits(0)
    recorded.pytest(UNCHANGED, "--llmeval-base=main", PROMPT="new").exits(1, "fell")

"""Copies of one draw must not read as an application without noise."""

import itertools

import numpy as np
import pytest
from support.project import numbered
from support.runs import TEST, reference_of, report_of

from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.records import Usage

MEMOISED = """
@__import__("functools").cache
def answer(question): return LLM().chat(question)

@pytest.fixture
def reply(case): return answer(case.input)
"""
IN_A_SESSION_FIXTURE = """
@pytest.fixture(scope="session")
def answers(): return {f"q{n}": LLM().chat(f"q{n}") for n in range(3)}

@pytest.fixture
def reply(case, answers): return answers[case.input]
"""


@pytest.mark.parametrize(
    ("application", "policy"),
    [
        *itertools.product([MEMOISED, IN_A_SESSION_FIXTURE], ["", "concurrency: 2"]),
        (IN_A_SESSION_FIXTURE, "isolation: thread"),
    ],
)
def test_each_trial_draws_anew(project, endpoint, application, policy):
    draws = itertools.count()
    endpoint.app = lambda request: str(next(draws))
    project.policy(policy)
    project.dataset(numbered(3))
    project.eval_of("score(reply, Matches('.'))", "case, score, reply", before=application)
    project.pytest("--llmeval-trials=3").exits(0)
    assert len({result["output"] for result in project.report()["results"]}) == 9


def test_forked_workers_share_no_random_state(project):
    project.dataset(numbered(1))
    body = "score([random.random(), numpy.random.random()], lambda sample: True)"
    project.eval_of(body, before="import random, numpy.random")
    project.pytest("--llmeval-trials=3").exits(0)
    assert len({n for result in project.report()["results"] for n in result["output"]}) == 6


CACHED = MEMOISED.partition("@pytest.fixture")[0]
HANDED_ON = {
    "case": MEMOISED,
    "fixture": CACHED + IN_A_SESSION_FIXTURE.replace("LLM().chat", "answer").replace("(3)", "(10)"),
    "stage": CACHED
    + "@per_trial\ndef stage(q): return answer(q)\n@pytest.fixture\ndef reply(case): return stage(case.input)",
}


@pytest.mark.parametrize("through", HANDED_ON)
def test_a_draw_that_is_still_shared_is_no_evidence(project, endpoint, through):
    project.policy("isolation: thread")
    project.dataset(numbered(10))
    project.eval_of("score(reply, Equals())", "case, score, reply", before=HANDED_ON[through])
    project.update().says("test_it: 40 later trials called no model where the first did")
    right = endpoint.app
    endpoint.app = lambda request: "no" if right(request) == "q1" else right(request)
    project.pytest().exits(0, "could be chance")
    endpoint.app = lambda request: "no"
    project.pytest().exits(1, "fell 100 points")


def memoised(draws, trials):
    report = report_of({"m": np.repeat(draws[:, None], trials, axis=1)})
    for result in report.results:
        result.usage = None if result.trial else Usage(calls=1)
    return report


@pytest.mark.parametrize("cases", [10, 40])
def test_an_unchanged_memoising_application_is_rarely_blocked(cases):
    rng, blocked = np.random.default_rng(0), 0
    for _ in range(300):
        old, new = rng.random((2, cases)) < 0.8
        before = memoised(old, 5)
        baseline = build_baseline(TEST, before.tests[TEST], by_test_and_case(before)[TEST])
        wanted = {TEST: 1}
        while wanted:
            verdict = decide(memoised(new, wanted[TEST]), reference_of(baseline), running=True)
            wanted = verdict.wanted
        blocked += verdict.verdict == "blocked"
    assert blocked <= 3

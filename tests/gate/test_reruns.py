"""What a verdict costs: which cases and metrics run again, and what those trials may prove."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import verdict
from support.project import numbered
from support.runs import TEST, baseline_of, gated, reference_of

from pytest_llmeval.gate.follow_up import chance
from pytest_llmeval.views.terminal import verdict_lines

FLAKY = [[int(trial != n % 5) for trial in range(5)] for n in range(4)]
# Case c9 misses in its first MISSES trials.
TWO_METRICS = """
missed = case.id == "c9" and case.trial < int(os.environ.get("MISSES", 0))
flaky = case.id == "c0" and case.trial == 4
reply = llm.chat(case.input)
score(reply, metric(lambda sample: not (missed or flaky), name="right"), Rubric("Polite?"))
"""


def trials_of(report):
    cases = [result.case for result in report.results]
    return {case: cases.count(case) for case in cases if cases.count(case) > 1}


def after(before, now, **gate):
    return gated(reference_of(baseline_of({"right": before}), **gate), {"right": now})


def test_only_the_case_that_fell_runs_again_and_its_trials_leave_the_mean_alone():
    before = FLAKY + [[1] * 5] * 16
    now = [[1] * 5] * 19 + [[0, 1, 1, 1, 1]]
    now[0] = [0, 1, 1, 1, 1]
    report = after(before, now)
    assert report.gate.verdict == "pass"
    assert set(trials_of(report)) <= {"c0", "c19"} and trials_of(report)["c19"] == 2
    [made] = report.gate.comparisons
    assert (made.now, made.trials) == (0.9, 1)
    assert any("of 20 cases had to run again" in note for note in report.gate.notes)


def test_a_case_that_stays_broken_is_proved_with_more_trials_than_the_policy_has():
    before = FLAKY + [[1] * 5] * 6
    report = after(before, [[1] * 30] * 9 + [[0] * 30])
    assert report.gate.verdict == "blocked"
    assert "1 of 10 cases broke outright" in report.gate.reasons[0]
    assert 5 < trials_of(report)["c9"] <= 30


def test_a_large_drop_on_few_cases_gets_trials_until_it_is_decided():
    before = FLAKY[:1] + [[1] * 5] * 4
    draws = (np.random.default_rng(seed).random((5, 30)) < 0.6 for seed in range(40))
    verdicts = [after(before, now.astype(int).tolist()).gate.verdict for now in draws]
    assert verdicts.count("blocked") >= 28


def test_many_equally_flaky_cases_cost_about_one_trial():
    draws = np.random.default_rng(0).random((2, 2000, 5)) < 0.9
    report = after(*draws.astype(int).tolist())
    assert report.gate.verdict == "pass"
    assert len(report.results) < 1.2 * 2000


@pytest.mark.parametrize("gate", [{"undecided": "block"}, {"evidence": "cases"}])
def test_a_policy_that_asks_about_the_whole_dataset_gets_whole_trials(gate):
    now = [[1] * 5] * 17 + [[0, 1, 1, 1, 1]] * 3
    counts = trials_of(after(FLAKY + [[1] * 5] * 16, now, **gate))
    assert len(counts) == 20 and len(set(counts.values())) == 1


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 6), st.data())
def test_the_bound_on_outright_breaks_holds_however_flaky_the_cases_are(cases, before, now, data):
    rates = data.draw(st.lists(st.floats(0, 1), min_size=cases, max_size=cases))
    broken = data.draw(st.integers(1, cases))
    each = [rate**before * (1 - rate) ** now for rate in rates]
    exact = sum(
        math.prod(p if hit else 1 - p for p, hit in zip(each, hits, strict=True))
        for hits in itertools.product((0, 1), repeat=cases)
        if sum(hits) >= broken
    )
    assert exact <= chance(cases, broken, before, now) + 1e-12


def test_the_line_of_a_pass_says_that_cases_broke():
    steady = [[1] * 5] * 30
    report = after(steady + [[0] * 5] * 10, [[0] * 5] * 10 + steady)
    assert any("passed, though 10 cases broke" in text for text, _ in verdict_lines(report))


@pytest.mark.parametrize(
    ("before", "now", "outcome"),
    [
        ([[1, 1, None, 1, 1]] * 20, [[None] * 5] * 20, "blocked"),
        ([[1] * 5] * 20, [[1] * 5] * 19 + [[None, 1, 1, 1, 1]], "pass"),
        ([[1] * 5] * 20, [[1] * 5] * 19 + [[None] * 5], "blocked"),
    ],
    ids=["fading", "once by chance", "one case always"],
)
def test_skips_block_unless_they_are_chance(before, now, outcome):
    other = {"other": [[1] * 5] * 20}
    reference = reference_of(baseline_of(other | {"right": before}))
    assert gated(reference, other | {"right": now}).gate.verdict == outcome


@pytest.mark.parametrize("way", [(), ("-n", "2")], ids=["workers", "xdist"])
def test_a_judge_is_not_paid_for_another_metrics_doubt(project, endpoint, way):
    project.policy("concurrency: 4\ncache: 'off'")
    project.dataset(numbered(10))
    project.eval_of(TWO_METRICS)
    project.update()
    endpoint.requests.clear()
    project.pytest(*way, MISSES=1).exits(0, "1 of 10 cases had to run again: 1.10 trials a case")
    assert (len(endpoint.app_requests), len(endpoint.judge_requests)) == (11, 10)
    project.llmeval("gate").exits(0)

    endpoint.requests.clear()
    project.pytest(*way, MISSES=99).exits(1, "1 of 10 cases broke outright")
    assert len(endpoint.judge_requests) == 10
    project.llmeval("gate").exits(1, "broke outright")


def test_shards_are_resumed_for_the_case_in_doubt(project, endpoint):
    project.policy("cache: 'off'")
    project.dataset(numbered(10))
    project.eval_of(TWO_METRICS)
    project.update()
    endpoint.requests.clear()
    shards = ["1.json", "2.json"]
    for n, name in enumerate(shards, 1):
        project.pytest(f"--llmeval-shard={n}/2", f"--llmeval-report={name}", MISSES=1)
    project.llmeval("gate", *shards).exits(3, "More trials are needed")
    project.pytest(*(f"--llmeval-resume={name}" for name in shards), MISSES=1).exits(0)
    assert (len(endpoint.app_requests), len(endpoint.judge_requests)) == (11, 10)


def test_an_update_asks_the_judge_again_and_shows_old_beside_new(project, endpoint):
    project.dataset(numbered(2))
    project.eval_of('score(llm.chat(case.input), Rubric("Polite?", name="polite"))')
    project.update()
    endpoint.judge = lambda request: verdict("fail")
    project.update().says("polite: 100.0% → 0.0%")
    [file] = (project.root / "baselines").iterdir()
    assert json.loads(file.read_text())["test"] == TEST

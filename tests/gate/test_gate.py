"""Noise, slices and budgets: through pytest, and the rule alone on tables of scores."""

import json

import pytest
from support.endpoint import completion, last_message
from support.project import Done, numbered
from support.runs import TEST, baseline_of, gated

from pytest_llmeval.config.policy import parse_policy
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.views.terminal import verdict_lines

# TABLE gives some cases a score for each trial; the others always score 1.
FROM_TABLE = """
row = json.loads(os.environ.get("TABLE", "{}")).get(case.id)
score(row[case.trial] if row else 1, metric(lambda sample: sample.output, name="right"))
"""
FLAKY = {f"c{n}": [int(trial != n % 5) for trial in range(5)] for n in range(10)}


def table(*parts):
    return json.dumps({case: row for part in parts for case, row in part.items()})


def always(value, *numbers):
    return {f"c{n}": [value] * 5 for n in numbers}


def with_baseline(project, policy="", scores=None, cases=None):
    project.policy(f"concurrency: 4\n{policy}")
    project.dataset(cases or numbered(40))
    project.eval_of(FROM_TABLE)
    project.update(TABLE=table(scores or {}))


def gate(before, *now, policy="{}", cases=40):
    """What pytest would print and exit with, after the trials that the gate asks for."""

    def rows(scores, trials):
        return {"right": [scores.get(f"c{n}", [1] * 5)[:trials] for n in range(cases)]}

    own = parse_policy(f"gate: {policy}".encode(), "quality_gate.yaml")
    reference = Reference(own, {TEST: baseline_of(rows(before, 5))})
    report = gated(reference, rows(json.loads(table(*now)), 5))
    assert decide(report, reference).verdict == report.gate.verdict  # as from files alone
    out = "\n".join(text for text, _ in verdict_lines(report))
    return Done(int(report.gate.verdict != "pass"), out)


def test_a_deterministic_application_pays_for_one_trial_and_any_real_drop_blocks(project):
    with_baseline(project, scores=always(0, 1, 2, 3))
    project.pytest(TABLE=table(always(0, 1, 2, 3))).exits(0)
    assert project.trials() == 1
    project.pytest(TABLE=table(always(0, 4, 5, 6))).exits(0, "Broke: 3 cases", "Fixed: 3 cases")
    assert project.trials() == 1
    project.pytest(TABLE=table(always(0, 1, 2, 3, 4))).exits(
        1, "fell 2.5 points", "this is not noise"
    )
    project.llmeval("gate").exits(1)


def test_a_drop_of_exactly_the_tolerance_is_accepted():
    gate({}, always(0, 1), cases=50).exits(0)


def test_one_unlucky_trial_gets_more_trials_and_passes(project):
    with_baseline(project, scores=FLAKY)
    unlucky = {f"c{n}": [0, 1, 1, 1, 1] for n in range(7)}
    project.pytest(TABLE=table(FLAKY, unlucky)).exits(0, "running test_it up to 3 trials", "pass^3")
    assert len(project.report()["results"]) == 40 * 3


def test_steady_cases_that_break_amid_noise_are_blocked():
    done = gate(FLAKY, FLAKY, always(0, 20, 21, 22))
    done.exits(1, "Chance alone does that in", "c20", "Next: Fix what broke")


def test_graded_scores_that_all_slip_are_blocked():
    noisy = {f"c{n}": [0.8 + (n + trial) % 5 / 50 for trial in range(5)] for n in range(40)}
    slipped = {case: [value - 0.05 for value in row] for case, row in noisy.items()}
    gate(noisy, slipped).exits(1, "fell 5 points")


@pytest.mark.parametrize(("setting", "code"), [("pass", 0), ("block", 1)])
def test_an_undecided_drop_says_what_would_settle_it(setting, code):
    worse = {f"c{n}": [0, 1, 0, 1, 1] for n in range(7)}
    gate(FLAKY, FLAKY, worse, policy=f"{{undecided: {setting}}}").exits(
        code,
        "(40 cases, 5 trials)",
        "Undecided: test_it::right fell 3.5 points",
        "can detect a drop of about",
        "would settle it",
    )


def test_evidence_cases_gates_on_the_interval():
    policy = "{evidence: cases}"
    gate({}, always(0, 1, 2), policy=policy).exits(0, "interval over cases includes zero")
    gate({}, always(0, *range(15)), policy=policy).exits(1, "interval over cases is below zero")


def test_a_slice_that_falls_blocks_though_the_whole_holds(project):
    cases = [
        row | {"metadata": {"language": "fr" if n < 5 else "en"}}
        for n, row in enumerate(numbered(40))
    ]
    with_baseline(project, "gate: {slices: [language]}", always(0, 10, 11, 12), cases)
    project.pytest(TABLE=table(always(0, 0, 1, 2))).exits(
        1, "test_it::right [language=fr] fell 60 points"
    )


def test_a_tolerance_for_one_test():
    policy = '{metrics: {"test_it::right": {tolerance: 0.1}}}'
    gate({}, always(0, *range(4)), policy=policy).exits(0)
    gate({}, always(0, *range(5)), policy=policy).exits(1)


def test_a_floor_is_not_broken_by_one_unlucky_trial():
    policy = "{metrics: {right: {floor: 0.9, tolerance: 1}}}"
    gate(FLAKY, {f"c{n}": [0, 1, 1, 1, 1] for n in range(6)}, policy=policy).exits(0)
    gate(FLAKY, always(0, *range(6)), policy=policy).exits(1, "under its floor of 90.0%")


def test_advice_from_the_baseline(project):
    with_baseline(project, scores={"c0": [1, 0, 1, 1, 1]} | always(0, 7))
    done = project.llmeval("baseline", "advise").exits(0, "flaky (1): c0", "never pass (1): c7")
    done.says(
        "suggested floor: 0.93", "pass@5 0.975", "pass^5 0.950", "smallest drop it can detect"
    )


@pytest.fixture
def metered(project, endpoint):
    """Each reply uses as many tokens as TOKENS says, and the judge's always ten."""
    endpoint.app = lambda request: completion("ok", tokens=(int(last_message(request)), 0))
    project.dataset(numbered(8))
    project.eval_of(
        'score(llm.chat(os.environ.get("TOKENS", "1000")), Equals("ok"))\nfetch()',
        before='@traceable\ndef fetch(): time.sleep(float(os.environ.get("SLOW", 0)))',
    )
    return project


def test_a_rise_in_cost_blocks_by_default_and_latency_only_when_asked(metered):
    metered.policy("concurrency: 8")
    metered.update()
    metered.pytest(TOKENS=1100, SLOW=0.5).exits(0)
    metered.pytest(TOKENS=1200).exits(
        1, "test_it::cost rose 20%, from $0.000150 to $0.000180 per case"
    )
    metered.policy(
        'concurrency: 8\ngate: {metrics: {cost: {max_rise: null}, "latency:fetch": {max_rise: 1}}}'
    )
    done = metered.pytest(TOKENS=1200, SLOW=0.5).exits(1, "test_it::latency:fetch rose")
    assert "cost rose" not in done.out


def test_ceilings_need_no_baseline(metered):
    rules = "{tokens: {ceiling: 999}, cost: {ceiling: 1}, latency_p95: {ceiling: 0.05}}"
    metered.policy(f"concurrency: 8\ngate: {{metrics: {rules}}}")
    metered.pytest(SLOW=0.1).exits(1, "tokens is 1,000, over its ceiling of 999", "latency_p95 is")


def test_a_ceiling_on_an_unknown_cost_is_not_kept(metered):
    metered.policy("models: {app: homemade}\ngate: {metrics: {cost: {ceiling: 1}}}")
    metered.pytest().exits(1, "could not be judged", "cost is unknown")


def test_the_providers_cache_discount_is_no_change_in_cost(metered, endpoint):
    full = endpoint.app

    def discounted(request):
        answer = full(request)
        answer.body["usage"]["prompt_tokens_details"] = {"cached_tokens": 1000}
        return answer

    endpoint.app = discounted
    metered.update()
    usage = metered.report()["gate"]["usage"]
    assert usage["spend"] == pytest.approx(usage["cost"] / 2)
    endpoint.app = full
    metered.pytest().exits(0)


@pytest.mark.parametrize("options", [[], ["-p", "xdist", "-n2"]])
def test_max_spend_overshoots_by_no_more_than_the_calls_in_flight(metered, endpoint, options):
    metered.dataset(numbered(100))
    metered.policy("concurrency: 2\nmax_spend: 1.5")  # ten calls of a million tokens
    metered.pytest(*options, TOKENS=10**6).exits(1, "max_spend of $1.5 was reached")
    assert 10 <= len(endpoint.requests) <= 14
    metered.llmeval("gate").exits(3)


def test_max_spend_refuses_a_model_with_no_price(metered, endpoint):
    metered.policy("models: {app: homemade}\nmax_spend: 5")
    metered.pytest().exits(1, "the price of 'homemade' is unknown")
    assert endpoint.requests == []


def test_a_dry_run_prints_the_expected_cost_and_calls_nothing(metered, endpoint):
    metered.pytest("--llmeval-dry-run").exits(0, "test_it 8 unknown")
    metered.pytest("-k", "c1", TOKENS=10**6).exits(0)
    metered.pytest("--llmeval-dry-run", "--llmeval-trials=5").exits(0, "test_it 8 40 0 $6.00")
    assert len(endpoint.requests) == 1

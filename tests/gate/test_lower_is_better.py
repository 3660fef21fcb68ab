"""Metrics with higher_is_better=False, from the score to each view."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dashboard import serving
from support.project import numbered
from support.runs import TEST, reference_of, report_of

from pytest_llmeval import Contains, Metric, Not, Score, Weighted, metric
from pytest_llmeval.cases.case import Case
from pytest_llmeval.config.policy import Gate, Policy, Rule
from pytest_llmeval.gate.advice import advise
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.metrics.base import Sample
from pytest_llmeval.metrics.fingerprint import fingerprint
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.runs.labels import Label, with_labels
from pytest_llmeval.runtime.deadlines import Deadline

SAMPLE = Sample("text", Case(id="a", input="q"))


def rate(returned, **settings):
    return metric(lambda sample: returned, name="rate", higher_is_better=False, **settings)


def scored(*metrics):
    last = score_all([(each, SAMPLE) for each in metrics], Deadline(60), threads=False)[-1]
    return last.value, last.outcome


@pytest.mark.parametrize(
    ("returned", "value", "outcome"),
    [
        (0.05, 0.05, "pass"),
        (0.1, 0.1, "pass"),
        (0.11, 0.11, "miss"),
        (True, 1, "miss"),
        (False, 0, "pass"),
        (Score(outcome="pass"), 0, "pass"),
        (Score(outcome="miss"), 1, "miss"),
        (Score(0.7, "pass"), 0.7, "pass"),
        (2, None, "error"),
    ],
)
def test_a_value_passes_at_or_under_its_threshold(returned, value, outcome):
    assert scored(rate(returned, threshold=0.1)) == (value, outcome)


def test_beside_other_metrics():
    assert scored(Contains("absent"), rate(0.0, needs="contains")) == (1, "miss")
    assert scored(Weighted([rate(0.2), Contains("text")])) == (0.9, "pass")
    assert scored(Not(rate(0.2))) == (pytest.approx(0.2), "miss")
    with pytest.raises(ValueError, match=r"Put it in Not\(\)"):
        Contains("a", higher_is_better=False)


def test_the_direction_is_in_the_fingerprint():
    def kind(rising):
        class Rate(Metric):
            higher_is_better: bool = rising

            def measure(self, sample):
                return 0.2

        return Rate()

    assert fingerprint(kind(True), SAMPLE) != fingerprint(kind(False), SAMPLE)


def run_of(rows, rising=False, labels=None):
    report = report_of({"rate": rows}, labels)
    for score in (result.scores[0] for result in report.results if not rising):
        score.higher_is_better = False
        score.outcome = "pass" if score.value <= 0.5 else "miss"
    return report


def baseline_from(report):
    return build_baseline(TEST, report.tests[TEST], by_test_and_case(report)[TEST])


def mirrored(rows):
    return [[1 - value for value in row] for row in rows]


values = st.sampled_from([0, 0.125, 0.5, 0.75, 1])
trials = st.lists(st.lists(values, min_size=5, max_size=5), min_size=6, max_size=6)


@given(trials, trials, st.none() | values)
def test_the_gate_decides_as_for_one_minus_the_values(old, new, floor):
    labels = [{"topic": n % 2} for n in range(6)]

    def verdict(old, new, floor, rising):
        rules = {} if floor is None else {"rate": Rule(floor=floor)}
        baseline = baseline_from(run_of(old, rising, labels))
        reference = reference_of(baseline, slices=["topic"], metrics=rules)
        return decide(run_of(new, rising, labels), reference), advise(reference)[0]

    lower, advice = verdict(old, new, floor, False)
    usual, usual_advice = verdict(
        mirrored(old), mirrored(new), None if floor is None else 1 - floor, True
    )
    assert (lower.verdict, lower.next_steps) == (usual.verdict, usual.next_steps)
    for ours, theirs in zip(lower.comparisons, usual.comparisons, strict=True):
        assert (ours.standing, ours.p_value) == (theirs.standing, theirs.p_value)
        assert (ours.now, ours.baseline, ours.change) == pytest.approx(
            (1 - theirs.now, 1 - theirs.baseline, -theirs.change)
        )
        assert ours.interval == (theirs.interval and (-theirs.interval[1], -theirs.interval[0]))
        assert not re.search("fell|drop|floor|under its", ours.why)
    for ours, theirs in ((lower.broke, usual.broke), (lower.fixed, usual.fixed)):
        assert {c.case: c.after for c in ours} == pytest.approx(
            {c.case: 1 - c.after for c in theirs}
        )
    assert (advice.mean, advice.suggested_floor) == pytest.approx(
        (1 - usual_advice.mean, 1 - usual_advice.suggested_floor)
    )


LOW, HIGH = [[0.05] * 5] * 4, [[0.6] * 5] * 4


@pytest.mark.parametrize(("key", "floor"), [("rate", 0.1), ("*", 0.9)])
def test_a_floor_is_the_worst_mean_to_accept(key, floor):
    def verdict(rows):
        return decide(
            run_of(rows),
            reference_of(baseline_from(run_of(rows)), metrics={key: Rule(floor=floor)}),
        )

    assert verdict([[0.1] * 5] * 4).verdict == "pass"
    assert verdict(HIGH).reasons == ["test_it::rate is 60.0%, over its ceiling of 10.0%."]


def test_an_error_is_the_worst_value():
    report = run_of([[0.0]] * 4)
    report.results[0].scores[0].value, report.results[0].scores[0].outcome = None, "error"
    assert baseline_from(report).cases[0].scores == {"rate": [1]}
    report.results[1].scores, report.results[1].status = [], "failed"
    (made,) = decide(report, reference_of(baseline_from(run_of([[0.0]] * 4)))).comparisons
    assert (made.now, made.change) == (0.5, 0.5)


def test_a_branch_cannot_raise_the_baseline_or_the_floor():
    def weakened(base, own, base_floor, own_floor):
        old, new = baseline_from(run_of(base)), baseline_from(run_of(own))
        reference = replace(
            reference_of(old, metrics={"rate": Rule(floor=own_floor)}),
            ref="main",
            base_policy=Policy(gate=Gate(metrics={"rate": Rule(floor=base_floor)})),
            base_baselines={TEST: old},
            own_baselines={TEST: new},
        )
        verdict = decide(run_of(LOW), reference)
        assert verdict.comparisons[0].floor == min(base_floor, own_floor)
        return verdict.weakened

    assert weakened(HIGH, LOW, 0.2, 0.1) == []
    assert weakened(LOW, HIGH, 0.1, 0.2) == [
        "The policy is looser: floor 0.1 → 0.2 for test_it::rate.",
        "The baseline of test_it::rate was raised by 55 points.",
    ]


def test_a_persons_pass_is_the_best_value():
    result = run_of(HIGH).results[0]
    label = Label(1, result.case, "rate", result.output, 1.0)
    (score,) = with_labels(result, {label.key: label}).scores
    assert (score.value, score.outcome) == (0, "pass")


def test_a_judged_metric_in_a_yaml_eval(project, endpoint):
    endpoint.judge = lambda request: json.dumps({"reason": "It is.", "score": 3, "confidence": 1})
    project.dataset(
        [
            {"id": "rude", "input": "q", "output": "Go away"},
            {"id": "empty", "input": "r", "output": ""},
        ]
    )
    project.write(
        "a.eval.yaml",
        """
        dataset: cases
        metrics:
          - rubric: {text: How rude is it, scale: {1: Kind, 2: Curt, 3: Rude}, higher_is_better: false}
        """,
    )
    project.pytest().exits(1)
    assert project.scores("rubric") == {"rude": 1, "empty": 1}
    assert set(project.scores("rubric", "outcome").values()) == {"miss"}


RATE = """
import os

@metric(threshold=0.1, higher_is_better="FLIP" in os.environ)
def hallucination_rate(sample):
    return float(sample.text)
"""


@pytest.mark.parametrize(
    ("before", "after", "worse"), [(5, 60, True), (60, 5, False)], ids=["rise", "fall"]
)
def test_each_view_takes_a_rise_for_the_regression(project, before, after, worse):
    project.dataset(numbered(8))
    project.eval_of("score(os.environ['RATE'], hallucination_rate)", before=RATE)
    project.update(RATE=before / 100)
    first = project.report()["run"]
    project.llmeval("history", "list").exits(0, f"{100 - before}.0%")
    done = project.pytest(RATE=after / 100)
    change = f"{after - before:+}.0"
    done.exits(int(worse), f"hallucination_rate {before}.0% {after}.0% {change}", "lower is better")
    done.says("Broke: 8 cases" if worse else "Fixed: 8 cases")
    assert ("rose 55 points, from 5.0% to 60.0%" in " ".join(done.out.split())) == worse
    second = project.report()["run"]

    comment = project.llmeval("gate", "--format", "markdown", RATE=after / 100).out
    comment = comment.replace("**", "").replace("&nbsp;", " ")
    assert f"{before}.0% | {after}.0%" in comment and f"{before}% → {after}%" in comment
    assert ("BLOCKED" in comment) == worse
    outcome = "miss (0.6)" if worse else "pass (0.05)"
    project.llmeval("explain", "c0").says(outcome, f"{after}.0% over 8 cases, baseline {before}.0%")
    project.llmeval("history", "list").exits(0, f"{100 - after}.0%")
    compared = project.llmeval("compare", first, second)
    compared.says(f"{after}.0% {change} 8/8 " + ("8 0 worse" if worse else "0 8 better"))
    compared.says(f"{100 - before}.0%", f"{100 - after}.0%")

    project.llmeval("report", "--html", "report.html").exits(0)
    with serving(project) as server:
        run, versus = (
            server.ask("GET", server.base + path).text
            for path in (f"/runs/{second}", f"/compare?side={first}&side={second}")
        )
    tone, moved = ("down", "broke") if worse else ("up", "fixed")
    for page in ((project.root / "report.html").read_text(), run):
        assert f'<b>{100 - after}.0% <em class="{tone}">' in page
        assert re.search(rf'class="change {tone}" href="[^"]*outcome={moved}', page)
        assert f"<b>{after}.0%</b>" in page and "lower is better" in page
        assert f'class="chip {moved}">hallucination_rate <b>{before}%' in page
    assert f'class="change {tone}"' in versus and f'class="chip {moved}"' in versus

    flipped = project.pytest(RATE=before / 100, FLIP=1).exits(1, "hallucination_rate was changed")
    assert "Broke" not in flipped.out

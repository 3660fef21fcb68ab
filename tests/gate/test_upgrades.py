"""A check that llmeval revised is named, and its drop is not taken for the application's."""

from dataclasses import replace

import pytest
from support.runs import TEST, reference_of, report_of

from pytest_llmeval import AllOf, CaseChecks, IsJson, Metric, Not, Sample
from pytest_llmeval.cases.case import to_case
from pytest_llmeval.config.policy import Rule
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.metrics import fingerprint as prints
from pytest_llmeval.runtime.context import Trial, own_trial

GOOD, HALF = [[1]] * 10, [[1], [0]] * 5
UPGRADE = "llmeval's upgrade changed the check test_it::check"


def run(mark, check, other=GOOD):
    report = report_of({"check": check, "other": other})
    for result in report.results:
        result.scores[0].fingerprint = mark
    return report


def stored(report):
    return build_baseline(TEST, report.tests[TEST], by_test_and_case(report)[TEST])


@pytest.mark.parametrize(("old", "new"), [("ab", "abr1"), ("abr9-cd", "abr10-cd")])
@pytest.mark.parametrize(("before", "now"), [(GOOD, HALF), (HALF, GOOD)])
def test_moved_scores_block_with_one_sentence_and_no_cases(old, new, before, now):
    verdict = decide(run(new, now), reference_of(stored(run(old, before))))
    (reason,) = verdict.reasons
    assert verdict.verdict == "blocked" and not verdict.broke and not verdict.fixed
    assert reason.startswith(UPGRADE) and "`llmeval baseline update`" in reason


def test_the_same_scores_pass_with_a_note():
    verdict = decide(run("abr1", HALF), reference_of(stored(run("ab", HALF))))
    assert verdict.verdict == "pass" and verdict.notes[0].startswith(UPGRADE)


@pytest.mark.parametrize(
    ("old", "new"), [("ab", "efr1"), ("ab-cd", "abr1-ef"), ("abr2", "abr1"), ("abr1", "ab")]
)
def test_an_edit_or_a_downgrade_is_no_upgrade(old, new):
    verdict = decide(run(new, HALF), reference_of(stored(run(old, GOOD))))
    assert "check was changed" in verdict.reasons[-1] and len(verdict.broke) == 5


def test_another_metrics_drop_is_the_applications_unless_it_needs_the_check():
    reference, report = reference_of(stored(run("ab", GOOD))), run("abr1", HALF, HALF)
    assert {change.metric for change in decide(report, reference).broke} == {"other"}
    for result in report.results[1::2]:
        result.scores[1].details = {"cause": "check"}
    verdict = decide(report, reference)
    assert not verdict.broke and len(verdict.reasons) == 1


def test_against_a_base_the_new_baseline_is_not_called_lowered():
    base, report = stored(run("ab", GOOD)), run("abr1", HALF)
    held = {"base_baselines": {TEST: base}, "own_baselines": {TEST: stored(report)}}
    reference = replace(reference_of(base), ref="main", **held)
    (reason,) = decide(report, reference).reasons
    assert reason.startswith(UPGRADE)
    # A revision written into the file by hand excuses nothing.
    assert "lowered" in decide(run("ab", GOOD), reference).reasons[0]


def test_a_floor_still_holds():
    reference = reference_of(stored(run("ab", GOOD)), metrics={"check": Rule(floor=0.9)})
    assert "under its floor" in decide(run("abr1", HALF), reference).reasons[0]


class Stricter(IsJson, frozen=True):
    pass


class Own(Metric, frozen=True):
    revision: str = "main"  # of a model, say

    def measure(self, sample):
        return True


def test_a_revision_reaches_whatever_holds_the_check_and_leaves_the_digest(monkeypatch):
    case = to_case({"input": "q", "__expected": "is-json"}, "rows", 1)
    metrics = IsJson(), Not(IsJson()), AllOf([IsJson()]), CaseChecks(), Stricter(), Own()

    def marks():
        prints._revision.cache_clear()
        token = own_trial.set(Trial("test_it", case))
        found = [prints.fingerprint(metric, Sample("", case)) for metric in metrics]
        own_trial.reset(token)
        prints._revision.cache_clear()
        return [(mark[:8], int(mark[9:] or 0)) for mark in found]

    before = marks()
    monkeypatch.setattr(IsJson, "revision", vars(IsJson).get("revision", 0) + 1)
    assert marks() == [(digest, revision + 1) for digest, revision in before[:-1]] + before[-1:]

"""People's labels: the queue, a sample, and what a label does to a score and to the gate."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.endpoint import verdict
from support.in_process import llmeval
from support.project import Done, numbered
from support.runs import TEST, report_of

from pytest_llmeval.calibration import review
from pytest_llmeval.calibration.labelling import save_label, unanswered
from pytest_llmeval.errors import InputError
from pytest_llmeval.runs.labels import FORMAT, Label, add_label, read_labels, with_labels

DOUBTFUL = """
@metric(threshold=0.8)
def tone(sample):
    if sample.case.id == "c0":
        return Score(1, reason="fine", confidence=0.95)
    return Score(0, reason="curt", confidence=0.6, details={"review": "the judge was unsure"})
"""


def reviewed(project, typed, *arguments):
    return llmeval(project, "review", "--by", "ann", *arguments, typed=typed).exits(0)


def reviewed_apart(project, typed, *arguments):
    command = [Path(sys.executable).with_name("llmeval"), "review", "--by", "ann", *arguments]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, input=typed, text=True, capture_output=True
    )
    return Done(done.returncode, done.stdout + done.stderr).exits(0)


def test_a_label_overrides_the_judge_for_that_output_and_needs_accepting(project):
    project.dataset(numbered(3))
    project.eval_of('score(case.input + os.environ.get("TAIL", ""), tone)', before=DOUBTFUL)
    project.policy("gate: {metrics: {tone: {floor: 0.8}}}")
    project.commit("feature")
    project.pytest().exits(1, "Awaiting review: 2 scores")
    done = reviewed(project, "what\np brief is fine sk-test-0123456789\n7\n0.6\n")
    done.says(
        "the judge was unsure",
        "judge: fail (confidence 0.60): curt",
        "off the scale",
        "Saved 2 labels",
        "run `llmeval baseline update` too",
    )
    reviewed(project, "").says("Nothing awaits review")
    llmeval(project, "gate").exits(0, "A person's label decides 2 scores")  # with no new run

    project.pytest("--llmeval-base", "main").exits(1, "2 labels added: tone on c1, tone on c2")
    assert project.scores(field="outcome") == {"c0": "pass", "c1": "pass", "c2": "miss"}
    assert project.scores(field="reason")["c1"] == "Labelled by ann: brief is fine [masked]"
    assert project.scores(field="details")["c1"]["label"]["judge"]["reason"] == "curt"
    llmeval(project, "gate", "--base", "main", "--accept").exits(0)

    project.commit()
    labels = project.root / "labels.jsonl"
    kept = labels.read_bytes()
    labels.write_bytes(kept.splitlines()[1].replace(b'"value":0.6', b'"value":0.7'))
    llmeval(project, "gate", "--base", "HEAD").exits(
        1, "under its floor", "1 label changed", "1 label removed"
    )
    labels.write_bytes(kept)
    project.pytest(TAIL=" ").exits(1, "Awaiting review: 2 scores")
    labels.write_bytes(kept + b"<<<<<<< HEAD\n")
    project.pytest().exits(4, "labels.jsonl:3: holds a merge conflict")


def test_a_sample_is_blind_corrects_the_rate_and_joins_the_golden_set(project, endpoint):
    endpoint.judge = lambda request: verdict(reason="a secret opinion")
    project.dataset(numbered(12))
    project.eval_of('score(case.input, Equals(), Rubric("Is kind."), context="the manual")')
    project.pytest().exits(0)
    done = reviewed(project, "p\nf\nq\n", "--sample", "4")
    done.says(
        "[1/4]",
        "context: the manual",
        "Is kind.",
        "People would pass 50.0% of all 12",
        "judge alone says 100.0%",
    )
    assert "JSON" not in done.out and "secret opinion" not in done.out and "equals" not in done.out
    reviewed(project, "f\nf\n", "--sample", "4").says("[2/2]", "People would pass 25.0%")
    reviewed(project, "f\nf\nf\nf\n", "--again", "--by", "bo").says("Saved 4 labels")
    llmeval(project, "calibrate").exits(0, "0 of 4", "ann and bo 4 75.0%", "People would pass 0.0%")

    in_the_run = endpoint.requests
    endpoint.judge, endpoint.requests = lambda request: verdict("fail"), []
    project.policy("cache: 'off'")
    found = json.loads(llmeval(project, "calibrate", "--metric", "rubric", "--json").exits(0).out)
    assert (found["agreed"], found["source"]) == (4, "labels.jsonl")
    assert [request in in_the_run for request in endpoint.requests] == [True] * 4


def test_a_human_rating_waits_for_a_person_and_waits_again_for_a_new_output(project):
    project.dataset(numbered(2))
    before = "from pytest_llmeval.metrics.human import HumanRating"
    body = 'score(case.input + os.environ.get("TAIL", ""), HumanRating("Would you act on it?"))'
    project.eval_of(body, before=before)
    project.policy("gate: {trials: 1}")
    project.pytest().exits(0, "Awaiting review: 2 scores")
    reviewed(project, "5\n2 vague\n").says("Would you act on it?", "A rating from 1 to 5")
    project.update()
    assert project.scores() == {"c0": 1, "c1": 0.25}
    project.commit("feature")
    project.update(TAIL="!")
    llmeval(project, "gate", "--base", "main").exits(0, "Awaiting review: 2 scores")


def test_two_reviewers_label_at_once_and_xdist_applies_their_labels(project):
    project.dataset(numbered(30))
    body = """
        found = os.environ.get("FOUND", "manual") if case.id == "c0" else "manual"
        score(case.input * 20000, HumanRating("Good?", name="a"), HumanRating("True?", name="b"), context=found)
    """
    project.eval_of(body)
    project.policy("gate: {trials: 1, metrics: {a: {floor: 0.9}}}")
    spread = "-p", "xdist", "-n", "2"
    project.pytest(*spread).exits(1, "hangs on 30 unrated cases", "Awaiting review: 60 scores")
    with ThreadPoolExecutor() as pool:
        for done in pool.map(
            lambda name: reviewed_apart(project, "5\n" * 30, "--metric", name), "ab"
        ):
            done.says("Saved 30 labels")
    assert len(read_labels(project.root)) == 60
    # What a person said of an output beside one context does not hold beside another.
    project.pytest(*spread, FOUND="another").exits(0, "decides 58 scores", "review: 2 scores")
    project.policy("gate: {trials: 1, metrics: {a: {floor: 1}}}")
    llmeval(project, "gate").exits(3, "floor of 100.0%, which hangs on 1 unrated case")


def test_a_reader_keeps_whole_lines_while_a_label_is_added(tmp_path):
    add_label(tmp_path, Label(FORMAT, "c0", "tone", "first", 1))
    before = (tmp_path / "labels.jsonl").read_bytes()
    with (tmp_path / "labels.jsonl").open("rb") as reading:
        add_label(tmp_path, Label(FORMAT, "c1", "tone", "second", 0))
        assert reading.read() == before
    assert [label.case for label in read_labels(tmp_path).values()] == ["c0", "c1"]


def test_a_label_holds_only_for_its_own_test_input_and_output():
    (result,) = report_of({"tone": [[0]]}).results
    result.input = "asked"

    def value(**changes):
        given = {"case": "c0", "metric": "tone", "output": result.output, "test": TEST} | changes
        label = Label(FORMAT, value=1, **given)
        labelled = with_labels(result, {label.key: label})
        assert with_labels(labelled, {}) == result
        return labelled.scores[0].value

    assert [value(), value(test=""), value(test=f"moved/{TEST}[gpt]"), value(input="asked")] == [
        1
    ] * 4
    assert [
        value(test="a.py::test_other"),
        value(input="edited"),
        value(output="x"),
        value(case="c1"),
    ] == [0] * 4
    result.scores[0].details = {"cause": "json_schema"}  # the judge never ran
    assert value() == 0


def test_labels_from_the_queue_do_not_bias_the_corrected_rate(tmp_path):
    report = report_of({"tone": [[1]] * 200})
    for result in report.results[:100]:
        result.scores[0].details = {"review": "unsure"}
    for item in review.queue(report, {}):
        save_label(tmp_path, unanswered(item), 0, "ann")
    assert review.corrected_rates(report, read_labels(tmp_path)) == {}
    drawn = review.sample(report, read_labels(tmp_path), 60, seed=3)
    assert drawn != review.sample(report, read_labels(tmp_path), 60, seed=4)
    for item in drawn:
        save_label(tmp_path, unanswered(item), 1, "ann")
    (rate,) = review.corrected_rates(report, read_labels(tmp_path)).values()
    assert 55 <= rate.labelled <= 60 and rate.interval[0] < 0.5 < rate.interval[1]
    with pytest.raises(InputError, match="from 0 to 1"):
        save_label(tmp_path, unanswered(drawn[0]), float("nan"), "ann")

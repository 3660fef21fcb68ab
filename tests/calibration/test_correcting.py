"""`llmeval review` saves what was meant, and `llmeval calibrate` says whose figures it gives."""

import json

import msgspec
import pytest
from support import reviewing
from support.endpoint import Endpoint, last_message
from support.in_process import llmeval
from support.judging import material, reply
from support.project import Project
from support.reviewing import TAIL, labels, said

from pytest_llmeval.calibration.asking import judges_in, metric_spans, question_in
from pytest_llmeval.calibration.labelling import value_of
from pytest_llmeval.files import to_json
from pytest_llmeval.runs.labels import FORMAT, Label
from pytest_llmeval.runs.records import Result, Span
from pytest_llmeval.views.review import answers, rating_of
from pytest_llmeval.views.review import material as to_judge


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("correcting"), endpoint := Endpoint())
    reviewing.prepare(project)
    yield project
    endpoint.close()


@pytest.fixture
def shop(prepared):
    (prepared.root / "labels.jsonl").unlink(missing_ok=True)
    return prepared


def review(project, typed, *arguments):
    return llmeval(project, "review", "--by", "ann", *arguments, typed=typed).exits(0)


def sample(project, metric, typed):
    return review(project, typed, "--sample", "9", "--metric", metric)


def calibrated(project, *arguments):
    return json.loads(llmeval(project, "calibrate", "--json", *arguments).exits(0).out)


def test_a_line_that_is_only_a_note_saves_nothing_and_back_corrects(shop):
    notes = "no problem here\n1 step is missing\ns is wrong\nremove\n"
    done = sample(shop, "rubric", f"{notes}f skips the first step\nb\np\nb\nf -\nq\n")
    assert said(shop) == [
        ("rubric", 0, "skips the first step"),
        ("rubric", 1, "skips the first step"),
        ("rubric", 0, ""),
    ]
    assert len({label["case"] for label in labels(shop)}) == 1
    done.says(
        "Rubric: Is kind. input:", "saved: fail by ann: skips the first step", "Saved 1 label"
    )
    assert done.out.count("Nothing was saved") == 4
    assert "docstring" not in done.out and "secret opinion" not in done.out
    sample(shop, "rubric_2", "q\n").says("Is clear.", "1: Baffling", "5: Lucid")
    review(shop, "10\nq\n").says("Would you act on it?", "look_up", "saved: 10")
    assert said(shop)[-1] == ("useful", 1, "")


def test_earlier_labels_are_listed_corrected_and_removed(shop):
    sample(shop, "rubric_2", "2 murky\n" * 3)
    listed = review(shop, "", "--labelled", "--list")
    listed.says("[3/3]", "label: 2 by ann: murky", "judge: 4 from gpt-4o", "1: Baffling")
    review(shop, "5\n", "--labelled", "--case", "c1").says("[1/1]")
    assert said(shop)[3:] == [("rubric_2", 1, "murky")] and labels(shop)[3]["sampled"]
    review(shop, "remove\nq\n", "--labelled").says("Saved 0 labels and removed 1")
    assert len(labels(shop)) == 2 and "c1" not in {label["case"] for label in labels(shop)}
    llmeval(shop, "review", "--labelled", "--metric", "rubrik_2").exits(2, "'rubric_2'?")


def test_calibrate_gives_the_figures_of_the_judge_in_use(shop):
    sample(shop, "rubric_2", "2\n4\n4\n")
    llmeval(shop, "calibrate").exits(
        0,
        "Judged by gpt-4o.",
        "people 2, judge 4",
        "+0.67 on a scale of 1 to 5",
        TAIL,
        "--labelled",
    )
    report, app = shop.root / ".llmeval/report.json", shop.endpoint.app
    kept = report.read_bytes()
    shop.policy("gate: {trials: 1}\nmodels: {app: gpt-4o-mini, judge: gpt-4.1}")
    try:
        shop.endpoint.app = lambda r: "Another." if last_message(r) == "q0" else app(r)
        shop.pytest()
        (found,) = calibrated(shop)
        assert (found["judges"], found["current"], found["compared"]) == (["gpt-4.1"], True, 2)
        assert "Left out: 1 label with no verdict from this judge" in found["notes"][0]

        shop.endpoint.app = lambda request: "Another."  # the new judge has seen no labelled output
        shop.pytest()
        command = "calibrate --metric test_reply::rubric_2"
        llmeval(shop, "calibrate").exits(0, "Judged by gpt-4o.", "another judge or rubric", command)
        found = calibrated(shop, "--metric", "test_reply::rubric_2", "--no-save")
        assert (found["judges"], found["compared"], found["agreed"]) == (["gpt-4.1"], 3, 2)
        assert (found["test"], found["metric"]) == ("test_reply", "rubric_2")
        assert [(row["label"], row["verdict"]) for row in found["worst"]] == [(2, 5)]
    finally:
        shop.endpoint.app = app
        shop.policy("gate: {trials: 1}")
        report.write_bytes(kept)


def test_labels_that_name_no_judge_do_not_pass_for_those_of_the_judge_in_use(shop):
    line = {"format": 1, "case": "c0", "metric": "rubric", "output": "Gone.", "value": 1}
    shop.write("labels.jsonl", json.dumps(line | {"judged": 1}))
    (found,) = calibrated(shop)
    assert not {"current", "judges"} & found.keys()
    assert "do not say which judge" in found["notes"][0]


def test_labels_for_a_metric_where_lower_is_better(shop):
    sample(shop, "rude", "p\n4\n").says("Lower is better.", "saved: 1", "saved: 4")
    assert [label["value"] for label in labels(shop)] == [1, 0.25]
    for found in (*calibrated(shop), calibrated(shop, "--metric", "rude", "--no-save")):
        assert (found["classes"], found["confusion"]) == (["fail", "pass"], [[0, 1], [0, 1]])
        assert [(row["label"], row["verdict"]) for row in found["worst"]] == [(4, 1)]
        assert found["scale"]["mean_difference"] == -1.5
        assert found["scale"]["higher_is_better"] is False


def test_a_file_of_ratings_where_lower_is_better(project, endpoint):
    endpoint.judge = lambda request: reply(reason="", score=int(material(request)["output"][0]))
    scale = {n: f"level {n}" for n in range(1, 6)}
    metric = json.dumps(
        {"rubric": {"text": "Rude?", "scale": scale, "higher_is_better": False, "threshold": 0.25}}
    )
    # People's rating and the judge's. The judge finds the longer outputs ruder than people do.
    pairs = [(1, 1), (1, 1), (1, 2), (2, 2), (2, 2), (2, 4), (5, 5), (None, 1)]
    rows = [
        {"input": "q", "output": str(judge) * judge, "rating": people, "ok": people and people < 3}
        | {"share": people and (people - 1) / 4}
        for people, judge in pairs
    ]
    command = project.dataset(rows, "rated"), "--no-save", "--metric", metric, "--label"
    for found in (
        calibrated(project, *command, "ok"),
        calibrated(project, *command, "share"),
        calibrated(project, *command, "rating", "--scale", "1-5", "--pass-at", "2"),
    ):
        assert (found["classes"], found["confusion"]) == (["fail", "pass"], [[1, 0], [1, 5]])
        assert found["corrected"]["judge_rate"] == 0.75
        assert found["length"]["bias"]["value"] < 0


@pytest.mark.parametrize(
    ("scale", "offered"),
    [
        (None, "pass fail"),
        ((0, 1), "0 1"),
        ((-2, 2), "-2 -1 0 1 2"),
        ((0, 10), "0 1 2 3 4 5 6 7 8 9 10"),
        ((1, 100), "1 11 21 31 41 50 60 70 80 90 100"),
    ],
)
def test_each_answer_on_offer_reads_back_as_itself(scale, offered):
    for rising in (True, False):
        label = Label(FORMAT, "c", "m", "out", 0, scale=scale, higher_is_better=rising)
        read = [rating_of(label, value_of(label, rating)) for rating in answers(label).values()]
        assert read == list(answers(label)) == offered.split()


def test_a_person_sees_the_scored_part_without_its_reasoning():
    label = Label(FORMAT, "c", "m", ["draft", "<think>Hm.</think>Final"], 0, input="q", part=1)
    assert to_judge(label) == {"input": "q", "output": "Final"}


def test_the_question_is_that_of_the_metric_and_not_of_a_namesake_inside_another():
    told = {"messages": [{"role": "system", "content": "Is it short?"}]}
    spans = [
        Span(0, None, "not_rubric", "metric", 0),
        Span(1, 0, "rubric", "metric", 0, attributes={"question": "Rude?"}),
        Span(2, 1, "small", "model", 0),
        Span(3, None, "rubric", "metric", 0, attributes={"question": "Kind?"}),
        Span(4, 3, "large", "model", 0),
        Span(5, None, "own", "metric", 0),
        Span(6, 5, "large", "model", 0, input=told),
    ]
    result = Result("t", "c", 0, "out", [], trace=msgspec.Raw(to_json(spans)))
    found = [metric_spans(result, name) for name in ("not_rubric", "rubric", "own")]
    assert [(question_in(each), judges_in(each)) for each in found] == [
        ("Its part rubric asks:\nRude?", ["small"]),
        ("Kind?", ["large"]),
        ("Is it short?", ["large"]),
    ]

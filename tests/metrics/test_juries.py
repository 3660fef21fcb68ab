"""Anchored rubrics, juries and the arbiter. A scripted model's name says how it votes."""

import importlib
import itertools
import json

import pytest
from support.endpoint import Endpoint, in_turn
from support.in_process import score_each
from support.judging import material, reply
from support.project import REPOSITORY, Project, shared_rows

from pytest_llmeval import Jury, Rubric
from pytest_llmeval.errors import InputError


def by_name(request):
    """`pass-0.9-x` passes with a confidence of 0.9."""
    label, confidence, *_ = request["model"].split("-")
    return reply(json.loads(confidence), reason=f"I say {label}", verdict=label)


def rubric(*jurors, vote="majority", **settings):
    if len(jurors) == 1:
        settings["model"] = jurors[0]
    given = "".join(f", {name}={value!r}" for name, value in settings.items())
    jury = f", jury=Jury({jurors}, vote={vote!r})" if len(jurors) > 1 else ""
    return f'Rubric("Is kind."{given}{jury})'


def run(folder, metrics, policy):
    endpoint = Endpoint()
    endpoint.judge = by_name
    project = Project(folder, endpoint)
    project.policy(policy)
    scores = score_each(
        project, {name: {"output": "Hello", "metric": m} for name, m in metrics.items()}
    )
    endpoint.close()
    for name, score in scores.items():
        score["requests"] = [r for r in endpoint.requests if material(r)["input"] == name]
        score["asked"] = sorted({request["model"] for request in score["requests"]})
        score.setdefault("details", {})
    return scores


YES, NO, BROKEN = "pass-0.9", "fail-0.9", "dunno-1"
PANEL = f'Panel([{rubric(YES)}, Contains("Bye")])'
COMMON = {
    "sure": rubric(YES),
    "fairly sure": rubric("pass-0.7"),
    "unsure": rubric("pass-0.69"),
    "unstated": rubric("pass-null"),
    "agreed": rubric(YES, "pass-0.8", NO),
    "split": rubric(YES, NO, "pass-0.6"),
    "tied": rubric(YES, NO),
    "undecided": rubric(YES, NO, BROKEN),
    "panel": PANEL,
    "agreed panel": PANEL.replace("Bye", "Hello"),
    "broken panel": PANEL.replace(YES, BROKEN),
}
FIVES = {" ".join(votes): votes for votes in itertools.product((YES, NO), repeat=5)}
WEIGHED = {
    f"weighed {' '.join(votes)}": votes
    for votes in itertools.product(("pass-1", "pass-0.3", "fail-0.95", "fail-0.11"), repeat=3)
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    metrics = COMMON | {name: rubric(*votes) for name, votes in FIVES.items()}
    metrics |= {name: rubric(*votes, vote="weighted") for name, votes in WEIGHED.items()}
    metrics |= {
        "outvoted failure": rubric(BROKEN, YES, "pass-1"),
        "repeats": f'Rubric("Is kind.", model="{YES}", jury=Jury(repeats=5))',
        "prompts": f'Correctness("Hi", model="{YES}", jury=Jury(prompts=["Look for faults.", "Be fair."]))',
    }
    return run(tmp_path_factory.mktemp("alone"), metrics, "")


@pytest.fixture(scope="module")
def arbitrated(tmp_path_factory):
    metrics = COMMON | {
        "unsure arbiter": rubric("pass-0.5", arbiter="pass-0.75"),
        "broken arbiter": rubric("pass-0.5", arbiter=BROKEN),
    }
    return run(
        tmp_path_factory.mktemp("arbitrated"),
        metrics,
        "models: {judge: pass-1, arbiter: fail-0.95}",
    )


def test_a_jury_stops_as_soon_as_the_result_cannot_change(alone):
    for name, votes in FIVES.items():
        needed = next(n for n in range(3, 6) if 3 in (votes[:n].count(YES), votes[:n].count(NO)))
        assert alone[name]["value"] == (votes.count(YES) >= 3)
        assert len(alone[name]["requests"]) == len(alone[name]["details"]["votes"]) == needed


def test_a_weighted_jury_decides_as_if_all_had_voted(alone):
    for name, votes in WEIGHED.items():
        lead = sum(float(vote[5:]) * (1 if "pass" in vote else -1) for vote in votes)
        assert alone[name]["value"] == (lead > 0), name
    assert len(alone["weighed pass-1 pass-0.3 fail-0.95"]["requests"]) == 2


def test_disagreement_is_recorded_and_each_juror_has_a_span(alone):
    score = alone["split"]
    assert (score["outcome"], score["confidence"]) == ("pass", 0.5)
    assert score["details"]["review"] == "the jury split 2 to 1"
    assert score["details"]["votes"][1] == {
        "model": NO,
        "value": 0,
        "outcome": "miss",
        "reason": "I say fail",
        "confidence": 0.9,
    }
    jurors = [span["id"] for span in score["trace"] if span["kind"] == "juror"]
    assert sorted(span["parent"] for span in score["trace"] if span["kind"] == "model") == jurors
    assert len(jurors) == 3 and "review" not in alone["agreed"]["details"]


def test_a_tie_or_a_failed_juror_earns_no_pass(alone):
    assert alone["tied"]["outcome"] == "miss" and "1 to 1" in alone["tied"]["details"]["review"]
    assert (
        alone["undecided"]["outcome"] == "error" and "1 of 3 jurors" in alone["undecided"]["reason"]
    )
    assert alone["outvoted failure"]["outcome"] == "pass"


def test_jurors_may_be_repeated_calls_or_prompts(alone):
    assert [request["temperature"] for request in alone["repeats"]["requests"]] == [0.7] * 3
    systems = [request["messages"][0]["content"] for request in alone["prompts"]["requests"]]
    assert sorted(("Look for faults." in s, "Be fair." in s) for s in systems) == [
        (False, True),
        (True, False),
    ]


def test_without_an_arbiter_doubt_goes_to_review_with_no_extra_call(alone):
    for name in ("fairly sure", "unsure", "unstated", "panel"):
        assert alone[name]["details"]["review"] and len(alone[name]["requests"]) == 1
    assert alone["panel"]["outcome"] == "miss" and alone["sure"]["details"] == {}


def test_only_doubt_goes_to_the_arbiter(arbitrated):
    sent = {name for name in COMMON if "fail-0.95" in arbitrated[name]["asked"]}
    assert sent == {"unsure", "unstated", "split", "tied", "undecided", "panel"}
    for name in sent:
        score = arbitrated[name]
        assert (score["outcome"], score["confidence"]) == ("miss", 0.95)
        assert (
            score["details"]["arbiter"]["model"] == "fail-0.95" and "review" not in score["details"]
        )
        assert [span["kind"] for span in score["trace"]].count("arbiter") == 1
    assert arbitrated["fairly sure"]["details"] == {"review": "confidence 0.7 is below 0.8"}
    assert (arbitrated["agreed panel"]["outcome"], arbitrated["broken panel"]["outcome"]) == (
        "pass",
        "error",
    )


def test_the_arbiter_sees_the_evidence_but_not_who_gave_it(arbitrated):
    findings = material(arbitrated["split"]["requests"][-1])["findings"]
    assert "I say fail" in findings and "I say pass" in findings and NO not in findings
    assert len(arbitrated["split"]["details"]["votes"]) == 3
    assert "does not contain" in material(arbitrated["panel"]["requests"][-1])["findings"]


def test_an_unsure_arbiter_leads_to_review_and_a_broken_one_to_an_error(arbitrated):
    assert arbitrated["unsure arbiter"]["details"]["review"] == "confidence 0.75 is below 0.8"
    assert arbitrated["broken arbiter"]["outcome"] == "error"


def test_whatever_changes_verdicts_changes_the_fingerprint(alone, arbitrated, tmp_path):
    policy = """
        models: {judge: pass-1, arbiter: fail-0.95, second: pass-0.9}
        judging: {arbiter_below: 0.5, review_below: 0.6}
    """
    lenient = run(tmp_path, {"unsure": COMMON["unsure"]}, policy)["unsure"]
    assert (lenient["outcome"], lenient["details"]) == ("pass", {})
    scores = [alone["unsure"], arbitrated["unsure"], lenient, alone["split"], alone["tied"]]
    assert len({score["fingerprint"] for score in scores}) == 5


def test_anchors_come_from_a_file_that_is_part_of_the_fingerprint(project, endpoint):
    scale = "0: Rude\n5: {description: Curt, examples: ['No.']}\n10: Warm\n"
    project.write("rubrics/tone.yaml", scale)
    endpoint.judge = in_turn(reply(reason="short", score=5))
    rows = {
        "file": {"output": "No.", "metric": 'Rubric("Tone", scale="rubrics/tone.yaml")'},
        "code": {
            "output": "No.",
            "metric": 'Rubric("Tone", {10: "Warm", 0: "Rude", 5: {"description": "Curt", "examples": ["No."]}})',
        },
    }
    scores = score_each(project, rows)
    assert scores["file"]["value"] == 0.5
    assert scores["file"]["details"] == {"point": 5, "scale": [0, 10], "anchor": "Curt"}
    assert (
        "0: Rude\n5: Curt\n  Example: No.\n10: Warm"
        in endpoint.requests[0]["messages"][0]["content"]
    )
    assert scores["file"]["fingerprint"] == scores["code"]["fingerprint"]
    project.write("rubrics/tone.yaml", scale.replace("No.", "Yes."))
    assert score_each(project, rows)["file"]["fingerprint"] != scores["code"]["fingerprint"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1: Bad\n", "tone.yaml:1: this is no scale"),
        ("1: Bad\nhigh: Good\n", "tone.yaml:2: point 'high'"),
        ("1: Bad\n2: {descripton: Good}\n", "tone.yaml:2: point 2.*descripton"),
        ("1: Bad\n2: ''\n", "tone.yaml:2: point 2 needs"),
    ],
)
def test_a_bad_scale_is_refused_with_its_line(tmp_path, text, problem):
    (tmp_path / "tone.yaml").write_text(text)
    with pytest.raises(InputError, match=problem):
        Rubric("Tone", scale=tmp_path / "tone.yaml")


def test_juries_can_be_declared_and_bad_ones_are_refused():
    from pytest_llmeval.metrics.yaml_evals import build_metric

    assert build_metric({"faithfulness": {"jury": ["a", "b"]}}).jury == Jury(["a", "b"])
    assert build_metric({"logic": {"jury": {"repeats": 3}}}).jury == Jury(repeats=3)
    assert len(build_metric({"panel": ["logic", {"rubric": "Kind."}]}).metrics) == 2
    for settings in ({}, {"models": "abc"}, {"repeats": 1000}, {"repeats": 3, "vote": "most"}):
        with pytest.raises(ValueError, match=r"jury|vote"):
            Jury(**settings)


def test_gpt_4_only_where_two_cheaper_judges_disagree_matches_it_on_nq301(monkeypatch):
    rows = shared_rows("judges/nq301_answer_correctness.jsonl")
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    benchmark = importlib.import_module("judges")
    study = benchmark.nq301(rows)
    escalation = {"it": "jury=['text-davinci-003', 'bem'], arbiter='gpt-4'"}
    agreements, calls, errors = zip(
        *benchmark.run(study, study.rows, escalation)["it"], strict=True
    )
    split = sum(row["judges"]["bem"] != row["judges"]["text-davinci-003"] for row in rows)
    assert sum(models.count("gpt-4") for models in calls) == split
    assert round(split / len(rows), 2) == 0.12
    assert (round(sum(agreements) / errors.count(False), 3), sum(errors)) == (0.844, 1)

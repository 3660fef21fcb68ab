"""@per_trial stages, a test's needs, and figures of a whole dataset."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import completion, last_message
from support.project import numbered

from pytest_llmeval.gate.macro_f1 import macro_f1

EVALS = """
pytestmark = pytest.mark.llmeval("cases", group="Answers")

@per_trial(group="System")
def stage(topic):
    return LLM().chat(os.environ.get("ASK", "ok"))

@metric
def schema(sample):
    return stage("news") != "broken"

def test_schema(case, score):
    score(stage("news"), schema)

@pytest.mark.llmeval(needs=schema)
async def test_later(case, score):
    score(await asyncio.to_thread(stage, "news"), Rubric("Is fine."))
"""


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.usefixtures("any_isolation")
def test_a_stage_runs_once_per_trial_and_has_its_own_budget(project, endpoint, concurrency):
    noise = iter(range(1000))
    endpoint.app = lambda r: completion(
        last_message(r), tokens=(500 * len(last_message(r)) + next(noise), 0)
    )
    project.policy(f"concurrency: {concurrency}")
    project.dataset(numbered(6))
    project.evals(EVALS)
    project.update().says("baselines/test_evals.stage.json (1 case, 5 trials)")
    assert len(endpoint.app_requests) == 5
    project.pytest("--llmeval-dry-run").exits(0, "stage 1 1 0")
    project.pytest("-k", "c1").exits(0)
    project.pytest(ASK="long").exits(1, "stage::cost rose 10")
    assert [r["test"] for r in project.report()["results"] if "usage" in r] == [
        "test_evals.py::stage"
    ] * project.trials()


def test_a_missed_need_is_the_one_root_cause(project, endpoint):
    project.policy("gate: {metrics: {cost: {max_rise: null}}}")
    project.dataset(numbered(6))
    project.evals(EVALS)
    project.update()
    endpoint.requests.clear()
    project.pytest(ASK="broken").exits(1, "Broke: 12 cases (6 as a result of these)")
    (reason,) = project.report()["gate"]["reasons"]
    assert reason.startswith("test_schema::schema fell") and "root cause of 1 other drop" in reason
    assert endpoint.judge_requests == []


def test_stages_give_the_same_verdict_in_shards_and_workers(project):
    project.dataset(numbered(6))
    project.evals(EVALS)
    project.update("-n2")
    for n in (1, 2):
        project.pytest(f"--llmeval-shard={n}/2", f"--llmeval-report={n}.json").exits(0)
    project.llmeval("gate", "1.json", "2.json").exits(0, "stage")
    project.pytest("--llmeval-resume=1.json", "--llmeval-resume=2.json").exits(0, "stage")


LABELLED = """
@metric
def label(sample):
    return Score(sample.output == sample.expected, details={"expected": sample.expected, "predicted": sample.output})
"""


def test_macro_f1_blocks_a_lost_rare_class_that_the_mean_tolerates(project):
    project.policy('gate: {tolerance: 0.1, metrics: {"label:macro_f1": {tolerance: 0.1}}}')
    project.dataset(
        [{"id": n, "input": n, "expected": "rare" if n < 2 else "usual"} for n in range(40)]
    )
    project.eval_of('score(os.environ.get("ALWAYS", case.expected), label)', before=LABELLED)
    project.update()
    done = project.pytest("--llmeval-trials=1", ALWAYS="usual").exits(
        1, "label:macro_f1 fell 51.3 points"
    )
    done.says("expected \\ predicted rare usual rare · 2 usual · 38")
    assert len(project.report()["gate"]["reasons"]) == 1


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd")), min_size=1))
def test_macro_f1_is_the_mean_of_each_labels_harmonic_mean(pairs):
    scores = []
    for label in {name for pair in pairs for name in pair}:
        hits = pairs.count((label, label))
        precision = hits and hits / sum(predicted == label for _, predicted in pairs)
        recall = hits and hits / sum(expected == label for expected, _ in pairs)
        scores.append(hits and 2 * precision * recall / (precision + recall))
    assert macro_f1(pairs) == pytest.approx(sum(scores) / len(scores))


def test_a_stage_that_raises_is_one_placed_line_for_each_reader(project):
    project.dataset(numbered(2))
    project.eval_of("score(stage(), IsJson())", before="@per_trial\ndef stage(): return 1 / 0")
    done = project.pytest().exits(
        1, "stage() did not finish: ZeroDivisionError: division by zero (test_evals.py:6)"
    )
    done.says("could not be judged")

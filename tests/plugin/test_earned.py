"""Ordinary ways in which a gate could turn red on nothing, or green on less than it says."""

import pytest
from support.project import numbered

BY_CHANCE = """
import random

@metric
def check(sample):
    if random.Random(f"{sample.case.id} {sample.case.trial} {os.environ.get('RUN')}").random() < 0.08:
        return Score(outcome=os.environ["OUTCOME"])
    return Score(outcome="skip") if "DODGE" in os.environ and sample.case.id < "c3" else True
"""


@pytest.mark.parametrize("outcome", ["error", "skip"])
def test_errors_and_skips_that_come_by_chance_do_not_block(project, outcome):
    project.env["OUTCOME"] = outcome
    project.policy("gate: {max_errors: 0.2}")
    project.dataset(numbered(60))
    project.eval_of("score(case.input, check, Equals())", before=BY_CHANCE)
    project.update()
    for run in (1, 2):
        project.pytest(RUN=run).exits(0)
    project.pytest(DODGE=1).exits(1, "test_it::check was skipped on")


def test_shards_never_call_one_flake_a_block(project):
    project.dataset(numbered(40))
    project.eval_of(
        'score(case.id in os.environ.get("FLAKE", "").split() and not case.trial, Equals(False))'
    )
    project.update()
    for n in (1, 2):
        project.pytest(f"--llmeval-shard={n}/2", f"--llmeval-report={n}.json", FLAKE="c1").exits(0)
    project.llmeval("gate", "1.json", "2.json").exits(3, "More trials are needed")
    project.pytest("--llmeval-resume=1.json", "--llmeval-resume=2.json", FLAKE="c1").exits(0)


def test_the_last_eval_cannot_be_skipped_or_deleted_unnoticed(project):
    project.dataset(numbered(2))
    project.write("test_unit.py", "def test_unit(): pass")
    project.eval_of(
        "score(case.input, Equals())", before='pytest.importorskip(os.environ.get("SDK", "json"))'
    )
    project.update()
    project.commit(branch="change")
    project.pytest(SDK="missing_sdk").exits(1, "The test test_it was removed or skipped")
    (project.root / "test_evals.py").unlink()
    project.pytest("--llmeval-base=main").exits(1, "The test test_it was removed or skipped")
    project.update().says("Deleted baselines/")


@pytest.mark.parametrize("then", ["a late import", "another model", "nosuch.py", "-knomatch"])
def test_a_report_does_not_outlive_what_it_says(project, then):
    project.dataset(numbered(2))
    project.write("app.py", "answer = str")
    project.eval_of("import app\nscore(app.answer(case.input), Equals())")
    project.pytest().exits(0)
    project.policy("gate: {tolerance: 0.01}")
    project.llmeval("gate").exits(0)
    if then == "a late import":
        project.write("app.py", "answer = repr")
    elif then == "another model":
        project.policy("models: {app: other}")
    else:
        project.pytest(then)
    project.llmeval("gate").exits(3)


METRICS = """
def avoids(words):
    calls = []
    return metric(lambda s: calls.append(1) or not any(w in s.text for w in words), name="factory")

class MaxLen:
    def __init__(self, most): self.most = most
    def __call__(self, sample): return len(sample.text) <= self.most

class Parent(Metric):
    def measure(self, sample): return len(sample.text) < 77

class Child(Parent): pass
"""


def test_fingerprints_follow_settings_and_not_the_runs_own_data(project):
    project.dataset(numbered(3))
    body = """
        found, limit = case.input + os.environ.get("NEW", ""), 88
        def local(sample): return sample.text == found and len(found) < limit
        score(found, avoids(["refund"]), metric(MaxLen(55), name="object"), Child(), local)
        score(found, Equals(), expected=lambda: found)
    """
    project.eval_of(body, before=METRICS)
    project.update()
    project.pytest(NEW="!").exits(0)
    weaker = body.replace('["refund"]', "[]").replace("55", "550").replace("88", "880")
    project.eval_of(weaker, before=METRICS.replace("77", "770"))
    project.pytest().exits(
        1, *(f"{name} was changed" for name in ("factory", "object", "child", "local"))
    )


def test_an_application_that_memoises_is_not_blocked_on_cost(project):
    project.dataset(numbered(8))
    project.eval_of(
        "score(llm.chat(lookup(case.input)), Equals())",
        before="import functools\nlookup = functools.cache(LLM().chat)",
    )
    project.update()
    project.pytest().exits(0)


def test_score_takes_the_output_as_it_was(project):
    project.dataset(numbered(1))
    project.eval_of(
        'turns = [{"say": "wrong"}]\nscore(turns, Contains("ok"))\nturns[0]["say"] = "ok"'
    )
    project.pytest().exits(1)
    assert project.report()["results"][0]["output"] == [{"say": "wrong"}]


def test_a_queue_workers_calls_make_the_cost_unknown_until_cases_run_alone(project):
    policy = "concurrency: 2\ntimeout: 30\ngate: {metrics: {cost: {ceiling: 1}}}"
    project.policy(f"{policy}\nisolation: thread")
    project.dataset(numbered(8))
    project.eval_of(
        """
        with lock:
            if not worker.is_alive():
                worker.start()
        jobs.put((case.input, answer := queue.Queue()))
        score(answer.get(), Equals())
        """,
        before="""
        import queue, threading
        jobs, lock = queue.Queue(), threading.Lock()

        def serve():
            while True:
                question, answer = jobs.get()
                answer.put(LLM().chat(question))

        worker = threading.Thread(target=serve, daemon=True)
        """,
    )
    project.pytest().exits(1, "8 passed", "could not be judged", "Set concurrency=1")
    results = project.report()["results"]
    assert {r["usage"]["cost"] for r in results} == {None} and any(r["trace"] for r in results)
    project.pytest("--llmeval-concurrency=1").exits(0)
    assert {r["usage"]["input_tokens"] for r in project.report()["results"]} == {100}
    project.policy(policy)
    project.pytest().exits(0)
    assert {r["usage"]["input_tokens"] for r in project.report()["results"]} == {100}


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
def test_resuming_runs_a_case_again_that_changed_though_no_file_did(project, workers):
    marker = '[{"id": "a", "input": os.environ["A"]}, {"id": "b", "input": "b"}]'
    project.eval_of("score(llm.chat(case.input), Contains(case.input))", marker=marker)
    project.pytest("--llmeval-trials=2", A="old").exits(0)
    project.pytest("--llmeval-resume=.llmeval/report.json", *workers, A="new").exits(0)
    assert [r["output"] for r in project.report()["results"]] == ["new", "new", "b", "b"]
    assert len(project.endpoint.requests) == 6


def test_a_secret_given_to_a_stage_reaches_no_file(project):
    project.dataset(numbered(1))
    project.eval_of(
        'score(stage(os.environ["OPENAI_API_KEY"]), Equals())',
        before='@per_trial\ndef stage(given): return "q0"',
    )
    project.update()
    stored = [*project.root.glob("baselines/*"), project.root / ".llmeval/report.json"]
    assert not any("sk-test" in path.read_text() for path in stored)


def test_no_key_reaches_pytests_own_reports(project):
    project.policy("concurrency: 2")
    project.dataset(numbered(1))
    project.eval_of('print(key := os.environ["OPENAI_API_KEY"])\nraise ValueError(key)')
    done = project.pytest("--junitxml=junit.xml", "--json-report").exits(1, "[masked]")
    for text in (
        done.out,
        *((project.root / name).read_text() for name in ("junit.xml", ".report.json")),
    ):
        assert project.env["OPENAI_API_KEY"] not in text


def test_a_ceiling_on_calls_that_nobody_saw_is_not_kept(project):
    project.policy("gate: {metrics: {cost: {ceiling: 0.001}}}")
    project.dataset(numbered(1))
    project.eval_of("score(case.input, Equals())")
    project.pytest().exits(1, "no model call was seen", "record_usage")


def test_a_selection_is_not_held_to_the_whole_datasets_floor(project):
    project.policy("gate: {metrics: {equals: {floor: 0.8}}}")
    project.dataset(numbered(10))
    project.eval_of('score(case.id < "c3", Equals(False))')
    project.pytest("-k", "c1").exits(0)
    project.pytest("-k", "c0 or c1 or c2").exits(1, "under its floor")

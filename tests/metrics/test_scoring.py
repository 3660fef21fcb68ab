import threading
from unittest import mock

import pytest
from support.project import numbered
from test_rule_checks import check, scored

import pytest_llmeval as m
from pytest_llmeval.metrics.base import REGISTRY
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.runtime.deadlines import Deadline


def outcomes(project):
    (result,) = project.report()["results"]
    return {score["metric"]: score["outcome"] for score in result["scores"]}


def test_rule_checks():
    schema = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
    check(m.Equals(), [" Oslo\n"], expected="Oslo")
    check(m.Equals("oslo"), misses=[" Oslo\n"])
    check(m.Contains(), ["In Oslo."], expected="Oslo")
    check(m.Contains(["In", "Bergen"]), misses=["In Oslo."])
    check(m.Equals(42), ["42"])
    check(m.Contains(""), errors=["42"])
    check(m.Equals(""), [""])
    check(m.Matches(r"ORD-\d{5}"), ["ORD-12345"])
    check(m.Matches("^1"), misses=["ORD-12345"])
    check(m.IsJson(), ['{"n": 1}'], ["", '{"n": NaN}'])
    check(m.JsonSchema(schema), ['{"n": 1}'], ['{"n": NaN}', {"n": "1"}])
    check(m.Equals({"n": "1"}), [{"n": "1"}])


def test_a_field_given_to_score_stands_in_for_the_cases():
    case = m.Case(id="c", input="x", expected="Oslo")
    jobs = [
        (m.Equals(), m.Sample("Oslo", case)),
        (m.Equals(), m.Sample("Rome", case, {"expected": "Rome"})),
        (m.Contains(), m.Sample("Rome", case, {"expected": None})),
    ]
    scores = score_all(jobs, Deadline(60), threads=False)
    assert [score.outcome for score in scores] == ["pass", "pass", "error"]


@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_a_broken_metric_is_an_error_and_the_others_still_run(project, concurrency):
    project.policy("timeout: 1")
    project.dataset(numbered(1))
    project.eval_of(
        """
        import numpy
        async def error_slow_async(sample): await asyncio.sleep(600)
        async def pass_async(sample): return 0.9
        values = dict(
            error_nan=float("nan"), error_high=12, error_low=-1, error_none=None, error_text="1",
            error_confidence=Score(1, confidence=7), pass_true=True, miss_low=0.49,
            pass_numpy=numpy.bool_(True), skip_it=Score(outcome="skip"), miss_said=Score(0.9, "miss"),
        )
        score(
            "x",
            metric(lambda sample: 1 / 0, name="error_raises"),
            metric(lambda sample: time.sleep(600), name="error_slow"),
            metric(lambda sample: 0.7, name="miss_threshold", threshold=0.8),
            error_slow_async,
            pass_async,
            [metric(lambda sample, v=v: v, name=name) for name, v in values.items()],
        )
        """
    )
    project.pytest("--llmeval-concurrency", concurrency).exits(1, "could not be judged")
    found = outcomes(project)
    assert len(found) == 16
    assert found == {name: name.partition("_")[0] for name in found}


def test_errors_never_raise_the_mean(project):
    project.dataset(numbered(4))
    project.eval_of(
        'score("x", check)',
        before="""
        @metric
        def check(sample):
            return sample.case.id in ("c0", "c1") or float(os.environ.get("REST", 0))
        """,
    )
    project.update()
    project.pytest(REST="nan").exits(1, "check 50.0% 50.0% 0.0 2/4", "2 of 4 scores are errors")
    project.llmeval("baseline", "update", REST="nan").exits(1, "No baseline was written")
    project.policy("gate: {max_errors: 0.5}")
    project.pytest(REST="nan").exits(0, "allowed and counted as 0")


def test_metrics_run_together_and_see_the_fields(project):
    project.policy("concurrency: 2\nisolation: thread")
    project.dataset([{"input": "q", "context": "old", "topic": "tax"}])
    project.eval_of(
        'score("out", meets, meets, context="new", extra=3)',
        before="""
        import threading
        both = threading.Barrier(2, timeout=30)

        @metric
        def meets(s):
            both.wait()
            return (s.output, s.input, s.context, s.extra, s["topic"]) == ("out", "q", "new", 3, "tax")
        """,
    )
    project.pytest().exits(0)
    assert outcomes(project) == {"meets": "pass", "meets_2": "pass"}


def test_a_metric_class_is_an_immutable_value():
    with mock.patch.dict(REGISTRY):

        class ShorterThan(m.Metric):
            limit: int

            def measure(self, sample):
                return len(sample.text) < self.limit

    with pytest.raises(AttributeError):
        ShorterThan(3).limit = 4
    assert ShorterThan(3) == ShorterThan(3)
    score = scored(ShorterThan(3), "ab")
    assert (score.metric, score.outcome) == ("shorter_than", "pass")


def test_the_functions_in_a_combination_run_at_once():
    three = threading.Barrier(3, timeout=30)
    assert scored(m.Each(lambda sample: three.wait() >= 0), ["a", "b", "c"]).value == 1


def test_a_missed_need_is_the_named_cause_and_saves_the_call(project, endpoint):
    project.dataset(numbered(1))
    project.eval_of(
        'score("x", Contains("x", needs="rubric"), Rubric("ok", needs="is_json"), IsJson())'
    )
    project.pytest().exits(1)
    assert set(outcomes(project).values()) == {"miss"}
    assert project.scores("contains", "reason") == {"c0": "not run, because is_json missed"}
    assert endpoint.requests == []


def test_any_output_gives_a_strict_json_report(project):
    project.dataset(numbered(1))
    project.eval_of(
        r"""
        loop = []
        loop.append(loop)
        output = {1: float("inf"), "text": "\ud83d", "set": {2, 1}, "object": object(), "loop": loop}
        score(output, lambda sample: Score(1, reason="\udc00", details={"n": float("nan")}))
        """
    )
    project.pytest().exits(0)
    output = project.report()["results"][0]["output"]
    assert (output["1"], output["text"], output["set"]) == (None, "?", [1, 2])


def test_traceable_nests_calls_across_threads_and_loops(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.eval_of(
        "score(await answer(case.input), Equals())",
        before="""
        @traceable
        def retrieve(query):
            return query

        @traceable(name="pipeline")
        async def answer(question):
            return await asyncio.to_thread(retrieve, question)

        assert retrieve("outside an eval") == "outside an eval"
        """,
    )
    project.pytest().exits(0)
    for result in project.report()["results"]:
        outer, inner = result["trace"]
        assert (outer["name"], inner["name"], inner["parent"]) == (
            "pipeline",
            "retrieve",
            outer["id"],
        )
        assert (inner["input"], inner["output"]) == ({"query": result["input"]}, result["input"])

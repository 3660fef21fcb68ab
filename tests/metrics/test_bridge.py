"""The real deepeval, from the environment that .ci/setup/judges.sh makes, with a scripted judge."""

import json
import os
import threading

import pytest
from support.docs import save_examples
from support.endpoint import last_message
from support.project import REPOSITORY, numbered

PYTHON = REPOSITORY / ".ci/tools/deepeval/bin/python"
FIVE = ("answer_relevancy", "faithfulness", "contextual_precision", "toxicity", "kind_tone")
EVALS = """
    from deepeval.metrics import *
    from deepeval.test_case import SingleTurnParams

    # One object of each serves all cases at once.
    FIVE = [
        AnswerRelevancyMetric(),
        FaithfulnessMetric(),
        ContextualPrecisionMetric(),
        ToxicityMetric(),
        GEval("Kind tone", evaluation_steps=["Is it kind?"], evaluation_params=[SingleTurnParams.ACTUAL_OUTPUT]),
    ]

    class Long(BaseMetric):
        threshold = 0.5
        def measure(self, test_case):
            self.score = float(len(self.model.generate(test_case.actual_output)) > 3)

    @pytest.mark.llmeval("cases", concurrency=32)
    def test_five(case, score):
        score(case["output"], *FIVE)

    @pytest.mark.llmeval("broken")
    def test_broken(case, score):
        score(case["output"], FIVE[1])

    @pytest.mark.llmeval([{"input": "GOOD?", "expected_tools": ["search"]}])
    def test_others(case, score):
        from deepeval.telemetry.client import NoopBackend, get_backend
        assert isinstance(get_backend(), NoopBackend)
        named = DeepEval("GEval", {"name": "named", "evaluation_steps": ["Ok?"], "evaluation_params": ["input"]})
        talk = [{"role": "user", "content": "GOOD?"}, {"role": "assistant", "content": "GOOD."}]
        score("GOOD", named, Long(), DeepEval("ToolCorrectness"), tool_calls=[{"name": "search", "arguments": "{}"}])
        score(talk, DeepEval("TurnRelevancy"))

    @pytest.mark.llmeval([{"id": str(n), "input": n} for n in (0, 1, 9)])
    def test_traced(case, score):
        search = traceable(name="search")(lambda query: "nothing")
        for _ in range(case.input):
            search("same")
        score("done", DeepEval("AgentLoopDetection"))
"""


def judge(request):
    """Approves what is marked GOOD, and carries the mark from one step to the next."""
    prompt = last_message(request)
    if "response_format" not in request:
        return "plain text"
    mark = next((m for m in ("GOOD", "POOR", "NONE", "FEW", "JUNK") if m in prompt), "")
    agrees = (mark != "POOR") != ("toxic" in prompt or "biased" in prompt)
    one = {"verdict": "yes" if agrees else "no", "reason": mark}
    verdicts = [one] * {"NONE": 0, "FEW": 1}.get(mark, 2)
    known = one | {"verdicts": verdicts, "score": 10 * agrees}
    keys = request["response_format"]["json_schema"]["schema"]["properties"]
    return (
        "Sorry."
        if mark == "JUNK"
        else json.dumps({key: known.get(key, [mark] * 2) for key in keys})
    )


def row(name, mark):
    return {
        "id": name,
        "input": f"{mark} {name}?",
        "output": f"{mark} {name}.",
        "expected": mark,
        "context": [f"{mark} {name}"] * 2,
    }


@pytest.fixture
def bridged(project):
    """Runs pytest beside deepeval, with its telemetry off."""
    if not PYTHON.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("deepeval is missing")
    quiet = {"DEEPEVAL_TELEMETRY_OPT_OUT": 1, "DEEPEVAL_DISABLE_DOTENV": 1, "HOME": project.root}
    return lambda *arguments: project.run(PYTHON, "-m", "pytest", "--tb=line", *arguments, **quiet)


@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_the_gate_works_beside_deepevals_own_plugin(project, bridged, concurrency):
    project.policy(f"concurrency: {concurrency}\ngate: {{metrics: {{equals: {{floor: 0.9}}}}}}")
    project.dataset(numbered(6))
    project.eval_of('score(llm.chat("wrong" if case.id == "c3" else case.input), Equals())')
    bridged().exits(1, "deepeval-4", "5 passed", "1 missed", "under its floor")
    bridged("-k", "not c3").exits(0, "5 passed")


def test_the_examples_for_switching_run(project, endpoint, bridged):
    endpoint.app = judge
    save_examples(project, "docs/guides/switching.md")
    project.dataset([row("returns", "GOOD")], "support")
    bridged().exits(0, "2 passed")
    scored = [[score["metric"] for score in r["scores"]] for r in project.report()["results"]]
    assert sorted(scored) == [["answer_relevancy", "bias"], ["bias"]]


def test_deepeval_runs_through_our_client_32_cases_at_once(project, endpoint, bridged):
    waiting, everyone = set(), threading.Event()

    def held(request):
        """Nothing is answered until all 32 cases have a request open."""
        waiting.update(n for n in range(32) if f" c{n}." in last_message(request))
        if len(waiting) == 32 or not everyone.wait(60):
            waiting.add("together" if len(waiting) == 32 else "apart")
            everyone.set()
        return judge(request)

    endpoint.app = held
    project.dataset([row(f"c{n}", "POOR" if n % 3 else "GOOD") for n in range(32)])
    project.dataset([row(mark, mark) for mark in ("NONE", "FEW", "JUNK")], "broken")
    project.evals(EVALS)
    done = bridged("-p", "deepeval")
    results = {}
    for result in project.report()["results"]:
        results.setdefault(result["test"].partition("::")[2], {})[result["case"]] = result
    assert "together" in waiting and "apart" not in waiting, done.out
    for n in range(32):
        result = results["test_five"][f"c{n}"]
        wanted = (0, "miss") if n % 3 else (1, "pass")
        assert {s["metric"]: (s["value"], s["outcome"]) for s in result["scores"]} == dict.fromkeys(
            FIVE, wanted
        )
        calls = [span for span in result["trace"] if span["kind"] == "model"]
        assert result["judge_usage"]["calls"] == len(calls) == 13
    assert {request["model"] for request in endpoint.requests} == {"gpt-4o"}
    for mark, reason in {
        "NONE": "no verdicts",
        "FEW": "1 verdicts for 2",
        "JUNK": "no verdict",
    }.items():
        (score,) = results["test_broken"][mark]["scores"]
        assert score["outcome"] == "error" and reason in score["reason"]
    untraced, once, looping = (results["test_traced"][n]["scores"][0] for n in "019")
    assert "@traceable" in untraced["reason"] and once["value"] == 1 > looping["value"]
    (others,) = results["test_others"].values()
    assert {s["metric"]: s["value"] for s in others["scores"]} == dict.fromkeys(
        ("named", "long", "tool_correctness", "turn_relevancy"), 1
    ), others

    def prints(report):
        return {
            (r["case"], s["metric"], s["fingerprint"], s["value"])
            for r in report["results"]
            for s in r["scores"]
        }

    before, asked = prints(project.report()), len(endpoint.requests)
    bridged("-k", "five")
    again = prints(project.report())
    assert len(endpoint.requests) == asked and len(again) == 160 and again < before
    project.policy("models: {judge: another}")
    bridged("-k", "others")
    assert "long" in {metric for _, metric, *_ in prints(project.report()) - before}


def test_without_deepeval_the_error_says_what_to_install():
    from pytest_llmeval import CannotScore, DeepEval

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(CannotScore, match=r"pip install .*\[deepeval\]"),
    ):
        patch.setattr(os, "environ", dict(os.environ))
        DeepEval("ToxicityMetric")

"""`llmeval plan`, with a simulated endpoint in the planner's place."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import in_turn, last_message, verdict
from support.in_process import llmeval

from pytest_llmeval import MaxCost
from pytest_llmeval.cases.case import Case
from pytest_llmeval.metrics.yaml_evals import read_declared
from pytest_llmeval.planner.offers import misfit, offers
from pytest_llmeval.planner.plan import Brief, Cost, Plan, Step

HISTORY = [
    {"id": "rome", "input": "When did Rome fall?", "expected": "476", "output": "In 476."},
    {"id": "wall", "input": "When did the Wall fall?", "expected": "1989", "output": "In 1991."},
]
COMMAND = "plan", "check our history answers for facts and logic", "--dataset", "history"


def plan_of(*steps):
    keys = ("dimension", "metric", "setting")
    metrics = [
        dict(zip(keys, step, strict=True)) | {"reason": f"{step[0]} was asked for"}
        for step in steps
    ]
    return json.dumps({"metrics": metrics})


def test_a_wrong_plan_is_asked_for_again_and_the_right_one_is_saved_and_run(project, endpoint):
    project.dataset(HISTORY, "history")
    good = ("Facts", "contains", "ignored"), ("logic", "rubric", "The answer: reasons soundly.")
    wrong = ("facts", "faithfulness", ""), ("tone", "rubric", "null"), ("memory", "retention", "")
    endpoint.app = in_turn(plan_of(*wrong), plan_of(*good, good[0]))
    endpoint.judge = lambda request: verdict()
    done = project.llmeval(*COMMAND, "--run")
    done.exits(1, "facts 50.0% 2/2", "logic 100.0% 2/2", "Overall score: 75.0%")
    faults = last_message(endpoint.app_requests[1])
    assert (
        "faithfulness: it does not fit this dataset" in faults and "rubric needs its text" in faults
    )
    saved = (project.root / "evals/history.eval.yaml").read_text()
    assert "# logic was asked for" in saved and "2 cases: 2 judge calls; about $0.00" in saved
    assert len(endpoint.judge_requests) == 2
    llmeval(project, *COMMAND).exits(2, "exists already")
    assert len(endpoint.app_requests) == 2


def test_a_plan_that_names_an_unknown_metric_is_never_saved(project, endpoint):
    project.dataset(HISTORY, "history")
    project.write("own.py", "open('imported', 'w')\ndef check(sample): return True\n")
    sound = ("facts", "contains", "")
    endpoint.app = in_turn(
        "Gladly!", plan_of(sound, ("x", "own:check", "")), plan_of(sound, ("logic", "logik", ""))
    )
    llmeval(project, *COMMAND, "--run").exits(
        2, "nothing was saved", "no such metric. Did you mean 'logic'?"
    )
    assert len(endpoint.requests) == 3
    assert not (project.root / "evals").exists() and not (project.root / "imported").exists()


def test_the_knowledge_is_the_users_to_name_and_each_request_is_counted(project, endpoint):
    project.dataset([{"input": row["input"]} for row in HISTORY], "history")
    project.write("facts/rome.md", "Rome fell in 476.\n")
    endpoint.app = lambda request: plan_of(("cost", "fact_check", "os:system"))
    project.write("prompts/long.md", "word " * 800_000 + "{{ input }}")
    project.policy("ci: {evals: [tests/llm]}")
    done = llmeval(project, *COMMAND, "--knowledge", "facts", "--prompt", "long")
    done.exits(0, "knowledge: facts", "name: cost_fact_check", "Wrote tests/llm/history.eval.yaml")
    done.says("4 judge calls and 2 application calls; about $0.3")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--prompt", "nope"), "nope"),
        (("--prompt", "ask"), "'question' is undefined"),
        (("--call", "os:sep"), "no function"),
        (("--name", "../up"), "no plain name"),
        (("--dataset", "histroy"), "Did you mean 'history'?"),
    ],
)
def test_a_mistake_is_found_before_a_model_is_called(project, endpoint, arguments, message):
    project.dataset(HISTORY, "history")
    project.write("prompts/ask.md", "{{ question }}")
    llmeval(project, *COMMAND, *arguments).exits(2, message)
    assert not endpoint.requests


def test_only_metrics_that_the_columns_allow_are_offered():
    bare = offers([Case(id="a", input="q", context="c"), Case(id="b", input="q")], False)
    full = offers([Case(id="a", input="q", context="c", expected="e")], True)
    needy = {"faithfulness", "correctness", "fact_check"}
    assert {"rubric", "logic"} <= bare.keys() and not needy & bare.keys() and needy <= full.keys()
    assert "all_of" not in full and full["word_count"].settings("50") == {"max": 50}


def test_a_limit_on_cost_fits_unless_the_outputs_are_recorded():
    assert misfit(MaxCost(0.01), [Case(id="a", input="q")]) is None
    assert "no model call" in misfit(
        MaxCost(0.01), [Case(id="a", input="q", columns={"output": "x"})]
    )


@given(
    st.text(
        st.sampled_from("a1 #:-'\"\\\n\r\x85\u2028\x00{é😀") | st.characters(codec="utf-8"),
        min_size=1,
    )
)
def test_a_models_words_stay_text_in_the_saved_file(text):
    steps = [Step("true", "rubric", {"text": f"{text}."}, f"{text}\ncall: os:system")]
    plan = Plan(Brief(text, "1e3", []), steps, text, Cost(0, 1, None))
    declared, (rubric,) = read_declared(plan.yaml(), "plan")
    assert (declared.description, declared.dataset, declared.call) == (text, "1e3", None)
    assert (rubric.name, rubric.text) == ("true", f"{text}.")

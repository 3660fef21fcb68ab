"""Other tools' rows: what is the question, what the reference, and what only an old answer."""

import pytest
from test_dataset_formats import read

from pytest_llmeval.cases import promptfoo
from pytest_llmeval.cases.datasets import load
from pytest_llmeval.cases.editing import extend
from pytest_llmeval.errors import InputError
from pytest_llmeval.metrics.yaml_evals import build_metric

ASKED = [{"role": "user", "content": "q"}]
INPUTS = {"question": "q"}


def chat(answer, **more):
    return [*ASKED, {"role": "assistant", "content": answer, **more}]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"inputs": INPUTS, "outputs": "old", "expectations": {"expected_response": "a"}}, "a"),
        ({"inputs": INPUTS, "outputs": {"r": "old"}, "expectations": {"answer": "a"}}, "a"),
        ({"inputs": INPUTS, "outputs": "old", "expectations": {"expected_facts": ["f"]}}, None),
        ({"inputs": INPUTS, "outputs": "old"}, None),
        ({"inputs": INPUTS, "outputs": {"answer": "old"}, "run_type": "chain"}, None),
        ({"input_question": "q", "output_answer": "old", "run_type": "chain"}, None),
        ({"user_input": "q", "response": "old"}, None),
        ({"question": "q", "answer": "old", "contexts": ["c"]}, None),
        ({"query": "q", "response": "old", "context": "c"}, None),
        ({"item": {"question": "q", "ground_truth": "a"}, "sample": {"output_text": "old"}}, "a"),
        ({"messages": chat("old"), "ideal": "a"}, "a"),
        ({"scenario": "s", "turns": chat("old", user_id=None), "expected_outcome": "a"}, "a"),
        ({"turns": chat("old")}, None),
    ],
)
def test_an_old_answer_is_the_output_and_never_the_reference(row, expected):
    dataset = load([row], None)
    (case,) = dataset.cases
    assert case.input in ("q", ASKED) and not dataset.notes()
    assert (case.expected, case["output"]) == (expected, "old")
    assert "expectations" not in case.variables()


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"query": "q", "response": "a"}, "response"),
        ({"inputs": INPUTS, "outputs": {"answer": "a"}}, "outputs"),
        ({"input_question": "q", "output_answer": "a", "input_tokens": "9"}, "outputs"),
        ({"messages": chat("a")}, "last_turn"),
        ({"Messages": chat([{"type": "text", "text": "a"}])}, "last_turn"),
        (
            {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
            "last_turn",
        ),
    ],
)
def test_a_column_that_may_be_either_is_named_until_it_is_settled(row, column):
    dataset = load([row], None)
    (case,) = dataset.cases
    assert case.input in ("q", ASKED) and case.expected == "a"
    assert f'columns={{"expected": "{column}"}}' in dataset.notes()[0]
    settled, off = (load([row], None, columns={"expected": name}) for name in (column, None))
    assert settled.cases == dataset.cases and off.cases[0].expected is None
    assert not settled.notes() and not off.notes()


def test_a_run_sends_no_answer_and_says_what_it_took_for_the_reference(project, endpoint):
    project.dataset([{"messages": chat("a")}])
    project.eval_of("llm.chat(case.input); score('a', Equals())")
    project.pytest().exits(0, "'last_turn' is taken as the right answer")
    assert [request["messages"] for request in endpoint.requests] == [ASKED]
    project.llmeval("dataset", "validate").exits(0, "'last_turn' is taken as the right answer")


def test_conversations():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}
    (case,) = load([{"messages": chat(None, tool_calls=[call])}], None).cases
    assert (case.input, case["expected_tools"]) == (ASKED, [{"name": "f", "arguments": {"n": 1}}])
    for row, columns in (
        ({"input": chat("a")}, None),
        ({"messages": chat("a")}, {"input": "messages"}),
    ):
        assert load([row], None, columns=columns).cases[0].input == chat("a")
    goldens = [{"scenario": "s", "turns": None}, {"scenario": "t", "turns": chat("old")}]
    first, second = load(goldens, None).cases
    assert (first.input, second.input, second["turns"]) == ("s", ASKED, chat("old"))


def test_columns_reach_both_into_a_wrapper_and_past_it():
    rows = [{"item": {"ticket": "q"}}]
    for name in ("ticket", "item.ticket"):
        assert load(rows, None, columns={"input": name}).cases[0].input == "q"


@pytest.mark.parametrize(
    "row", [{"item": {"question": "q", "answer": "a"}}, {"messages": chat("a")}]
)
def test_cases_can_be_added_to_another_tools_file(project, row):
    project.dataset([row])
    extend("cases", project.root, [{"input": "r", "expected": "b"}], None, in_place=True)
    assert [case.expected for case in load("cases", project.root).cases] == ["a", "b"]


def test_cells_as_pandas_writes_them(tmp_path):
    content = (
        """question,ground_truth,gold,note\n['x'],"['Oslo', 'Christiania']",[{'a': 1}],['tis so]"""
    )
    (case,) = read(tmp_path, "a.csv", content)
    assert (case.input, case.expected) == ("['x']", ["Oslo", "Christiania"])
    assert (case["gold"], case["note"]) == ([{"a": 1}], "['tis so]")
    content = "inputs,expectations\n{'question': 'q'},{'guidelines': ['Is kind']}"
    (case,) = read(tmp_path, "a.csv", content)
    assert (case.input, case.criteria) == ("q", ["Is kind"])


def test_a_pydantic_evals_name_is_the_id(tmp_path):
    content = (
        "name: capitals\nevaluators: []\ncases:\n- {name: norway, inputs: q, expected_output: a}"
    )
    (case,) = read(tmp_path, "a.yaml", content)
    assert (case.id, case.input, case.expected) == ("norway", "q", "a")
    assert load([{"name": "Bob", "question": "q"}], None).cases[0].id != "Bob"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cases: [{inputs: q}]\nevaluators: [EqualsExpected]", "'evaluators' are not read"),
        ("cases:\n- {inputs: q, evaluators: [EqualsExpected]}", ":2: pydantic-evals' 'evaluators'"),
        ("tests: [{vars: {q: a}}]\nscenarios: [{config: []}]", "'scenarios' is not read"),
        ("scenarios: [{config: []}]", "'scenarios' is not read"),
        ("- vars: {a: &l [" + "x, " * 30 + "], b: *l, c: *l}", "make over 10,000 cases"),
    ],
    ids=range(5),
)
def test_what_would_be_lost_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "a.yaml", content)


def test_promptfoo_makes_a_case_of_each_combination_of_texts():
    test = {"vars": {"language": ["French", "German"], "tone": ["dry", "warm"], "n": [1, 2]}}
    assert [case.input for case in load([test], None).cases] == [
        {"language": language, "tone": tone, "n": [1, 2]}
        for language in ("French", "German")
        for tone in ("dry", "warm")
    ]
    checked = test | {"id": "a", "assert": [{"type": "contains", "value": "{{language}}"}]}
    checks = [promptfoo.checks(case.row())[0] for case in load([checked], None).cases]
    assert [check["contains"]["value"] for check in checks] == ["French"] * 2 + ["German"] * 2
    (whole,) = load([test | {"options": {"disableVarExpansion": True}}], None).cases
    assert whole.input == test["vars"]


@pytest.mark.parametrize(
    ("check", "threshold", "graded"),
    [
        ({"type": "similar", "value": "a"}, 0.75, False),
        ("similar:a", 0.8, False),
        ({"type": "context-faithfulness"}, 0.5, False),
        ("context-faithfulness", 0.75, False),
        ("answer-relevance(0)", 0, False),
        ({"type": "llm-rubric", "value": "a"}, 0.5, False),
        ({"type": "llm-rubric", "value": "a", "threshold": 0.9}, 0.9, True),
        ({"type": "llm-rubric", "value": "a", "threshold": 0.2}, 0.5, True),
        ({"type": "g-eval", "value": "a"}, 0.7, True),
    ],
)
def test_promptfoos_thresholds(check, threshold, graded):
    row = {"__expected": check} if isinstance(check, str) else {"assert": [check]}
    metric = build_metric(*promptfoo.checks(row))
    assert (metric.threshold, bool(getattr(metric, "scale", None))) == (threshold, graded)

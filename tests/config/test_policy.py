import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.project import REPOSITORY, numbered

from pytest_llmeval.config.policy import parse_policy
from pytest_llmeval.errors import InputError

FULL = """
models:
  app: {name: my-model}
  judge: {name: grok-3-mini, base_url: "https://api.x.ai/v1", api_key_env: XAI_API_KEY}
concurrency: 32
cache: judges
max_spend: 5.00
timeout: 300
gate:
  tolerance: 0.02
  false_alarms: 0.01
  trials: 5
  max_errors: 0
  slices: [language]
  metrics:
    json_schema: {floor: 1.0}
    rubric: {floor: 0.5, tolerance: 0.1}
    "test_reply::rubric": {floor: 0.8}
    "test_loose::*": {tolerance: 0.3}
    cost: {max_rise: 0.25}
    "test_loose::cost": {max_rise: null}
"""


def parsed(text):
    return parse_policy(text.encode(), "quality_gate.yaml").policy


def test_the_most_specific_rule_wins():
    jsonschema.validate(
        yaml.safe_load(FULL), json.loads((REPOSITORY / "schemas/policy.json").read_text())
    )
    limits = parsed(FULL).gate.limits
    reply = limits("evals/test_a.py::test_reply[small]", "rubric")
    assert (reply.floor, reply.tolerance) == (0.8, 0.1)
    assert limits("a.py::other_test_reply", "rubric").floor == 0.5
    assert limits("a.py::test_loose", "equals").tolerance == 0.3
    assert limits("a.py::test_reply", "cost").max_rise == 0.25
    assert limits("a.py::test_loose", "cost").max_rise is None
    rules = '{"evals/test_long_name.py::test_a::m": {floor: 0.1}, "test_a[x]::m": {floor: 0.2}}'
    gate = parsed(f"gate: {{metrics: {rules}}}").gate
    assert gate.limits("evals/test_long_name.py::test_a[x]", "m").floor == 0.2
    assert parsed("").gate.limits("a.py::test", "cost").max_rise == 0.10


def test_yaml_is_read_as_people_mean_it():
    policy = parsed(
        "\ufeffcache: off\r\nmodels:\r\ngate:\r\n  false_alarms: 1e-3\r\n  metrics:\r\n"
    )
    assert (policy.cache, policy.gate.false_alarms, policy.models) == ("off", 0.001, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "gate:\n  trials: 3\n  tolerence: 0.1",
            ":3: unknown key 'tolerence'. Did you mean 'tolerance'?",
        ),
        ("gate:\n  metrics:\n    a: {floor: 1}\n    b: {flor: 1}", ":4: unknown key 'flor'"),
        ("models:\n  app:\n    name: a\n    baseurl: x", ":4: unknown key 'baseurl'. Did you mean"),
        (
            "gate:\n  tolerance: 2%",
            ":2: gate.tolerance: '2%' is not of type 'number'. Write shares",
        ),
        ("gate:\n  metrics:\n    a: {floor: 80}", ":3: gate.metrics.a.floor"),
        ("\ncache: sometimes", ":2: cache: 'sometimes' is not one of"),
        ("gate:\n\ttrials: 3", ":2: is not valid YAML"),
        ("gate: {}\ncache: all\ngate: {}", ":3: 'gate' is given twice"),
        (
            "gate:\n  metrics:\n    hallucination: {ceiling: 0.2}",
            ":3: 'hallucination' is no budget",
        ),
        ("models:\n  app: {name: a, api_key_env: sk-abc}", ":2: api_key_env takes the name"),
        ('timeout: "300"', ":1: timeout: '300' is not of type 'number'. Remove the quotes"),
        (
            "```yaml\ncache: all\n```",
            ":1: is not valid YAML: found character '`' that cannot start any token. Remove the Markdown fence",
        ),
        ("gate:\n  concurrency: 8", ":2: unknown key 'concurrency'. It belongs at the top level"),
        ("- a list", ":1: the file"),
    ],
)
def test_a_mistake_is_placed_and_explained(text, message):
    with pytest.raises(InputError) as raised:
        parsed(text)
    assert f"quality_gate.yaml{message}" in str(raised.value)


words = st.sampled_from(
    ["gate", "metrics", "models", "app", "floor", "name", "1", "null", "&a", "*a", "<<"]
)
marks = st.sampled_from([": ", ":\n  ", "\n", "{", "}", "[", "]", ", ", "- ", " ", "? ", "!!int "])


@given(st.lists(words | marks, max_size=14).map("".join))
def test_any_text_gives_a_policy_or_a_placed_error(text):
    try:
        assert parsed(text).gate.trials >= 1
    except InputError as error:
        assert str(error).startswith("quality_gate.yaml:")


def test_a_misspelt_slice_is_caught_before_any_call(project, endpoint):
    project.policy("gate:\n  slices: [langauge]")
    project.dataset(numbered(2, metadata={"language": "en"}))
    project.eval_of("score(llm.chat(case.input), Contains())")
    message = "quality_gate.yaml:2: no case has the metadata 'langauge'. Did you mean 'language'?"
    project.pytest().exits(4, message)
    project.llmeval("gate").exits(2, message)
    assert endpoint.requests == []


def test_a_misspelt_metric_is_caught_before_any_call(project, endpoint):
    project.policy("gate:\n  metrics: {contians: {floor: 1}}")
    project.dataset(numbered(2))
    project.eval_of("score(llm.chat(case.input), Contains())")
    message = "quality_gate.yaml:2: no metric is named 'contians'. Did you mean 'contains'?"
    project.pytest().exits(4, message)
    project.llmeval("gate").exits(2, message)
    project.policy("gate:\n  metrics: {contains: {floor: 1}}")
    project.llmeval("gate").exits(3)
    assert endpoint.requests == []


def test_a_rule_that_covers_nothing_never_passes_and_is_mended_without_a_run(project):
    project.policy("gate:\n  metrics: {rubric: {floor: 1}}")
    project.dataset(numbered(2))
    project.eval_of("score(case.input, Contains())")
    message = "quality_gate.yaml:2: no metric is named 'rubric'. Choose from: contains."
    project.pytest().exits(1, message)
    project.llmeval("gate").exits(2, message)
    project.policy("gate:\n  metrics: {contains: {floor: 1}}")
    project.llmeval("gate").exits(0)


def test_nothing_is_refused_for_what_the_source_looks_like(project):
    project.policy("gate: {metrics: {answer_relevancy: {floor: 1}}}")
    project.dataset(numbered(1))
    project.write("prompts/own.md", "{{ not jinja")
    project.eval_of(
        'load_prompt("own")\nscore(case.input, AnswerRelevancy())',
        before="load_prompt = str\nclass AnswerRelevancy(Metric):\n  def measure(self, s): return 1",
    )
    project.pytest().exits(0)


def test_a_rule_for_a_file_that_was_not_asked_for_is_no_error(project):
    project.policy("gate: {metrics: {equals: {floor: 1}}}")
    project.dataset(numbered(2))
    project.eval_of("score(case.input, Contains())")
    project.evals(
        '@pytest.mark.llmeval("cases")\ndef test_b(case, score): score(case.input, Equals())',
        "test_b.py",
    )
    project.pytest("test_evals.py").exits(0, "nothing for the policy's 'equals'")
    project.llmeval("gate").exits(3, "Some evals were left out", "'equals'")


def test_a_policy_under_another_name_is_not_ignored(project):
    (project.root / "quality_gate.yaml").rename(project.root / "quality_gate.yml")
    project.llmeval("gate").exits(2, "Rename it to quality_gate.yaml")

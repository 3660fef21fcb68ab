"""Outputs on which a check would never end, were it not stopped."""

import json
import re

import jsonschema
import pytest
from support.project import numbered
from test_rule_checks import check, scored

import pytest_llmeval as m

PATTERN, TEXT = "^(a|a)+$", "a" * 60 + "!"
KEYS = {"patternProperties": {PATTERN: {"type": "integer"}}}
DRAFT = "https://json-schema.org/draft/2019-09/schema"


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr("pytest_llmeval.metrics.rules.time_limits.SEARCH_SECONDS", 0.02)
    for module in ("time_limits", "syntax"):
        monkeypatch.setattr(f"pytest_llmeval.metrics.rules.{module}.CHECK_SECONDS", 0.25)


@pytest.mark.parametrize(
    "schema",
    [
        {"propertyNames": {"pattern": PATTERN}},
        {"additionalProperties": False, **KEYS},
        {"unevaluatedProperties": False, "$ref": "#/$defs/a", "$defs": {"a": KEYS}},
        {"$schema": DRAFT, "unevaluatedProperties": False, "allOf": [KEYS]},
        {"$schema": DRAFT, "unevaluatedProperties": False, **KEYS},
        {"allOf": [{"$schema": DRAFT, "additionalProperties": False, **KEYS}]},
    ],
)
def test_a_schemas_pattern_is_stopped_wherever_it_stands(schema):
    check(m.JsonSchema(schema), [{"aa": 1}], [{"b": 1}])
    assert "pattern timed out" in scored(m.JsonSchema(schema), {TEXT: 1}).reason


def test_a_keys_pattern_may_use_unicode_classes():
    schema = {"patternProperties": {r"^\p{L}+$": {"type": "integer"}}, "properties": {"1": {}}}
    closed = m.JsonSchema(schema | {"additionalProperties": False})
    check(closed, [{"é": 1, "1": "x"}, "[]"], [{"é": "x"}, {"2": 1}])


def test_an_application_that_uses_jsonschema_keeps_its_engine():
    check(m.JsonSchema({"pattern": r"\p{L}"}), ['"é"'], ['"1"'])
    with pytest.raises(re.error):
        jsonschema.Draft7Validator({"pattern": r"\p{L}"}).is_valid("é")


@pytest.mark.parametrize("test", ["@ =~ /(a|a)+/", "match(@, '(a|a)+')", "search(@, '(a|a)+b')"])
def test_a_paths_pattern_is_stopped(test):
    found = ["aab" if "search" in test else "aa"]
    check(m.JsonPath(f"$[?{test}]", found), [[*found, "x"]], [["x"]], [[TEXT]])


def nested(depth):
    return {"kind": 3} if not depth else {"kind": 2, "child": nested(depth - 1)}


TREE = {"anyOf": [{"properties": {"child": {"$ref": "#"}, "kind": {"const": n}}} for n in (1, 2)]}
ENDLESS = {
    "recursive schema": (lambda: m.JsonSchema(TREE), nested(60)),
    "many searches": (lambda: m.Each(m.Matches(PATTERN)), [TEXT] * 50_000),
    "SQL": (m.IsSql, "SELECT " + "STRUCT(" * 24 + "1"),
    "Python": (m.IsPython, "lambda: 0\n" * 100_000),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ENDLESS)
def test_a_check_that_would_not_end_is_an_error(name):
    if name == "SQL":
        pytest.importorskip("sqlglot")
    score = scored(ENDLESS[name][0](), ENDLESS[name][1])
    assert score.outcome == "error" and "the check timed out" in score.reason


def test_a_pile_of_accents_is_compared_like_any_text():
    pile = "a" + "\u0301\u0316" * 250_000
    check(m.Equals(pile), [pile], [pile + "b"])
    check(m.Choice("A"), misses=[pile])


@pytest.mark.usefixtures("any_isolation")
def test_a_run_reports_the_other_cases_while_a_check_is_stuck(project):
    project.policy("timeout: 2\nconcurrency: 4")
    project.dataset([{"id": "stuck", "input": json.dumps(nested(60))}, *numbered(3)])
    project.eval_of(f"score(case.input, AnyOf([JsonSchema({TREE!r}), lambda sample: True]))")
    project.pytest().exits(1, "timed out")
    outcomes = project.scores(field="outcome")
    assert outcomes.pop("stuck", "error") == "error" and list(outcomes.values()) == ["pass"] * 3

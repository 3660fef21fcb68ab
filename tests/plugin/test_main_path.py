"""From a first run to a blocked change, and what each output then holds."""

import json
from xml.etree import ElementTree

import jsonschema
import pytest
from support.endpoint import last_message, verdict
from support.project import REPOSITORY, numbered


@pytest.fixture
def blocked(project, endpoint):
    """A project with a baseline, whose prompt has since broken c0 to c4."""
    project.policy("concurrency: 2")
    project.dataset(numbered(20))
    project.write("prompts/reply.md", "Answer {{ question }}")
    project.eval_of('score(llm.prompt("reply", question=case.input), Contains(), Rubric("Kind."))')
    endpoint.app = lambda r: (
        "Go away" if last_message(r) in [f"Be curt q{n}" for n in range(5)] else last_message(r)
    )
    endpoint.judge = lambda r: (
        verdict("fail", "It is rude.") if "Go away" in last_message(r) else verdict()
    )
    project.update().says("Wrote baselines/test_evals.test_it.json (20 cases, 5 trials)")
    project.write("prompts/reply.md", "Be curt {{ question }}")
    return project


def test_a_worse_prompt_is_blocked_in_every_output(blocked):
    done = blocked.pytest("--junitxml=junit.xml", "--json-report")
    done.exits(1, "Quality gate blocked", "1 failed, 15 passed", "5 missed")
    done.says("contains 100.0% 75.0% -25.0", "20/20 BLOCKED", "c4 (datasets/cases.jsonl:5)")
    done.says("rubric 100% → 0%: It is rude.", "before: Answer q4", "now: Go away")
    done.says("the prompt reply differs from the baseline's")

    report = blocked.report()
    assert (report["format"], report["complete"], report["gate"]["verdict"]) == (1, True, "blocked")
    assert blocked.scores("contains") == {f"c{n}": float(n >= 5) for n in range(20)}
    jsonschema.validate(report, json.loads((REPOSITORY / "schemas/report.json").read_text()))
    (baseline,) = blocked.root.glob("baselines/*.json")
    schema = json.loads((REPOSITORY / "schemas/baseline.json").read_text())
    jsonschema.validate(json.loads(baseline.read_text()), schema)

    junit = ElementTree.parse(blocked.root / "junit.xml")
    assert [case.get("name") for case in junit.iterfind(".//testcase[failure]")] == ["quality_gate"]
    assert junit.find("testsuite").get("failures") == "1"

    embedded = blocked.report(".report.json")
    assert (embedded["exitcode"], embedded["llmeval"]["gate"]["verdict"]) == (1, "blocked")
    assert embedded["tests"][0]["metadata"]["llmeval"]["scores"] == report["results"][0]["scores"]

    blocked.llmeval("gate").exits(1, "Quality gate blocked", "c4")
    assert (
        json.loads(blocked.llmeval("gate", "--format", "json").out)["reasons"]
        == report["gate"]["reasons"]
    )
    blocked.llmeval("gate", "--format", "markdown").exits(1, "## ❌ Quality gate blocked", "| c4 |")
    blocked.pytest("--lf").exits(1, "5 missed", "partial run")


def test_accepting_is_a_baseline_update(blocked):
    blocked.update()
    blocked.pytest().exits(0, "Quality gate passed", "15 passed, 5 missed")
    assert blocked.trials() == 1
    blocked.llmeval("gate").exits(0)


def test_a_selection_is_compared_but_is_no_whole_run(blocked):
    blocked.pytest("-k", "c7 or c8").exits(0, "partial run: test_it ran 2 of 20 cases")
    blocked.llmeval("gate").exits(3, "The report is partial")
    blocked.pytest("test_evals.py::test_it[c1]").exits(1, "Quality gate blocked")
    blocked.llmeval("baseline", "update", "-k", "c7").exits(1, "No baseline was written")


def test_with_no_baseline_a_miss_fails_its_test(project):
    project.dataset([{"id": "capital", "input": "Norway?", "expected": "Oslo"}])
    project.eval_of('score("Bergen", Equals())')
    done = project.pytest().exits(1, "equals missed: expected 'Oslo', got 'Bergen'", "1 failed")
    assert "traceback" not in done.out
    assert project.scores() == {"capital": 0.0}
    project.llmeval("gate").exits(1, "neither baseline nor floor")


@pytest.mark.parametrize(("floor", "code"), [(0.75, 0), (0.76, 1)])
def test_a_floor_makes_misses_soft(project, floor, code):
    project.policy(f"gate: {{metrics: {{equals: {{floor: {floor}}}}}}}")
    project.dataset(numbered(4))
    project.eval_of('score("no" if case.id == "c0" else case.input, Equals())')
    project.pytest().exits(code, "3 passed, 1 missed")
    project.llmeval("gate").exits(code)


def test_a_must_pass_case_fails_whatever_the_mean(project):
    project.policy("gate: {metrics: {equals: {floor: 0.1}}}")
    project.dataset(
        [*numbered(9), {"id": "vital", "input": "a", "expected": "b", "must_pass": True}]
    )
    project.eval_of("score(case.input, Equals())")
    project.pytest().exits(1, "FAILED test_evals.py::test_it[vital]", "1 must_pass case: vital")
    project.llmeval("baseline", "update").exits(1, "must_pass")


def test_an_assert_is_hard_and_lowers_the_mean(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.eval_of('assert case.id != os.environ.get("BAD")\nscore(case.input, Equals())')
    project.update()
    project.pytest(BAD="c2").exits(1, "assert 'c2' != 'c2'", "1 failed, 3 passed", "75.0%", "3/4")
    project.llmeval("gate").exits(1, "test_it failed on 1 case (c2)")


@pytest.mark.parametrize(
    "body", ["pass", "score('x')", "score('x', [])", "score('x', lambda s: Score(outcome='skip'))"]
)
def test_a_test_that_checks_nothing_is_an_error(project, body):
    project.dataset(numbered(1))
    project.eval_of(body)
    project.pytest().exits(1, "nothing was checked")
    project.llmeval("gate").exits(3)


def test_gate_exit_codes_for_usage_and_missing_reports(project):
    project.llmeval("gate").exits(3, "There is no report")
    project.llmeval("gate", "--nonsense").exits(2)
    project.write(".llmeval/report.json", '{"format": 1, "resu')
    project.llmeval("gate").exits(3, "is not valid JSON")
    project.write(".llmeval/report.json", '{"format": 99}')
    project.llmeval("gate").exits(3, "from a newer llmeval")
    project.policy("gaet: {}")
    project.llmeval("gate").exits(2, "quality_gate.yaml:1", "Did you mean 'gate'?")


@pytest.mark.parametrize("kind", ["policy", "report", "baseline"])
def test_the_published_schemas_are_current(project, kind):
    published = json.loads((REPOSITORY / f"schemas/{kind}.json").read_text())
    assert json.loads(project.llmeval("schema", kind).out) == published


def test_the_value_of_a_conftests_option_need_not_be_a_possible_path(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--query')")
    project.write("test_plain.py", "def test_a(): pass")
    project.pytest("--query", "a" * 300).exits(0, "1 passed")


def test_a_suite_with_no_evals_is_left_alone(project):
    project.fresh = True
    (project.root / "quality_gate.yaml").unlink()
    project.write(
        "test_plain.py",
        """
        import sys, threading
        import pytest

        @pytest.mark.parametrize("case, score", [(1, 2)])
        def test_sum(case, score):
            assert case + score == 3
            ours = {name for name in sys.modules if name.startswith("pytest_llmeval")}
            assert {name.rpartition(".")[2] for name in ours} == {"pytest_llmeval", "plugin", "entry", "stale_report", "state", "project"}
            assert not {"openai", "numpy", "msgspec", "yaml", "jinja2", "aiohttp"} & set(sys.modules)
            assert threading.active_count() == 1
        """,
    )
    done = project.pytest("-q", "-p", "no:cacheprovider", PYTHONDONTWRITEBYTECODE=1).exits(0)
    assert "llmeval" not in done.out
    assert [path.name for path in project.root.iterdir()] == ["test_plain.py"]
    assert "--llmeval" in project.pytest("--help").out
    assert "--llmeval" not in project.pytest("--help", "-p", "no:llmeval").out


def test_listing_tests_runs_and_writes_nothing(project):
    project.dataset(numbered(2))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.pytest("--collect-only", "-q").exits(0, "test_it[c0] test_evals.py::test_it[c1]")
    assert not (project.root / ".llmeval").exists()

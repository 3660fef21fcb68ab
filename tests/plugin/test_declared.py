"""Evals written in YAML, and evals over several models."""

import pytest
from support.endpoint import last_message
from support.project import numbered


def test_a_yaml_eval_runs_and_is_gated_like_any_other(project, endpoint):
    project.policy("concurrency: 2")
    project.dataset(numbered(8, tone="dry"))
    project.write("prompts/reply.md", "{{ tone }}: {{ input }}")
    project.write("checks.py", "def is_short(sample): return len(sample.output) < 20")
    project.write(
        "evals/support.eval.yaml",
        """
        dataset: cases
        prompt: reply
        group: Replies
        description: It repeats the question.
        metrics:
          - contains
          - Matches: ^dry
          - rubric: {text: Is kind., name: kind, needs: contains}
          - checks:is_short
        """,
    )
    project.update().says(
        "Wrote baselines/evals.support.eval.yaml.support.json", "Replies", "It repeats"
    )
    assert [s["metric"] for s in project.report()["results"][0]["scores"]] == [
        "contains",
        "matches",
        "kind",
        "is_short",
    ]
    project.pytest("-k", "c3", "-v").exits(0, "evals/support.eval.yaml::support[c3] PASSED")
    project.write("prompts/reply.md", "{{ tone }}")
    endpoint.requests.clear()
    project.pytest().exits(
        1, "support::contains fell 100 points", "root cause of 1 other drop: support::kind"
    )
    assert endpoint.judge_requests == []


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_yaml_eval_calls_the_projects_function(project, kind):
    project.dataset(numbered(2))
    project.write("app/bot.py", f"{kind} answer(question): return question")
    project.write("evals/bot.eval.yaml", "dataset: cases\ncall: app.bot:answer\nmetrics: [equals]")
    project.pytest().exits(0, "2 passed")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "metrics:\n  - equals\n  - contians",
            ":4: no metric is named 'contians'. Did you mean 'contains'?",
        ),
        ("metrics:\n  - rubric: {txt: a}", ":3: rubric has no setting 'txt'. Did you mean 'text'?"),
        ("metrics:\n  - rubric", ":3: rubric needs its setting 'text'"),
        ("metrics:\n  - equals: {needs: shema}", ":3: equals needs 'shema', which is not here"),
        ("metrics:\n  - equals: {threshold: high}", ":3: threshold: Expected `float`"),
        ("promt: a\nmetrics: [equals]", ":2: unknown key 'promt'"),
        ("call: nowhere:f\nmetrics: [equals]", ": cannot import nowhere"),
    ],
)
def test_a_mistake_in_a_yaml_eval_is_placed(project, text, message):
    project.dataset(numbered(2))
    project.write("a.eval.yaml", f"dataset: cases\n{text}")
    project.pytest().exits(4, f"a.eval.yaml{message}")


def test_models_are_shown_side_by_side(project, endpoint):
    endpoint.app = lambda r: last_message(r) if r["model"] == "gpt-4o" else "q0"
    project.policy("gate: {metrics: {equals: {floor: 0}}}")
    project.dataset(numbered(4))
    project.write("a.eval.yaml", "dataset: cases\nmodels: [gpt-4o, gpt-4o-mini]\nmetrics: [equals]")
    done = project.pytest().exits(0, "model equals cost per case tokens per case median latency")
    done.says("gpt-4o 100.0% $0.000450 120", "gpt-4o-mini 25.0% $0.000027 120")

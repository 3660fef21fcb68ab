"""The pages on the gate, the policy, evidence and the review pipeline, followed as written."""

import json
import shlex
import shutil

from support.docs import blocks, commands, follow, save_examples
from support.project import REPOSITORY, numbered

EVALS = """
@traceable
def retrieve(): return look_up(7)

@pytest.mark.llmeval("cases")
def test_reply(case, llm, score):
    retrieve()
    score(llm.chat('"ACCT-123"'), JsonSchema({"type": "string"}), Rubric("Kind."))

@pytest.mark.llmeval("cases")
def test_poems(case, score):
    score(case.input, Equals())
"""


def test_the_policy_the_gates_commands_and_the_evidence_work_together(project):
    save_examples(project, "docs/reference/policy.md")
    policy = (project.root / "quality_gate.yaml").read_text()
    project.write("quality_gate.yaml", policy + blocks("docs/guides/evidence.md", "yaml")[0])
    project.dataset(numbered(2, language="fr"))
    project.evals(blocks("docs/guides/evidence.md", "python")[0] + EVALS)
    update, *rest = commands("docs/reference/gate.md")
    follow(project, update).exits(0)
    project.commit(branch="change")
    searches = [words for words in commands("docs/guides/evidence.md") if words[1] == "search"]
    for words in (*rest, *searches):
        follow(project, words).exits(0)
    # As the action writes the base into its report.
    report = (project.root / ".llmeval/report.json").read_text()
    named = '"base": "trunk (main)", "base_ref": "main"'
    project.write("ci.json", report.replace('"base": "main"', named))
    done = project.llmeval("explain", "c0", "--report=ci.json")
    done.exits(0, "against trunk (main)", "look_up", 'output: "[masked]"', "baseline: 1 1 1 1 1")


def test_the_review_pipelines_tutorial(project):
    page, example = "docs/guides/review-pipeline.md", REPOSITORY / "examples/review_pipeline"
    shutil.copytree(example, project.root, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    project.env["OPENAI_API_KEY"], codes = None, []
    for step in blocks(page, "sh")[1].replace(" && ", "\n").splitlines()[:-1]:  # all but `serve`
        words = shlex.split(step, comments=True)
        variables = dict([words.pop(0).split("=")] if "=" in words[0] else [])
        codes.append(follow(project, words, **variables).code)
    assert codes == [0, 0, 1, 0]
    project.llmeval("compare", "v1", "v2").exits(0, "v1 75.1%", "v2 65.3%", "(+11%)")
    rows = json.loads(project.llmeval("compare", "v1", "v2", "--format=json").out)["rows"]
    worse = {(row["test"], row["metric"]) for row in rows if row["cells"][1]["standing"] == "worse"}
    gated = project.report()["gate"]["comparisons"]
    assert worse == {(c["test"], c["metric"]) for c in gated if c["standing"] == "blocked"} != set()
    evals = (project.root / "evals/test_2_app.py").read_text()
    project.write("evals/test_2_app.py", evals + blocks(page, "python")[0])
    project.pytest("--llmeval-replay").exits(0, "2.8 The summary is short. 100.0%")

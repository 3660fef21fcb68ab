"""The examples of docs/guides/judges.md and docs/guides/calibration.md run, with a scripted judge."""

import ast
import shutil

from support.docs import blocks, commands, follow, save_examples
from support.endpoint import last_message, verdict
from support.in_process import llmeval
from support.judging import approving
from support.project import numbered, shared_path
from test_review import reviewed

JUDGES, CALIBRATION = "docs/guides/judges.md", "docs/guides/calibration.md"
TEXT = "Refunds take two days."
KNOWN = f"""
    from types import SimpleNamespace
    passages = [{TEXT!r}]
    store = SimpleNamespace(search=lambda claim, k: passages)
"""


def test_every_example_of_a_judge_scores_a_pass(project, endpoint):
    endpoint.judge = approving(TEXT)
    save_examples(project, JUDGES)
    project.write("knowledge/refunds.md", TEXT)
    row = {"input": "When?", "expected": TEXT, "context": TEXT, "tests": "assert add(1, 2) == 3"}
    for name in ("cases", "goals"):
        project.dataset([row], name)
    top, body = [KNOWN.replace("\n    ", "\n")], []
    for node in (node for text in blocks(JUDGES, "python") for node in ast.parse(text).body):
        source = ast.unparse(node)
        if not isinstance(node, ast.Expr):
            top.append(source)
        elif "CodeTests" not in source or shutil.which("bwrap"):
            body.append(source if source.startswith("score(") else f"score(reply, {source})")
    body = ["reply = 'def add(a, b): return a + b'", *body, "score(reply, NamesAPrice())"]
    project.eval_of("\n".join(body), before="\n".join(top))
    project.pytest().exits(0, "2 passed")
    scores = [score for result in project.report()["results"] for score in result["scores"]]
    assert len(scores) >= 14 and {score["outcome"] for score in scores} == {"pass"}


def test_labelling_and_calibrating_earn_the_kappa_that_the_policy_demands(project, endpoint):
    endpoint.judge = lambda request: verdict("fail" if "q1" in last_message(request) else "pass")
    project.dataset(numbered(30))
    project.evals(f"""{blocks(CALIBRATION, "python")[0]}
@pytest.mark.llmeval("cases")
def test_reply(case, score):
    score(case.input, Rubric("Is kind."))
    if case.id == "c0":
        score(case.input, useful)
""")
    run, review, *calibrating = commands(CALIBRATION)
    follow(project, run)
    listed = llmeval(project, *review[1:], "--list").exits(0).out.split("\n[")[1:]
    typed = ("f\n" if "q1" in shown else "p\n" for shown in listed)
    reviewed(project, "".join(typed), *review[2:]).says("Saved 31 labels")
    for words in calibrating:
        llmeval(project, *words[1:]).exits(0, "30 of 30")
    project.policy(blocks(CALIBRATION, "yaml")[0].replace("{min", "{floor: 0.5, min"))
    llmeval(project, "gate").exits(0)


def test_the_shown_calibration_is_what_the_command_prints(project):
    command, *shown = blocks(CALIBRATION, "console")[0].splitlines()
    shutil.copy(shared_path("judges/nq301_answer_correctness.jsonl"), project.root / "nq301.jsonl")
    llmeval(project, *command.split()[2:]).exits(0, *shown)

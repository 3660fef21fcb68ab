"""The gated project on which the workflows are tested, and changes to it."""

LABEL = "llmeval-accept"
MARKER = "<!-- quality gate: llmeval -->"
HOSTILE = "@octocat ![x](http://127.0.0.1/x.png) <img src=x>\n::error::forged\n##[error]forged"
# The application is a stand-in that needs no model. Its prompt names the cases that it gets wrong.
APP = f"""
import os, pathlib

def answer(case):
    assert "LLMEVAL_GITHUB_TOKEN" not in os.environ
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(case.id + "\\n")
    wrong = pathlib.Path("prompts/app.md").read_text().split() + os.getenv("DRIFT", "").split()
    if "crash" in wrong:
        raise RuntimeError({HOSTILE!r})
    return {HOSTILE!r} if case.id in wrong else case.input
"""
EVAL = """
from app import answer

@pytest.mark.llmeval("cases")
def test_it(case, score):
    score(answer(case), Equals())
"""
POLICY = "gate: {metrics: {equals: {floor: 0.1}}}\nci: {paths: []}"
MANY = " ".join(f"c{n}" for n in range(12))


def calls(hub):
    """How often the application has been called since this was last asked."""
    path = hub.folder.parent / "calls"
    number = len(path.read_text().split()) if path.exists() else 0
    path.unlink(missing_ok=True)
    return number


def push(project, name, content):
    project.write(name, content)
    project.commit()


def edit(project, name, old, new):
    text = (project.root / name).read_text()
    assert old in text
    push(project, name, text.replace(old, new))


def change_main(project, change):
    project.git("checkout", "-q", "main")
    change()
    project.commit()
    project.git("checkout", "-q", "-B", "topic")

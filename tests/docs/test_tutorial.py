"""The tutorial, followed as it is written, up to the push to GitHub."""

from support.docs import blocks, follow_page
from support.project import REPOSITORY

PAGE = "docs/tutorial.md"


def test_it_ends_in_a_blocked_branch_and_calls_no_model(project, endpoint):
    (project.root / "quality_gate.yaml").unlink()
    (project.root / "llmeval").symlink_to(REPOSITORY)
    no_key = ("git init -b main", "git init -b main\nexport OPENAI_API_KEY=")
    *_, explained = follow_page(project, PAGE, replace=[no_key])
    explained.says("system: You triage support tickets", "BLOCKED")
    comment = project.llmeval("gate", "--base", "main", "--format", "markdown")
    comment.exits(1, "Quality gate blocked against main", "Broke: 22 cases")
    assert ".github/workflows/llmeval.yml" in project.git("ls-tree", "-r", "main")
    assert endpoint.requests == []


def test_it_shows_the_application_that_it_has_you_copy():
    shipped = (REPOSITORY / "examples/tutorial/triage.py").read_text(encoding="utf-8")
    assert blocks(PAGE, "python")[0] == shipped

"""The tutorial, followed as it is written. Its pull request is opened on a stand-in for GitHub."""

from contextlib import closing

from support.actions import Actions
from support.docs import blocks, follow_page
from support.github import Api
from support.project import REPOSITORY

PAGE = "docs/tutorial.md"


def test_it_ends_in_a_blocked_pull_request_and_calls_no_model(project, endpoint, tmp_path):
    (project.root / "quality_gate.yaml").unlink()
    (project.root / "llmeval").symlink_to(REPOSITORY)
    no_key = ("git init -b main", "git init -b main\nexport OPENAI_API_KEY=")
    *_, explained = follow_page(project, PAGE, replace=[no_key])
    explained.says("system: You triage support tickets", "BLOCKED")
    with closing(Api()) as api:
        hub = Actions(project, api, tmp_path / "actions")
        hub.secrets = {}
        hub.pull_request().ends("failure", "blocked", "blocked against main")
    assert "Broke: 22 cases" in api.comments[0]["body"]
    assert endpoint.requests == []


def test_it_shows_the_application_that_it_has_you_copy():
    shipped = (REPOSITORY / "examples/tutorial/triage.py").read_text(encoding="utf-8")
    assert blocks(PAGE, "python")[0] == shipped

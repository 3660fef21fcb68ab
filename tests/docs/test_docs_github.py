"""The examples of the pages on a monorepo, other CI systems, alerts and the planner."""

import json
import os
import re
import sys
from pathlib import Path

import yaml
from support.actions import Actions
from support.docs import blocks, commands, follow, follow_page
from support.endpoint import Http
from support.github import Api, Server
from support.project import REPOSITORY, numbered


def shell(project, script, **env):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return project.run("bash", "-ec", script, PATH=path, **env)


def test_another_ci_gates_a_branch_that_is_behind_main(project):
    page = "docs/guides/other-ci.md"
    source = (
        '@pytest.mark.llmeval("cases")\ndef test_it(case, score):\n'
        '    score(os.getenv("ANSWER", case.input), Equals())\n'
    )
    project.evals(source, "evals/test_app.py")
    project.dataset(numbered(6))
    project.update()
    project.commit()
    project.git("branch", "topic")
    project.dataset(numbered(7))
    project.update()
    project.commit()
    project.git("checkout", "-q", "topic")
    project.git("remote", "add", "origin", ".")

    whole, shards = blocks(page, "sh")
    shell(project, whole + shards).exits(0, "Shard 2/2 is done", "Quality gate passed")
    shell(project, whole, ANSWER="wrong").exits(1, "Quality gate blocked")
    assert re.search(r'name="quality_gate".*<failure', (project.root / "junit.xml").read_text())
    (comment,) = re.findall(r"`(llmeval gate .*comment\.md)`", (REPOSITORY / page).read_text())
    shell(project, comment, base="topic").exits(1)
    assert "Broke: 6 cases" in (project.root / "comment.md").read_text(encoding="utf-8")


def test_a_member_of_a_workspace_is_gated_on_its_own_paths(project, endpoint, tmp_path):
    (project.root / "quality_gate.yaml").unlink()
    project.write("pyproject.toml", "[tool.uv.workspace]\nmembers = ['apps/*']")
    project.write("apps/bot/pyproject.toml", "[project]\nname = 'bot'")
    for name in ("uv.lock", "libs/shared.py", "apps/site/main.py"):
        project.write(name, "")
    project.commit()
    top, endpoint.app = project.root, lambda request: "30 5 75 3 Monday 49"
    follow_page(project, "docs/recipes/monorepo.md")
    project.root = top
    project.commit("topic")

    hub = Actions(project, api := Api(), tmp_path / "actions")
    hub.name = "llmeval-apps-bot"
    project.write("apps/site/main.py", "# another project's change")
    project.commit()
    run = hub.pull_request().ends("success", "pass", "The evals did not run")
    assert run.names["gate"] == "Quality gate (apps-bot)"
    assert "sync --frozen" in (hub.folder / "uv.log").read_text()
    project.write("uv.lock", "# an upgrade")
    project.commit()
    hub.pull_request("synchronize").ends("success", "pass", "6/6")
    api.close()


def test_the_test_alert_arrives(project):
    received = []
    webhook = Server(lambda method, path, body, headers: (received.append(body), Http(200))[1])
    line = blocks("docs/guides/alerts.md", "sh")[0].splitlines()[1]
    done = shell(project, line.replace("...", f"json://{webhook.address}/"))
    webhook.close()
    done.exits(0, "delivered")
    assert received[0].keys() >= {"title", "message", "type"}


def test_the_planner_writes_the_file_that_its_page_shows(project, endpoint):
    page = "docs/guides/planner.md"
    (shown,) = blocks(page, "yaml")
    reasons = re.findall(r"# (.*)", shown)
    steps = [
        {
            "dimension": given["name"],
            "metric": name,
            "setting": given.get("text", ""),
            "reason": why,
        }
        for entry, why in zip(yaml.safe_load(shown)["metrics"], reasons, strict=True)
        for name, given in entry.items()
    ]
    endpoint.app = lambda request: json.dumps({"metrics": steps})
    project.policy("concurrency: 2")
    project.dataset(numbered(2, output="an answer"), "history")
    follow(project, *commands(page)).exits(0, "Overall score: 100.0%")
    assert (project.root / "evals/history.eval.yaml").read_text().endswith(shown)

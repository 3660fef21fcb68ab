"""The workflows that init writes, step by step, in a real repository and against a stand-in API."""

import json
import textwrap
import time

from support.docs import blocks
from support.endpoint import Http, completion, last_message
from support.gated import APP, EVAL, LABEL, MANY, MARKER, POLICY, calls, change_main, edit, push
from support.github import BOT, FORBIDDEN, Server
from support.project import numbered


def test_a_block_then_a_pass_in_one_comment_on_page_three(hub, project, api):
    for n in range(230):
        api.add_comment(f"remark {n}", {"login": "someone", "type": "User"})
    api.comments[3]["body"] = impostor = f"{MARKER}\nQuality gate passed"
    api.comments[4]["user"] = None  # a deleted account
    push(project, "prompts/app.md", MANY)
    hub.left_out.clear()
    run = hub.pull_request().ends(
        "failure", "blocked", "blocked against main", f"the label {LABEL}"
    )
    assert api.comments[230:] == [{"id": 1230, "body": f"{MARKER}\n{run.summary}", "user": BOT}]
    assert "Broke: 12 cases" in run.summary and "@octocat" not in run.summary
    assert f"https://github.example/acme/shop/actions/runs/{run.id}" in run.summary
    assert len(run.commands) == 10 and all(line.startswith("::error ") for line in run.commands)
    assert "file=datasets/cases.jsonl,line=2::" in run.commands[2]
    uploaded = hub.artifacts(run) / "llmeval-report"
    assert json.loads((uploaded / "report.json").read_text())["gate"]["verdict"] == "blocked"
    assert "c11" in (uploaded / "report.html").read_text()
    assert "[alerts] @ git+https://git.example/llmeval@v1" in (hub.folder / "uv.log").read_text()

    calls(hub), api.calls.clear()
    push(project, "prompts/app.md", "Be right, please.")
    run = hub.pull_request("synchronize").ends("success", "pass", "Quality gate passed")
    assert (calls(hub), run.commands) == (20, [])
    assert [page for _, path, page in api.calls if path.endswith("comments")] == [None, "2", "3"]
    assert [comment["body"] for comment in api.comments[230:]] == [f"{MARKER}\n{run.summary}"]
    assert api.comments[3]["body"] == impostor


def test_a_label_accepts_one_commit_and_pays_for_nothing_twice(hub, project, api):
    project.dataset(numbered(15))
    project.update("evals", "--llmeval-trials=1")
    project.commit()
    hub.pull_request().ends("failure", "blocked", "5 cases removed")
    calls(hub)
    hub.pull_request("labeled", LABEL).ends("success", "pass", "Accepted by the label")
    hub.pull_request("labeled", "docs").ends("success", "pass", "Accepted by the label")
    assert calls(hub) == 0
    queued = hub.merge_group().ends("success", "pass", "Accepted by the label")
    assert queued.names["gate"] == "Quality gate"

    push(project, "prompts/app.md", "Pushed after the acceptance.")
    hub.pull_request("synchronize").ends("failure", "blocked", "was not given to this commit")
    assert hub.labels == [{"name": "docs"}]
    # Where the label could not be taken off, it still accepts nothing.
    hub.labels.append({"name": LABEL})
    hub.pull_request("unlabeled", "docs").ends("failure", "blocked", "5 cases removed")
    assert len(api.comments) == 1


def test_by_default_a_change_to_the_application_runs_the_evals(hub, project):
    project.fresh = True  # so that the shell finds and starts each command
    push(project, "app.py", APP.replace("if case.id in wrong", "if case.id < 'c5'"))
    run = hub.pull_request().ends("failure", "blocked")
    ruleset = json.loads((project.root / ".github/rulesets/llmeval.json").read_text())
    (required,) = ruleset["rules"][1]["parameters"]["required_status_checks"]
    assert run.names["gate"] == required["context"]


def test_a_pass_holds_only_for_the_branch_and_commit_that_were_judged(hub, project):
    project.git("checkout", "-q", "-b", "team/stack")
    push(project, "prompts/app.md", MANY)
    project.git("checkout", "-q", "-B", "topic")
    push(project, "README.md", "words")
    hub.target = "team/stack"
    run = hub.pull_request("labeled", LABEL).ends("success", "pass", "The evals did not run")
    assert run.names["gate"] == "Quality gate for refs/heads/team/stack"

    hub.stale_merge, hub.target = hub.merge(), "main"
    hub.pull_request("edited").ends("failure", "unjudged", "made for another branch than main")
    hub.stale_merge = None
    hub.pull_request("edited").ends("failure", "blocked", "was not given to this commit")
    calls(hub)
    hub.pull_request("edited").ends("failure", "blocked")  # a new title
    assert calls(hub) == 0

    hub.stale_merge = hub.merge()
    push(project, "app.py", APP + "# not in the merge commit")
    hub.pull_request("synchronize").ends("failure", "unjudged", f"it lacks {hub.sha('HEAD')[:7]}")


def test_pytests_own_settings_cannot_lower_the_bar(hub, project):
    source = EVAL.replace("score):", "llm, score):").replace("answer(case)", "llm.chat(case.input)")
    project.evals(source, "evals/test_app.py")
    project.update("evals", "--llmeval-record", "--llmeval-trials=1")
    project.commit()
    project.git("branch", "-f", "main")
    push(project, "pytest.ini", "[pytest]\naddopts = --llmeval-trials=1 --llmeval-replay")
    run = hub.pull_request().ends("failure", "unjudged", "fewer trials", "Stored replies stood in")
    assert run.results["evals"] == "success"


def test_nothing_relevant_changed_costs_nothing_and_still_reports(hub, project, api):
    old_main = hub.sha("main")
    push(project, "README.md", "words")
    # The payload's base lags behind: what main has gained since is not this pull request's change.
    project.git("checkout", "-q", "main")
    push(project, "prompts/app.md", "Be very right.")
    project.git("checkout", "-q", "topic")
    hub.pull_request(base=old_main).ends("success", "pass", "The evals did not run")
    assert (calls(hub), api.comments) == (0, [])

    api.add_comment(f"{MARKER}\nblocked, before the change was reverted")
    hub.before_job = lambda name, shard, run: "cancelled" if name == "evals" else None
    hub.pull_request().ends("failure", "unjudged", "The job evals ended as cancelled")
    assert "could not be judged" in api.comments[0]["body"]


def test_a_pull_request_cannot_loosen_the_terms_of_ci(hub, project):
    edit(project, "quality_gate.yaml", "paths: []", "paths: [evals], accept_label: bug")
    hub.pull_request("labeled", "bug").ends(
        "failure",
        "blocked",
        "app.py no longer runs the evals",
        "names another label",
        "The evals use app.py, but a change there alone would not run them",
    )


def test_evals_that_no_job_runs_are_named(hub, project):
    push(project, "elsewhere/test_more.py", f"import pytest\n{EVAL}")
    hub.pull_request().ends("success", "pass", "The evals in elsewhere/test_more.py did not run")


def test_shards_get_further_trials_and_a_missing_one_fails_the_check(hub, project):
    change_main(project, lambda: edit(project, ".github/workflows/llmeval.yml", "[1]", "[1, 2]"))
    push(project, "app.py", APP.replace("if case.id in wrong", "if case.id in ('c1', 'c2')"))
    run = hub.pull_request().ends("failure", "blocked", "2 of 20 cases had to run again")
    assert (run.results["evals"], calls(hub)) == ("success", 28)

    # The job reports success, and its report is lost all the same.
    hub.before_job = lambda name, shard, run: "success" if shard == 2 else None
    push(project, "app.py", APP + "# mended")
    run = hub.pull_request("synchronize").ends("failure", "unjudged", "Shards are missing: 2/2")
    assert "Next:" not in run.summary  # the steps for a terminal are no use on a runner


def test_the_first_run_has_no_baseline_and_a_403_changes_no_verdict(hub, project, api):
    project.git("rm", "-rq", "baselines")
    project.commit()
    gated = hub.sha("HEAD")
    change_main(project, lambda: project.git("rm", "-rq", "."))
    project.git("checkout", gated, "--", ".")
    project.commit()
    api.interfere = lambda method, path: FORBIDDEN if method == "POST" else None
    run = hub.pull_request().ends("success", "pass", "no baseline for test_it", "20/20")
    (warning,) = run.commands
    assert warning.startswith("::warning ") and "403" in warning and "pull-requests" in warning
    assert [method for method, _, _ in api.calls].count("POST") == 1


def test_a_rate_limit_is_waited_for_and_a_crash_prints_no_command(hub, project, api):
    limited = [Http(403, {"message": "a secondary rate limit"}, {"retry-after": "1"})]
    times = []

    def interfere(method, path):
        if method == "POST":
            times.append(time.monotonic())
            return limited.pop() if limited else None
        return None

    api.interfere = interfere
    push(project, "prompts/app.md", "crash")
    run = hub.pull_request().ends("failure", "blocked", "test_it failed on 20 cases")
    assert len(api.comments) == 1 and times[1] - times[0] >= 1
    assert "##[error]forged" in run.log  # pytest printed it, inside the fence
    verdict, *cases = run.commands
    assert verdict.startswith("::error title=Quality gate blocked::")
    assert cases and all(case.startswith("::error title=Broke") for case in cases)
    assert not any("##[" in command for command in run.commands)


def test_a_fork_is_not_judged_and_gets_its_comment_afterwards(hub, project, api):
    hub.fork = True
    edit(project, "quality_gate.yaml", "paths:", "replay: forks, paths:")  # not the fork's to say
    run = hub.pull_request().ends("failure", "unjudged", "comes from a fork")
    assert (calls(hub), api.calls) == (0, [("GET", "pulls/7", None)] * 2)
    assert hub.after(run).results == {"comment": "success"}
    assert [comment["body"] for comment in api.comments] == [f"{MARKER}\n{run.summary}"]

    report = hub.artifacts(run) / "llmeval-report/report.json"
    report.write_text(report.read_text().replace('"unjudged"', '"pass"'))
    hub.after(run)
    (comment,) = api.comments
    assert "could not be judged" in comment["body"] and "its report says pass" in comment["body"]

    # A label's run for the same commit has ended since, and the first one's end is told again.
    api.runs.append(api.runs[0] | {"id": 99, "updated_at": api.now()})
    comment["body"] = newer = f"{MARKER}\nfrom the later run"
    assert "A later run has ended" in hub.after(run).log and comment["body"] == newer
    api.runs[1]["conclusion"] = "cancelled"  # as a run that was dropped ends
    assert "Updated the comment" in hub.after(run).log

    for conclusion in ("cancelled", "skipped"):
        api.runs[0]["conclusion"] = conclusion
        assert hub.after(run).results == {"comment": "skipped"}
    api.runs[0] |= {"conclusion": "failure", "head_repository": {"full_name": "acme/shop"}}
    assert hub.after(run).results == {"comment": "skipped"}


def test_a_fork_replays_where_main_allows_it_but_not_its_own_recordings(hub, project):
    change_main(
        project, lambda: edit(project, "quality_gate.yaml", "paths:", "replay: forks, paths:")
    )
    hub.fork = True
    push(project, "app.py", APP + "assert os.environ.get('OPENAI_API_KEY', 'replay') == 'replay'")
    hub.pull_request().ends("success", "pass", "20/20")
    push(project, "recordings/made-up.jsonl", "")
    hub.pull_request("synchronize").ends("failure", "unjudged", "This fork changes recordings/")


def test_a_services_recordings_do_not_judge_a_fork(hub, project):
    line = '{"format":1,"request":{"provider":"service","path":"","body":{}}}'
    project.write("recordings/service.jsonl", line)
    change_main(
        project, lambda: edit(project, "quality_gate.yaml", "paths:", "replay: unchanged, paths:")
    )
    hub.fork = True
    push(project, "app.py", APP + "# changed")
    hub.pull_request().ends("failure", "unjudged", "say nothing about a change to it")


def test_unchanged_requests_are_replayed_on_a_pull_request_but_not_at_night(hub, project):
    def replayed(run):
        uploaded = hub.artifacts(run.ends("success", "pass")) / "llmeval-report/report.json"
        return "replayed_unchanged" in json.loads(uploaded.read_text())

    change_main(
        project, lambda: edit(project, "quality_gate.yaml", "paths:", "replay: unchanged, paths:")
    )
    push(project, "app.py", APP + "# tidied")
    assert replayed(hub.pull_request())
    assert not replayed(hub.nightly())


def test_a_broken_base_can_be_mended_in_a_job_of_one_step(hub, project):
    job = textwrap.indent(blocks("docs/reference/action.md", "yaml")[-1], "    ")
    workflow = "on: {pull_request: , pull_request_target: }\njobs:\n  gate:\n" + job
    project.write(".github/workflows/llmeval.yml", workflow)
    project.commit()
    change_main(project, lambda: project.policy("gate: {tolerence: 0.1}"))
    project.write(".github/workflows/llmeval.yml", workflow)
    project.policy(POLICY)
    project.commit()
    hub.pull_request().ends("failure", "unjudged", "tolerence", f"add the label {LABEL}")
    hub.pull_request("labeled", LABEL).ends("success", "pass")
    run = hub.pull_request(event="pull_request_target")
    run.ends("failure", "unjudged", "cannot judge a pull_request_target event")


def test_judges_are_cached_on_a_pull_request_and_never_at_night(hub, project, endpoint):
    source = EVAL.replace('"cases"', '"cases", sample=5').replace("score):", "llm, score):")
    source = source.replace(
        "answer(case), Equals()", "llm.chat(case.input), Equals(), Rubric('ok')"
    )

    def use_models():
        project.evals(source, "evals/test_app.py")
        project.update("evals", "--llmeval-trials=1")

    change_main(project, use_models)
    for action, judged in (("opened", 5), ("synchronize", 0)):
        endpoint.requests.clear()
        push(project, "prompts/app.md", action)
        hub.pull_request(action).ends("success", "pass", "cost per case")
        assert (len(endpoint.app_requests), len(endpoint.judge_requests)) == (5, judged)

    endpoint.requests.clear()
    endpoint.app = lambda r: completion(last_message(r), model="gpt-4o-mini-2027")
    run = hub.nightly().ends("success", "pass", "the served model has changed")
    assert (len(endpoint.app_requests), len(endpoint.judge_requests)) == (20, 20)
    assert any("title=The served model has changed" in line for line in run.commands)
    assert not any(key.startswith("llmeval-run") for ref, key, *_ in hub._caches if "main" in ref)


def test_the_count_of_failures_survives_between_nightly_runs(hub, project):
    received = []
    webhook = Server(lambda method, path, body, headers: (received.append(body), Http(200))[1])
    hub.secrets["LLMEVAL_ALERT_URLS"] = f"json://{webhook.address}/hook"
    change_main(project, lambda: project.policy(POLICY + "\nalerts: {failures_in_a_row: 2}"))
    hub.env["DRIFT"] = MANY
    hub.nightly().ends("failure", "blocked")
    hub.before_job = lambda name, shard, run: "failure" if name == "evals" else None
    run = hub.nightly().ends("failure", "unjudged", "No shard left a report")
    webhook.close()
    assert [body["title"].partition(": ")[2] for body in received] == [
        "quality gate blocked",
        "quality gate could not be judged, 2 failures in a row",
    ]
    assert received[0]["title"].startswith("acme/shop main ")
    assert received[1]["message"].endswith(f"/actions/runs/{run.id}")


def test_evals_with_a_baseline_run_wherever_they_are(hub, project):
    def move():
        project.git("mv", "evals", "tests")
        project.git("rm", "-rq", "baselines")
        project.update("tests", "--llmeval-trials=1")

    change_main(project, move)
    push(project, "prompts/app.md", "Be right, please.")
    hub.pull_request().ends("success", "pass", "20/20")


def test_the_applications_own_key_is_named_once_and_reaches_every_job(hub, project):
    def add_key():
        edit(project, ".github/workflows/llmeval.yml", "[1]", "[1, 2]")
        project.write("app.py", f"{APP}assert os.environ['ANTHROPIC_API_KEY'] == 'its-own'")
        project.llmeval("init", "--secret=ANTHROPIC_API_KEY", "--source=https://git.example/x")

    change_main(project, add_key)
    hub.secrets["ANTHROPIC_API_KEY"] = "its-own"
    project.env.pop("ANTHROPIC_API_KEY", None)
    push(project, "prompts/app.md", "c1 c2")  # which the last job has to run again
    hub.pull_request().ends("failure", "blocked", "2 of 20 cases had to run again")
    hub.nightly().ends("success", "pass", "20/20")


def test_a_long_nightly_alert_is_shortened_for_discord(hub, project, tmp_path):
    received = []

    def discord(method, path, body, headers):
        received.append(body["content"])
        return Http(200, {}) if len(body["content"]) <= 2000 else Http(400, {"code": 50035})

    server = Server(discord)
    # apprise has no setting for Discord's address, so the Alert step's Python is given another.
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif 'LLMEVAL_ALERT_URLS' in os.environ:\n"
        "    from apprise.plugins.discord import NotifyDiscord\n"
        f"    NotifyDiscord.notify_url = 'http://{server.address}'\n"
    )
    hub.env |= {"PYTHONPATH": str(tmp_path), "HTTPS_PROXY": f"http://{server.address}"}
    hub.secrets["LLMEVAL_ALERT_URLS"] = f"discord://{'1' * 18}/{'t' * 64}"
    names = [f"Equals(name='{letter * 200}')" for letter in "abcdefgh"]
    floors = ", ".join(f"{letter * 200}: {{floor: 0.9}}" for letter in "abcdefgh")

    def add_metrics():
        project.evals(EVAL.replace("Equals()", ", ".join(names)), "evals/test_app.py")
        project.policy(f"gate: {{trials: 1, metrics: {{{floors}}}}}")

    change_main(project, add_metrics)
    hub.env["DRIFT"] = MANY
    run = hub.nightly().ends("failure", "blocked")
    server.close()
    (content,) = received
    assert "Told target 1 (Discord)" in run.log and 1500 < len(content) <= 2000
    assert content.endswith(f" left out)\nhttps://github.example/acme/shop/actions/runs/{run.id}")

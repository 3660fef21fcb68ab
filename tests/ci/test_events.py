"""GitHub's events come late, twice or not at all, and the check stays right."""

import json
import shutil
from pathlib import Path

import pytest
from support.endpoint import Http
from support.gated import LABEL, MANY, MARKER, calls, push
from support.github import FORBIDDEN, NOT_FOUND, REPOSITORY
from support.project import numbered

from pytest_llmeval.ci import github
from pytest_llmeval.ci.comment import tell_pull
from pytest_llmeval.ci.event import read_event
from pytest_llmeval.ci.plan import make_plan
from pytest_llmeval.errors import InputError
from pytest_llmeval.runs.report import unjudged_report


def remove_cases(project):
    """A change that passes only once it is accepted."""
    project.dataset(numbered(15))
    project.update("evals", "--llmeval-trials=1")
    project.commit()


def test_an_acceptance_outlasts_a_dropped_run_and_a_repeated_push(hub, project, api):
    remove_cases(project)
    pushed, later = hub.happen("synchronize"), []

    def label_twice(job, shard, run):
        if job == "gate" and not later:
            later.extend([hub.happen("labeled", LABEL), hub.happen("labeled", "docs")])

    hub.before_job = label_twice
    hub.deliver(pushed).ends("failure", "unjudged", "came after this run's event")
    calls(hub)
    accepting, other = later
    assert hub.displaces(other, accepting)  # so the accept label's run never starts
    hub.deliver(other).ends("success", "pass", "Accepted by the label")
    hub.deliver(pushed).ends("success", "pass", "Accepted by the label")
    assert calls(hub) == 0 and {"name": LABEL} in hub.labels
    assert len(api.comments) == 1 and "Quality gate passed" in api.comments[0]["body"]

    # The run of an older commit is started again, while the newer one's is waiting.
    push(project, "prompts/app.md", "Pushed after the acceptance.")
    newer, comment = hub.happen("synchronize"), dict(api.comments[0])
    assert not hub.displaces(pushed, newer, attempt=2)
    hub.deliver(pushed, attempt=2).ends("failure", "unjudged", f"is now {hub.sha('HEAD')[:7]}")
    assert (calls(hub), api.comments) == (0, [comment])
    # The label is still there, and in the queue too it is not this commit's.
    hub.merge_group().ends("failure", "blocked", "was not given to this commit")


@pytest.mark.parametrize("state", ["merged", "closed"])
def test_nothing_happens_on_a_closed_pull_request_and_no_required_check_is_skipped(hub, api, state):
    push(hub.project, "prompts/app.md", MANY)
    hub.state = state
    events = [hub.happen("labeled", "released"), hub.happen("edited")]
    for event in events:
        run = hub.deliver(event)
        assert run.results == {"evals": "skipped", "gate": "skipped"}
        assert run.names["gate"] == "Quality gate (closed)"
    assert api.calls == []
    hub.state = "open"
    assert not hub.displaces(events[0], hub.happen("reopened"))


def test_a_branch_named_like_the_default_one_does_not_get_the_required_check(hub, project):
    project.git("branch", "Main")
    hub.target = "Main"
    push(project, "README.md", "words")
    for run in (hub.pull_request(), hub.merge_group()):
        assert run.ends("success", "pass").names["gate"] == "Quality gate for refs/heads/Main"


def test_the_workflow_of_the_first_release_works_with_this_one(hub, project, api):
    released = Path(__file__).with_name("released")
    shutil.copy(released / "action.yml", project.root / ".github/actions/llmeval")
    shutil.copy(released / "llmeval.yml", project.root / ".github/workflows")
    remove_cases(project)
    hub.happen("labeled", LABEL)  # its run is dropped
    hub.pull_request("labeled", "docs").ends("success", "pass", "Accepted by the label")
    comment = dict(api.comments[0])

    # It starts its jobs whatever the state. A failure must not turn into a pass there.
    push(project, "prompts/app.md", MANY)
    hub.state = "closed"
    hub.pull_request("edited").ends("failure", "blocked")
    project.git("branch", "-f", "main")
    hub.state = "merged"
    calls(hub)
    hub.pull_request("labeled", "released").ends("success", None)
    assert (calls(hub), api.comments) == (0, [comment])


@pytest.fixture
def play(hub, project, api, monkeypatch, tmp_path):
    """Plays steps such as "push label! docs", and gives the label's state in the last run.

    A step's run starts at once. With "!" it is dropped, or starts at a later step "late" or "rerun".
    """
    env = {"EVENT_PATH": tmp_path / "event.json", "EVENT_NAME": "pull_request"}
    for name, value in (env | {"API_URL": api.url, "REPOSITORY": REPOSITORY}).items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    monkeypatch.setenv(github.TOKEN, "read")
    monkeypatch.setattr(github, "MAX_WAIT", 0)
    project.git("branch", "other")

    def happen(step):
        if step in ("open", "push"):
            project.git("commit", "-q", "--allow-empty", "-m", str(len(api.pushes)))
        elif step == "undo":
            project.git("reset", "-q", "HEAD~")
        elif step == "retarget":
            hub.target = "other" if hub.target == "main" else "main"
        return hub.happen(*STEPS[step])

    def run(event, attempt=1):
        env["EVENT_PATH"].write_text(json.dumps(event.payload))
        monkeypatch.setenv("GITHUB_RUN_ATTEMPT", str(attempt))
        return make_plan(project.root, read_event()).label_state

    def play(steps):
        held = state = None
        for step in steps.split():
            if step == "forget":
                shutil.rmtree(project.root / ".llmeval/cache")
            elif step in ("late", "rerun"):
                state = run(held, 1 + (step == "rerun"))
            elif step.endswith("!"):
                held = happen(step[:-1])
            else:
                state = run(happen(step))
        return state

    return play


STEPS = {
    "open": ["opened"],
    "push": ["synchronize"],
    "undo": ["synchronize"],  # a forced push of the commit before
    "label": ["labeled", LABEL],
    "unlabel": ["unlabeled", LABEL],
    "docs": ["labeled", "docs"],
    "retarget": ["edited"],
    "reopen": ["reopened"],
}
# The steps, the state, and the state where GitHub's history cannot be read.
ORDERS = [
    ("open label", "accepted", "accepted"),
    ("open label! docs", "accepted", "accepted"),
    ("open! label late", "accepted", "accepted"),
    ("open label reopen", "accepted", "accepted"),
    ("open push! label rerun", "accepted", "accepted"),
    ("open push! label! docs", "accepted", "unconfirmed"),
    ("open label forget docs", "accepted", "unconfirmed"),
    ("open label push", "stale", "stale"),
    ("open label! push! docs", "stale", "unconfirmed"),
    ("open label push! reopen", "stale", "unconfirmed"),
    ("open push label undo", "stale", "stale"),
    ("open push! label! undo", "stale", "stale"),
    ("open label retarget", "stale", "unconfirmed"),
    ("open retarget label retarget", "stale", "unconfirmed"),
    ("open label push unlabel! label", "accepted", "accepted"),
    ("open label! unlabel late", "absent", "absent"),
    ("open label! unlabel rerun", "absent", "absent"),
    ("open label unlabel! label late", "accepted", "accepted"),
]


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize(("steps", "state", "without"), ORDERS, ids=[row[0] for row in ORDERS])
def test_each_order_of_events(play, api, steps, state, without, history):
    api.interfere = lambda method, path: None if history or "activity" not in path else NOT_FOUND
    assert play(steps) == (state if history else without)


def test_a_forks_pushes_are_read_from_the_fork(play, hub):
    hub.fork = True
    assert play("open push! label! docs") == "accepted"


@pytest.mark.parametrize("steps", ["open! push late", "open label! retarget rerun"])
def test_a_run_for_an_older_commit_or_base_judges_nothing(play, steps):
    with pytest.raises(InputError, match="but the pull request is now"):
        play(steps)


@pytest.mark.parametrize("refusal", [FORBIDDEN, Http(503)])
def test_with_no_answer_from_github_only_a_first_attempt_trusts_its_event(play, api, refusal):
    api.interfere = lambda method, path: refusal
    assert play("open label! late") == "accepted"
    assert play("unlabel! label! rerun") == "unconfirmed"


def test_a_stale_label_that_is_given_anew_during_the_run_stays(play, hub, api, monkeypatch):
    monkeypatch.setenv(github.TOKEN, "write")
    assert play("open label push") == "stale"
    pull = read_event().pull
    play("unlabel! label!")
    tell_pull(pull, unjudged_report("any"), "llmeval", LABEL)
    assert hub.labels == [{"name": LABEL}] and len(api.comments) == 1


def test_each_copy_of_the_comment_is_updated(play, api, monkeypatch):
    monkeypatch.setenv(github.TOKEN, "write")
    play("open")
    for _ in range(2):  # as two runs at once can leave them
        api.add_comment(f"{MARKER}\nQuality gate passed")
    tell_pull(read_event().pull, unjudged_report("any"), "llmeval", None)
    assert ["could not be judged" in comment["body"] for comment in api.comments] == [True] * 2


def test_a_history_that_lags_or_ties_is_not_used(play, api):
    assert play("open label push") == "stale"
    api.pushes.pop()  # by which the label would be the newer
    assert play("docs") == "unconfirmed"
    api.pushes.append({"after": api.pull["head"]["sha"], "timestamp": api.events[0]["created_at"]})
    assert play("reopen") == "unconfirmed"

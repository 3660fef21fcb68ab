"""The one comment on a pull request. Nothing that goes wrong here changes a verdict."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from pytest_llmeval.ci.acceptance import from_history
from pytest_llmeval.ci.event import Event, Pull, WorkflowRun, run_url
from pytest_llmeval.ci.github import GitHub, GitHubError, User, patiently, pull_request
from pytest_llmeval.ci.workflow_commands import annotate, log
from pytest_llmeval.errors import InputError, LlmevalError
from pytest_llmeval.runs.report import Report, read_report, unjudged_report
from pytest_llmeval.views.markdown import verdict_markdown

MAX_FORK_REPORT = 200 << 20


class Comment(msgspec.Struct):
    id: int
    user: User | None  # null once the account has been deleted
    body: str | None = None


class _Runs(msgspec.Struct):
    workflow_runs: list[WorkflowRun]


@contextlib.contextmanager
def only_warning(what: str) -> Iterator[None]:
    try:
        yield
    except LlmevalError as error:
        annotate("warning", f"{what}: {error}")


def comment_text(report: Report, head: str | None, run: int | None = None) -> str:
    """It is also the step summary. `head` says which push the verdict is about."""
    return verdict_markdown(report, run_url(run), commit=head)


def tell_pull(pull: Pull, report: Report, name: str, stale_label: str | None) -> None:
    """For a branch of this repository. A fork's token cannot write."""
    number, head = pull.number, pull.head.sha
    with only_warning("The comment was not posted"):
        if not (now := pull_request(number)).is_same_change(pull):
            return log("The pull request has another commit or base now, whose run will comment.")
        if "closed" in (now.state, pull.state):
            return log("The pull request was closed, so its comment stays as it is.")
        # It may have been given anew while the evals ran.
        if stale_label and from_history(now, stale_label) != "accepted":
            with only_warning(f"The label {stale_label} was not removed"):
                patiently(lambda github: _remove_label(github, number, stale_label))
        patiently(lambda github: _put(github, number, name, report, comment_text(report, head)))
    return None


def tell_fork(event: Event, path: Path, name: str) -> None:
    """From a `workflow_run`. The fork's code wrote the report, so it is only ever shown as text,
    and GitHub alone says which pull request it belongs to."""
    if (run := event.workflow_run) is None:
        raise InputError(f"a fork's comment is posted on workflow_run, not on {event.name}.")
    report, head = _untrusted_report(path, run.conclusion), run.head_sha
    if run.head_repository is None:
        return log("The fork has been deleted, so no pull request gets a comment.")
    branch = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    with only_warning("The comment was not posted"):
        pulls = patiently(
            lambda github: [*github.items("pulls", list[Pull], state="open", head=branch)]
        )
        numbers = [pull.number for pull in pulls if pull.head.sha == head]
        if len(numbers) != 1:
            return log(f"{len(numbers)} open pull requests end in {head}, so none gets a comment.")
        if _is_overtaken(run):
            return log("A later run has ended for this commit, and that one gets the comment.")
        text = comment_text(report, head, run.id)
        patiently(lambda github: _put(github, numbers[0], name, report, text))
    return None


def _is_overtaken(run: WorkflowRun) -> bool:
    """A label starts another run for the same commit, and their ends are told in any order."""
    path = f"actions/workflows/{run.workflow_id}/runs"
    query = {"head_sha": run.head_sha, "event": "pull_request", "per_page": "100"}
    try:
        others = patiently(lambda github: github.get(path, _Runs, **query)).workflow_runs
    except GitHubError:  # a comment that may be old is better than none
        return False
    return any(
        other.updated_at > run.updated_at
        and other.conclusion in ("success", "failure")
        and (other.head_repository, other.head_branch) == (run.head_repository, run.head_branch)
        for other in others
    )


def _untrusted_report(path: Path, conclusion: str | None) -> Report:
    if path.is_file() and path.stat().st_size > MAX_FORK_REPORT:
        return unjudged_report(f"The report is over {MAX_FORK_REPORT >> 20} MiB. See the run.")
    try:
        report = read_report(path)
    except InputError:
        return unjudged_report("The run left no report that can be read. See its log.")
    if report.gate.verdict == "pass" and conclusion != "success":
        return unjudged_report(f"The run ended as {conclusion}, though its report says pass.")
    return report


def _put(github: GitHub, number: int, name: str, report: Report, text: str) -> None:
    marker = f"<!-- quality gate: {quote(name)} -->\n"
    comments = github.items(f"issues/{number}/comments", list[Comment])
    # Two runs at once can each have posted one, and neither may be left with an old verdict.
    if ours := [comment for comment in comments if _is_ours(github, comment, marker)]:
        for comment in ours:
            github.change("PATCH", f"issues/comments/{comment.id}", body=marker + text)
        log("Updated the comment.")
    elif report.tests or report.gate.verdict != "pass":  # else there is nothing to say
        github.change("POST", f"issues/{number}/comments", body=marker + text)
        log("Posted the comment.")


def _is_ours(github: GitHub, comment: Comment, marker: str) -> bool:
    """Anyone can type the marker, and would then own the comment that shows the verdict."""
    if comment.user is None or not (comment.body or "").startswith(marker.strip()):
        return False
    return comment.user.type == "Bot" or comment.user.login == github.login()


def _remove_label(github: GitHub, number: int, label: str) -> None:
    try:
        github.change("DELETE", f"issues/{number}/labels/{quote(label, safe='')}")
    except GitHubError as error:
        if error.status != 404:  # someone was quicker
            raise

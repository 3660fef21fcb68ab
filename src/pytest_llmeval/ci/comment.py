"""The one comment on a pull request. Nothing that goes wrong here changes a verdict."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from pytest_llmeval.ci.event import Event, Pull, run_url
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
        if pull_request(number).head.sha != head:
            return log("The pull request has a newer commit, whose run will comment.")
        if stale_label:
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
        text = comment_text(report, head, run.id)
        patiently(lambda github: _put(github, numbers[0], name, report, text))
    return None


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
    if ours := next((c for c in comments if _is_ours(github, c, marker)), None):
        github.change("PATCH", f"issues/comments/{ours.id}", body=marker + text)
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

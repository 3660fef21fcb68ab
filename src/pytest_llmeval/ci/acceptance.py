"""Whether the accept label was given to the commit that is being judged.

Its mere presence proves nothing, since it outlasts a push wherever the token cannot remove it. Nor
does the order of runs: GitHub drops, repeats and reorders them. So GitHub's own history decides.
"""

import re
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from pytest_llmeval.ci.event import Event, Label, MergeGroup, Pull
from pytest_llmeval.ci.github import GitHubError, patiently, pull_request
from pytest_llmeval.ci.workflow_commands import log
from pytest_llmeval.files import write_atomic

# `stale` was given to another commit or base branch, and `unconfirmed` may have been.
LabelState = Literal["absent", "accepted", "stale", "unconfirmed"]
_NEW_BASE = ("base_ref_changed", "automatic_base_change_succeeded")


class _IssueEvent(msgspec.Struct):
    event: str
    created_at: datetime
    label: Label | None = None


class _Push(msgspec.Struct):
    after: str
    timestamp: datetime


def on_pull(event: Event, pull: Pull, now: Pull | None, label: str, record: Path) -> LabelState:
    """`pull` is as the event found it, and `now` as it is, if GitHub would say.

    `record` names the last change that a run saw with no old label on it. It stands in for a
    history that cannot be read, such as a private fork's."""
    change = f"{pull.head.sha} into {pull.base.ref}".encode()
    state: LabelState
    if not (now or pull).has_label(label):
        state = "absent"
    elif not (now or event.first_attempt):  # it may have been taken off long since
        return "unconfirmed"
    elif now and (known := from_history(now, label)):
        state = known
    elif _came_after(event, pull, label):
        state = "accepted"
    elif event.action == "synchronize" and event.first_attempt:
        state = "stale"  # also where the push goes back to the commit in `record`
    else:
        state = "accepted" if record.is_file() and record.read_bytes() == change else "unconfirmed"
    write_atomic(record, change if state in ("absent", "accepted") else b"none")
    return state


def in_queue(group: MergeGroup, label: str) -> LabelState:
    """Raises GitHubError if the labels cannot be read."""
    # Only the ref's name tells which pull request the group adds to the queue.
    number = re.search(r"/pr-(\d+)-\w+$", group.head_ref)
    if not number or not (pull := pull_request(int(number[1]))).has_label(label):
        return "absent"
    # It was queued only once this check had passed on its last commit.
    return from_history(pull, label) or "accepted"


def from_history(pull: Pull, label: str) -> LabelState | None:
    """None where the history cannot be read, lags behind, or has both in one second."""
    if pull.head.repo is None:
        return None
    path, ref = f"issues/{pull.number}/events", f"refs/heads/{pull.head.ref}"
    try:
        events = patiently(lambda github: [*github.items(path, list[_IssueEvent])])
        push = patiently(
            lambda github: next(github.items("activity", list[_Push], ref=ref), None),
            pull.head.repo.full_name,
        )
    except GitHubError as error:
        log(f"The history of the label {label} could not be read: {error}")
        return None
    marks = [entry for entry in events if entry.label and entry.label.is_named(label)]
    if not (marks and marks[-1].event == "labeled" and push and push.after == pull.head.sha):
        return None
    given = marks[-1].created_at
    changed = max([push.timestamp, *(e.created_at for e in events if e.event in _NEW_BASE)])
    return None if given == changed else "accepted" if given > changed else "stale"


def _came_after(event: Event, pull: Pull, label: str) -> bool:
    """Whether the event itself shows that the label is no older than its commit."""
    given = event.action == "labeled" and event.label is not None and event.label.is_named(label)
    return given or event.action == "opened" or not pull.has_label(label)

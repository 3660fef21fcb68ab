"""The commit that a pull request or merge group is compared with."""

import os
from pathlib import Path

from pytest_llmeval.ci.changed_files import git_text
from pytest_llmeval.ci.event import Event, Pull
from pytest_llmeval.ci.github import GitHubError, comparison
from pytest_llmeval.errors import InputError

_OUTDATED = "GitHub's merge commit for this pull request is out of date: {}. Push a commit."


def base_commit(root: Path, event: Event) -> str | None:
    """Its short name. Raises InputError where the checkout is not the change to be judged."""
    if event.pull:
        base, head = event.pull.base.sha, event.pull.head.sha
    elif event.merge_group:
        base, head = event.merge_group.base_sha, event.merge_group.head_sha
    else:
        return None
    if (checked_out := git_text(root, "rev-parse", "HEAD")) != head:
        if not event.pull or checked_out != os.environ.get("GITHUB_SHA"):
            raise InputError("the commit to judge is not checked out. Run actions/checkout first.")
        base = _merged_into(root, event.pull)
    if name := git_text(root, "rev-parse", "--verify", "--quiet", "--short", f"{base}^{{commit}}"):
        return name
    raise InputError(
        f"the base commit {base[:7]} is not in this clone. Give actions/checkout `fetch-depth: 0`."
    )


def _merged_into(root: Path, pull: Pull) -> str:
    """The merge commit's first parent. The payload's base can lag behind it, and the merge commit
    can itself lag behind a push or a change of the base branch."""
    # In a shallow clone, only the commit's own text still names its parents.
    header = git_text(root, "cat-file", "commit", "HEAD").partition("\n\n")[0].split("\n")
    parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
    base, head = pull.base, pull.head.sha
    if parents[1:] != [head]:
        raise InputError(_OUTDATED.format(f"it lacks {head[:7]}"))
    if parents[0] != base.sha and not _is_on(base.ref, parents[0]):
        raise InputError(_OUTDATED.format(f"it was made for another branch than {base.ref}"))
    return parents[0]


def _is_on(branch: str, commit: str) -> bool:
    try:
        return comparison(branch, commit) in ("identical", "behind")
    except GitHubError as error:
        raise InputError(f"the base commit could not be confirmed: {error} Run it again.") from None

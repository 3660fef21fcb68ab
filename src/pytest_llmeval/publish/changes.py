"""What a pull request is compared with, and whether it touches what the evals depend on."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.ci_settings import CiSettings
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.wording import some
from pytest_llmeval.project import BASELINES, DATASETS, POLICY, PROMPTS, RECORDINGS
from pytest_llmeval.publish.event import Event
from pytest_llmeval.runs.calibrations import CALIBRATIONS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.sources import git

_ALWAYS = (POLICY, PROMPTS, DATASETS, BASELINES, RECORDINGS, CALIBRATIONS, LABELS, "conftest.py")
_WORKFLOWS = (":(top).github/workflows/llmeval*", ":(top).github/actions/llmeval*")


def git_text(root: Path, *arguments: str) -> str:
    return (git(root, *arguments) or b"").decode(errors="replace").strip()


def base_commit(root: Path, event: Event) -> str:
    """Its short name. Raises InputError where the checkout is not the change to be judged."""
    if event.pull:
        base, head = event.pull["base"]["sha"], event.pull["head"]["sha"]
    else:
        base, head = (event.payload["merge_group"][end] for end in ("base_sha", "head_sha"))
    if git_text(root, "rev-parse", "HEAD") not in (head, os.environ.get("GITHUB_SHA")):
        raise InputError("the commit to judge is not checked out. Run actions/checkout first.")
    # The payload's base can lag behind the branch that GitHub merged the pull request into.
    header = git_text(root, "cat-file", "commit", "HEAD").partition("\n\n")[0].split("\n")
    parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
    if event.pull and parents[1:] == [head]:
        base = parents[0]
    if name := git_text(root, "rev-parse", "--verify", "--quiet", "--short", f"{base}^{{commit}}"):
        return name
    raise InputError(
        f"the base commit {base[:7]} is not in this clone. Give actions/checkout `fetch-depth: 0`."
    )


def watched(reference: Reference) -> list[str]:
    """Git pathspecs for the files whose change calls for a run."""
    ci = reference.own.policy.ci
    tests = {test.partition("::")[0] for test in reference.baselines}
    listed = [spec for pattern in ci.paths for spec in _pathspecs(pattern)]
    return [*_ALWAYS, *_WORKFLOWS, *(f":(literal){path}" for path in (*ci.evals, *tests)), *listed]


def _pathspecs(pattern: str) -> list[str]:
    """Both readings count: `*.py` then covers subfolders, and `**/*.py` the top one."""
    return [pattern, f":(glob){pattern}"]


def changed(root: Path, base: str, pathspecs: Iterable[str]) -> list[str]:
    # Without --no-renames, a file that was moved out of a watched folder would not be listed.
    names = git(root, "diff", "--name-only", "--no-renames", "-z", base, "HEAD", "--", *pathspecs)
    if names is None:
        raise InputError(f"git cannot tell what changed. Check `ci.paths` in {POLICY}.")
    return _names(names)


def _tracked(root: Path, *pathspecs: str) -> list[str]:
    return _names(git(root, "ls-files", "-z", "--", *pathspecs) or b"")


def _names(listing: bytes) -> list[str]:
    return listing.decode(errors="replace").split("\0")[:-1]


def blind_spots(root: Path, reference: Reference, sources: Iterable[str]) -> Iterator[str]:
    """Changes that would slip past the check, given the files that a run read."""
    patterns = reference.own.policy.ci.paths
    if idle := [pattern for pattern in patterns if not _tracked(root, *_pathspecs(pattern))]:
        yield f"No file matches {some(idle)}, under ci.paths in {POLICY}."
    unwatched = set(sources).intersection(_tracked(root, ":/")) if sources else set()
    if unwatched := unwatched.difference(_tracked(root, *watched(reference))):
        yield (
            f"The evals use {some(sorted(unwatched))}, but a change there alone would not run "
            f"them. List it under ci.paths in {POLICY}."
        )


def loosened(root: Path, base: CiSettings, own: CiSettings) -> Iterator[str]:
    """Settings that would let later pull requests through more easily."""

    def files(ci: CiSettings) -> set[str]:
        return set(_tracked(root, *ci.evals, *(s for p in ci.paths for s in _pathspecs(p))))

    if (base.evals, base.paths) != (own.evals, own.paths) and (lost := files(base) - files(own)):
        yield f"The policy is looser: a change to {some(sorted(lost))} no longer runs the evals."
    order = ("never", "forks", "always")
    if order.index(own.replay) > order.index(base.replay):
        yield f"The policy is looser: ci.replay {base.replay} → {own.replay}."
    if own.accept_label != base.accept_label:
        yield f"The policy names another label: {base.accept_label} → {own.accept_label}."

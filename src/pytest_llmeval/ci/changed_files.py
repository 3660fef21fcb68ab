"""Which files call for a run when they change: all of them, unless the policy narrows that."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_llmeval.config.ci import CiSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.project import DATASETS, POLICY, PROMPTS, nearest_policy
from pytest_llmeval.runs.sources import GATE_FILES, git, holds_evals
from pytest_llmeval.runs.wording import some

_ALWAYS = (*GATE_FILES, PROMPTS, DATASETS, "conftest.py")
_PAPERWORK = [
    f":({place}exclude){name}{suffix}"
    for place in ("", "top,")
    for name in ("README", "LICENSE", "CHANGELOG", "CONTRIBUTING", "CODE_OF_CONDUCT")
    for suffix in ("", ".md", ".rst", ".txt")
]
_MANUAL = ["docs/*.md", "docs/*.rst"]
_TRACKED = ("ls-files",)


def git_text(root: Path, *arguments: str) -> str:
    return (git(root, *arguments) or b"").decode(errors="replace").strip()


def difference(base: str) -> tuple[str, ...]:
    """Without --no-renames, a file that was moved out of a watched folder would not be listed."""
    return "diff", "--name-only", "--no-renames", base, "HEAD"


def files(root: Path, listing: Iterable[str], *pathspecs: str) -> set[str]:
    """The names that a git command lists."""
    if (names := git(root, *listing, "-z", "--", *pathspecs)) is None:
        raise InputError(f"git cannot list the files. Check the paths under `ci` in {POLICY}.")
    return set(names.decode(errors="replace").split("\0")[:-1])


def watched(root: Path, listing: Iterable[str], reference: Reference, ci: CiSettings) -> set[str]:
    """Those of the listed files whose change calls for a run."""
    own = files(root, listing, *_ALWAYS, *_workflows(), *_literal(eval_paths(reference, ci)))
    application = _pathspecs(ci.paths) or [":/", *_PAPERWORK, *_unread_manual(root)]
    return own | files(root, listing, *application, *_pathspecs(ci.ignore, "exclude,"))


def _unread_manual(root: Path) -> list[str]:
    """An application may answer from its docs. Then some file other than a page names them."""
    mention = r"^[^#]*(\<docs\>|\*\.(md|rst))"
    pages = [f":(exclude){pattern}" for pattern in _MANUAL]
    others = (":/", *_PAPERWORK, *pages, ":(top,exclude).github")
    return [] if git(root, "grep", "-IilE", mention, "--", *others) else pages


def eval_paths(reference: Reference, ci: CiSettings) -> list[str]:
    """`ci.evals`, and the files elsewhere whose tests have a baseline."""
    gated = sorted({test.partition("::")[0] for test in reference.baselines})
    return [*ci.evals, *(f for f in gated if not any(map(Path(f).is_relative_to, ci.evals)))]


def _workflows() -> list[str]:
    """Their inputs and `env` shape the run. The one that is running may have any name."""
    own = re.findall(r"\.github/workflows/[^@]+", os.environ.get("GITHUB_WORKFLOW_REF", ""))
    return [f":(top){p}" for p in (".github/workflows/llmeval*", ".github/actions/llmeval*", *own)]


def _literal(paths: Iterable[str]) -> list[str]:
    return [f":(literal){path}" for path in paths]


def _pathspecs(patterns: Iterable[str], magic: str = "") -> list[str]:
    """Both readings count: `*.py` then covers subfolders, and `**/*.py` the top one."""
    return [f":({magic}{reading}){pattern}" for pattern in patterns for reading in ("", "glob")]


def check_paths(root: Path, reference: Reference) -> None:
    """A mistyped path would let every change to the application pass unseen."""
    for index, pattern in enumerate(reference.own.policy.ci.paths):
        if not files(root, _TRACKED, *_pathspecs([pattern])):
            problem = f"no file matches {pattern!r}. Correct it, or take it out."
            raise reference.own.error(problem, "ci", "paths", index)


def blind_spots(root: Path, reference: Reference, sources: Iterable[str]) -> Iterator[str]:
    """Changes that would slip past the check, given the files that a run read."""
    used = files(root, _TRACKED, ":/").intersection(sources)
    if unwatched := used - watched(root, _TRACKED, reference, reference.own.policy.ci):
        yield (
            f"The evals use {some(sorted(unwatched))}, but a change there alone would not run "
            f"them. Mend ci.paths or ci.ignore in {POLICY}."
        )


def unrun_evals(root: Path, ran: Iterable[str]) -> Iterator[str]:
    """Those of another project, which has a policy of its own, are not this one's to run."""
    tracked = files(root, _TRACKED).difference(test.partition("::")[0] for test in ran)
    found = (name for name in sorted(tracked) if holds_evals(root / name))
    if own := [
        name for name in found if nearest_policy((root / name).parent, root) in (None, root)
    ]:
        yield f"The evals in {some(own)} did not run. Add them to ci.evals in {POLICY}."


def loosened(root: Path, reference: Reference, base: CiSettings) -> Iterator[str]:
    """Settings that would let later pull requests through more easily."""
    if (own := reference.own.policy.ci) == base:
        return
    before, now = (watched(root, _TRACKED, reference, ci) for ci in (base, own))
    if lost := sorted(before - now):
        yield f"The policy is looser: a change to {some(lost)} no longer runs the evals."
    before, now = (files(root, _TRACKED, *_literal(eval_paths(reference, c))) for c in (base, own))
    if dropped := sorted(before - now):
        yield f"The policy is looser: ci.evals no longer holds {some(dropped)}."
    order = ("never", "forks", "unchanged", "always")
    if order.index(own.replay) > order.index(base.replay):
        yield f"The policy is looser: ci.replay {base.replay} → {own.replay}."
    if own.accept_label != base.accept_label:
        yield f"The policy names another label: {base.accept_label} → {own.accept_label}."

"""The policy, labels and baselines as a git ref has them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.project import BASELINES, POLICY, RECORDINGS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.sources import git


def files_at(root: Path, ref: str) -> dict[str, bytes]:
    """By their paths from the project's root."""
    if not ref:
        raise InputError("the base is empty, as from an unset variable. Name a git ref.")
    found = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if found is None:
        raise InputError(_why_unknown(root, ref))
    commit = found.decode().strip()
    files = _project_at(root, commit, "./")
    if not files:
        # Moving the project must not pass for adopting the gate.
        for folder in _former_homes(root, commit)[:1]:
            files = _project_at(root, commit, folder)
    return files


def recordings_at(root: Path, ref: str) -> dict[Path | str, bytes]:
    """Call it once `files_at` has found the ref."""
    names = _listed(root, f"{ref}:./", RECORDINGS, ".jsonl")
    found = _objects(root, f"{ref}:./", names)
    return {f"{ref}:{name}": content for name, kind, _, content in found if kind == "blob"}


def baselines_on_branches(root: Path) -> Iterator[bytes]:
    """Each file that HEAD or a branch, local or remote, has in the baselines' folder, once."""
    tips = git(root, "for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes") or b""
    asked = "".join(f"{tip}:./{BASELINES}\n" for tip in {"HEAD", *tips.decode().split()})
    found = git(root, "cat-file", "--batch-check", "--follow-symlinks", stdin=asked.encode()) or b""
    trees = {tree.decode() for tree in re.findall(rb"(?m)^(\w+) tree ", found)}
    listing = b"".join(_read(root, "ls-tree", "--full-tree", tree) for tree in trees)
    for blob in set(re.findall(rb"(?m)^\d+ blob (\w+)", listing)):
        yield _read(root, "cat-file", "blob", blob.decode())


def has_moved_on(root: Path, ref: str) -> bool:
    """Whether the ref has changed its policy or baselines since this branch left it."""
    # A shallow clone may not show where that was, and then git fails.
    changed = git(root, "diff", "--name-only", f"HEAD...{ref}", "--", POLICY, BASELINES)
    return bool(changed)


def _project_at(root: Path, commit: str, folder: str) -> dict[str, bytes]:
    names = [POLICY, LABELS, *_listed(root, f"{commit}:{folder}", BASELINES, ".json")]
    found = _objects(root, f"{commit}:{folder}", names)
    return {name: content for name, kind, _, content in found if kind == "blob"}


def _listed(root: Path, place: str, folder: str, suffix: str) -> list[str]:
    trees = (tree for _, kind, tree, _ in _objects(root, place, [folder]) if kind == "tree")
    listing = "".join(
        _read(root, "ls-tree", "--full-tree", "-z", "--name-only", tree).decode() for tree in trees
    )
    return [f"{folder}/{name}" for name in listing.split("\0") if name.endswith(suffix)]


def _objects(root: Path, place: str, names: list[str]) -> Iterator[tuple[str, str, str, bytes]]:
    """The name, kind, id and content of each that exists."""
    asked = "".join(f"{place}{name}\n" for name in names).encode()
    answers = io.BytesIO(_read(root, "cat-file", "--batch", "--follow-symlinks", stdin=asked))
    for name in names:
        *words, size = answers.readline().decode().split()
        if size == "missing":
            continue
        if len(words) != 2:
            raise InputError(f"{name} is a link to what the base does not hold. Commit it itself.")
        yield name, words[1], words[0], answers.read(int(size) + 1)[:-1]


def _former_homes(root: Path, commit: str) -> list[str]:
    """The folders, from the repository's top, whose policy or baselines are there no longer."""
    options = "--name-only", "-z", "--no-renames", "--no-relative", "--diff-filter=D"
    ours = '-G"fingerprint":|^gate:'  # other tools have baselines too
    places = (f":(top,glob)**/{name}" for name in (POLICY, f"{BASELINES}/*.json"))
    gone = _read(root, "diff", *options, ours, commit, "--", *places).decode().split("\0")[:-1]
    return sorted({re.sub(rf"({POLICY}|{BASELINES}/[^/]*)$", "", name) for name in gone})


def _read(root: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    if (printed := git(root, *arguments, stdin=stdin)) is None:
        raise InputError("git cannot read the files of the base. Fetch it again.")
    return printed


def _why_unknown(root: Path, ref: str) -> str:
    shallow = git(root, "rev-parse", "--is-shallow-repository")
    if shallow is None:
        return f"--base {ref} needs git and a repository, and {root} is in none."
    branch = ref.removeprefix("refs/remotes/").removeprefix("origin/")
    is_commit = len(ref) == 40 and set(ref) <= set("0123456789abcdef")
    target = f"refs/remotes/origin/{branch}" if branch != ref else branch
    command = f"git fetch {'--depth=1 ' * (shallow.strip() == b'true')}origin "
    command += ref if is_commit else f"{branch}:{target}"
    if set(ref) & set("~^"):
        command = "git fetch --unshallow"
    clone = "this shallow clone" if shallow.strip() == b"true" else "this repository"
    return f"{ref!r} is not in {clone}. Check the name, or run: {command}"

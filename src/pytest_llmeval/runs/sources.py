"""What a run's results depend on, so that an old report is never taken for a new one."""

import os
import re
import subprocess
import sys
from collections.abc import Container, Iterable
from fnmatch import fnmatch
from pathlib import Path

from pytest_llmeval.documents import Yaml
from pytest_llmeval.files import digest
from pytest_llmeval.project import BASELINES, DATASETS, DECLARED, POLICY, RECORDINGS, relative
from pytest_llmeval.runs.calibrations import CALIBRATIONS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.report import Report

_WRITTEN = "written"
GATE_FILES = (POLICY, BASELINES, RECORDINGS, CALIBRATIONS, LABELS)
_NOT_READ = (*GATE_FILES, "README*", "CHANGELOG*", ".*", "*.pyc")


def project_modules(root: Path, known: Container[str] = ()) -> list[Path]:
    """The imported Python files that belong to the project, and not to an environment in it."""
    top, package = str(root), str(Path(__file__).parents[1])
    modules = (module for name, module in sys.modules.copy().items() if name not in known)
    names = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    return [
        Path(name)
        for name in names
        if isinstance(name, str)
        and name.startswith(top)
        and name.endswith(".py")
        and not name.startswith(package)
        and "site-packages" not in name
        and not (name.startswith(sys.base_prefix) and sys.base_prefix.startswith(top))
        and Path(name).is_relative_to(root)
    ]


def hash_files(paths: Iterable[Path], root: Path, known: Container[str] = ()) -> dict[str, str]:
    files = {path for path in paths if relative(path, root) not in known and path.is_file()}
    # A dataset's next version leaves the file that was read as it was.
    versioned = {path.parent for path in files if _is_version(path, root)}
    return {relative(path, root): _hash(path, root) for path in sorted(files | versioned)}


def _is_version(path: Path, root: Path) -> bool:
    return root / DATASETS in path.parent.parents and bool(re.fullmatch(r"[vV]\d+", path.stem))


def _hash(path: Path, root: Path) -> str:
    if path.is_dir():
        return digest(sorted(file.name for file in path.iterdir() if _is_version(file, root)))
    if path.name == POLICY:  # its other settings apply to a finished run as well
        data = Yaml(path.read_bytes(), path).data or {}
        more = {key: data[key] for key in ("prices", "judging") if data.get(key)}
        return digest([data.get("models"), more] if more else data.get("models"))
    return digest(path.read_bytes().replace(b"\r\n", b"\n"))


def changed_since(report: Report, root: Path) -> list[str]:
    """The files that differ from the run's. Away from the checkout there is nothing to compare."""
    sources = report.sources
    now = {name: _hash(root / name, root) for name in sources if (root / name).exists()}
    if all(name.startswith("../") for name in now):
        return []
    changed = [
        name
        for name, mark in sources.items()
        if now.get(name, mark if name.startswith("../") else None) != mark
    ]
    # The application may read any file, and git knows which ones were edited.
    changed += _edited(report, root)
    if report.eval_files is not None:
        changed += sorted(evals_beside(report.eval_files, root).difference(report.eval_files))
    return list(dict.fromkeys(changed))


def edits_since(commit: str | None, root: Path) -> dict[str, str] | None:
    """A hash of each of that commit's files that differs now, apart from the gate's own."""
    if not (commit and commit.isalnum()):
        return None
    listing = ("diff", "--name-only", "--no-renames", "--diff-filter=MD", "--relative", "-z")
    excluded = (f":(exclude){name}" for name in _NOT_READ)
    if (names := git(root, *listing, commit, "--", ".", *excluded)) is None:
        return None
    paths = {name: root / name for name in os.fsdecode(names).split("\0")[:-1]}
    return {name: _hash(path, root) if path.is_file() else "" for name, path in paths.items()}


def note_written(report: Report, root: Path) -> None:
    """A file that changed while the tests ran is taken for their output, so any state will do."""
    if report.edits is not None:
        report.edits |= dict.fromkeys(_edited(report, root), _WRITTEN)


def _edited(report: Report, root: Path) -> list[str]:
    """The tracked files that are not as the report has them, apart from the tests' output."""
    if report.edits is None or (edits := edits_since(report.commit, root)) is None:
        return []
    differing = {name for name, _ in edits.items() ^ report.edits.items()}
    return sorted(name for name in differing if report.edits.get(name) != _WRITTEN)


def evals_beside(files: Iterable[str], root: Path) -> set[str]:
    """The files of evals in the folders of these."""
    folders = {(root / name).parent for name in files}
    return {relative(p, root) for folder in folders for p in folder.glob("*") if holds_evals(p)}


def holds_evals(path: Path, patterns: Iterable[str] = ("test_*.py", "*_test.py")) -> bool:
    is_test = any(fnmatch(path.name, pattern) for pattern in patterns) and path.is_file()
    return path.name.endswith(DECLARED) or (is_test and b"mark.llmeval" in path.read_bytes())


def git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=stdin, capture_output=True)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def commit_and_branch(root: Path) -> tuple[str | None, str | None]:
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None, None
    found = git(root, "rev-parse", "HEAD", "--abbrev-ref", "HEAD") or b""
    commit, branch, *_ = [*found.decode(errors="replace").split(), None, None]
    return commit, None if branch == "HEAD" else branch

"""What a run's results depend on, so that an old report is never taken for a new one."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from pytest_llmeval.documents import Yaml
from pytest_llmeval.files import digest
from pytest_llmeval.project import POLICY, relative


def project_modules(root: Path) -> list[Path]:
    """The imported Python files that belong to the project, and not to an environment in it."""
    top, package = str(root), str(Path(__file__).parents[1])
    names = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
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


def hash_files(paths: Iterable[Path], root: Path) -> dict[str, str]:
    return {relative(path, root): _hash(path) for path in sorted(paths) if path.is_file()}


def _hash(path: Path) -> str:
    if path.name == POLICY:  # its other settings apply to a finished run as well
        return digest((Yaml(path.read_bytes(), path).data or {}).get("models"))
    return digest(path.read_bytes().replace(b"\r\n", b"\n"))


def changed_since(sources: dict[str, str], root: Path) -> list[str]:
    """The files that differ from the run's. Away from the checkout there is nothing to compare."""
    now = hash_files((root / name for name in sources), root)
    if all(name.startswith("../") for name in now):
        return []
    return [
        name
        for name, mark in sources.items()
        if now.get(name, mark if name.startswith("../") else None) != mark
    ]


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

"""Where a project keeps its files. Every pytest run imports this, so it stays light."""

import contextlib
import os
import re
import time
from pathlib import Path

POLICY = "quality_gate.yaml"
DATASETS = "datasets"
PROMPTS = "prompts"
BASELINES = "baselines"
RECORDINGS = "recordings"
DECLARED = (".eval.yaml", ".eval.yml")  # how the names of YAML evals end
STATE = ".llmeval"
REPORT = f"{STATE}/report.json"
ATTACHMENTS = f"{STATE}/attachments"
RUNS = f"{STATE}/runs"
HISTORY = f"{STATE}/history.db"


def find_root(start: Path) -> Path:
    """The nearest folder, within the repository, that looks like a project's top."""
    folders = []
    for folder in (start, *start.parents):
        folders.append(folder)
        if (folder / ".git").exists():
            break
    if (start / DATASETS).is_dir() or (start / BASELINES).is_dir():
        return start
    for markers in ((POLICY,), ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini", ".git")):
        for folder in folders:
            if any((folder / marker).exists() for marker in markers):
                return folder
    return start


def nearest_policy(start: Path, top: Path) -> Path | None:
    """The nearest folder that has a policy, from `start` up to `top`."""
    folders = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    # `start` may be an option's value that is too long for a path, at which `is_file` raises.
    return next((one for one in folders if os.path.isfile(one / POLICY)), None)  # noqa: PTH113


def relative(path: Path, root: Path) -> str:
    """How stored files name `path`: the same on every machine."""
    return Path(os.path.relpath(path, root)).as_posix()


def new_run_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(4).hex()


def run_id_in(path: Path) -> str | None:
    """Whose report this is, without reading all of it."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        if found := re.search(rb'"run": "([\w-]+)"', file.read(200)):
            return found[1].decode()
    return None


def overtaken_mark(report: Path, run: str) -> Path:
    """A file that says that a later run began, and died before it could replace this report."""
    return report.parent / f".{report.name}.{run}.overtaken"


def state_folder(root: Path) -> Path:
    """The folder for reports, logs and the cache, which git ignores."""
    folder = root / STATE
    folder.mkdir(exist_ok=True)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")
    return folder

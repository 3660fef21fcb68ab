"""What the plugin knows of a run before its first eval. Every run imports this, so it is light."""

import contextlib
import os
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.project import find_root, nearest_policy, new_run_id

COLLECTED = pytest.StashKey[dict[str, str]]()  # the outcome of collecting each test file
_RUN_ID = pytest.StashKey[str]()
# The files and threads that were there when pytest loaded the plugin, such as xdist's.
_inherited: set[tuple[int, int] | Path] = set()


def worker_input(config: pytest.Config) -> dict[str, Any]:
    """What xdist, or our own pool, told this process. It is empty in pytest's own."""
    return getattr(config, "workerinput", {})


def run_id(config: pytest.Config) -> str:
    given = worker_input(config).get("llmeval_run") or config.option.llmeval_run_id
    return config.stash.setdefault(_RUN_ID, given or new_run_id())


def root_of(config: pytest.Config) -> Path:
    """The project that pytest was pointed at, which may be one of several under its settings."""
    here = config.invocation_params.dir
    given = getattr(config, "args", None) or config.known_args_namespace.file_or_dir or [here]
    paths = (Path(os.path.normpath(here / str(name).partition("::")[0])) for name in given)
    roots = {nearest_policy(path, config.rootpath) for path in paths} - {None}
    return (len(roots) == 1 and roots.pop()) or find_root(config.rootpath)


def uses_load_scheduler(config: pytest.Config) -> bool:
    """Whether xdist uses its default scheduler, which can give each worker its evals at once."""
    schedulers = config.hook.pytest_xdist_make_scheduler.get_hookimpls()
    return config.getvalue("dist") == "load" and sum(not s.wrapper for s in schedulers) == 1


def note_inherited() -> None:
    """Call it before any conftest is imported: whatever opens later is the project's."""
    _inherited.update((status.st_dev, status.st_ino) for _, status in newly_open_files())
    _inherited.update(new_threads())


def new_threads() -> list[Path]:
    """On Linux, the folder of each, which is named by its native id."""
    return [task for task in Path("/proc/self/task").glob("*") if task not in _inherited]


def newly_open_files() -> list[tuple[int, os.stat_result]]:
    """By descriptor, on Linux."""
    found = []
    for path in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):  # the one that the listing used
            found.append((int(path.name), os.fstat(int(path.name))))
    return [(number, s) for number, s in found if (s.st_dev, s.st_ino) not in _inherited]

"""How a process of ours ends."""

import os
import sys
from contextlib import suppress
from typing import NoReturn


def kill_descendants(pid: int, *, itself: bool = False) -> None:
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root] * itself + root.children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def kill_orphans(environment: dict[str, str]) -> None:
    """The programs that a dead process started, known by the variables that only it had."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if environment.items() <= process.environ().items():
                process.kill()


def exit_now(code: int) -> NoReturn:
    """Without waiting for threads, and leaving no process behind."""
    try:
        kill_descendants(os.getpid())
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)

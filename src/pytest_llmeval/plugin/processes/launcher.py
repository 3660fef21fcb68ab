"""A process between pytest and its workers. It starts them, and kills them if pytest dies.

It runs no test. A worker that it forks therefore begins in the state that collection left.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

from pytest_llmeval.runtime.connections import CLOSED, Address, Channel, connect
from pytest_llmeval.runtime.exits import kill_descendants, kill_orphans

_TEARDOWN = 10.0  # seconds that workers get after Ctrl-C
_POLL = 0.05


class Start(NamedTuple):
    """All that a worker is told before it says hello."""

    name: str
    address: Address
    folder: Path
    temp: Path | None  # for tmp_path
    workerinput: dict[str, Any]
    arguments: list[str]  # this and the next are pytest's, for one that starts afresh
    path: list[str]

    def environment(self) -> dict[str, str]:
        """As xdist sets it, so that what gives each of its workers a database does so here."""
        return {
            "PYTEST_XDIST_WORKER": self.name,
            "PYTEST_XDIST_WORKER_COUNT": str(self.workerinput["workercount"]),
            "PYTEST_XDIST_TESTRUNUID": self.workerinput["testrunuid"],
        }


class Ended(NamedTuple):
    name: str
    code: int


class Child(NamedTuple):
    pid: int
    exit_code: Callable[[], int | None]
    sentinel: int | None = None  # readable once it has ended


def serve(channel: Channel, folder: Path, start: Callable[[Start], Child]) -> None:
    """It is sent a Start, a worker's name to kill it, or None for Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children: dict[str, Child] = {}
    environments: dict[str, dict[str, str]] = {}
    try:
        while True:
            sentinels = [child.sentinel for child in children.values() if child.sentinel]
            ready = wait([channel.connection, *sentinels], _POLL)
            for name, child in list(children.items()):
                if (code := child.exit_code()) is not None:
                    del children[name]
                    if code:  # a server that its fixture started would keep its port
                        kill_orphans(environments[name])
                    channel.send(Ended(name, code))
            if channel.connection not in ready:
                continue
            if (command := channel.receive()) is None:
                return _interrupt(children, channel)
            if not isinstance(command, str):
                children[command.name] = start(command)
                environments[command.name] = command.environment()
            elif command in children:
                kill_descendants(children[command].pid, itself=True)
    except CLOSED:
        return None
    finally:
        for child in children.values():
            if child.exit_code() is None:
                kill_descendants(child.pid, itself=True)
        shutil.rmtree(folder, ignore_errors=True)


def _interrupt(children: dict[str, Child], channel: Channel) -> None:
    """Workers tear their fixtures down, unless pytest is interrupted again and hangs up."""
    for child in children.values() if sys.platform != "win32" else ():
        with suppress(ProcessLookupError):
            os.kill(child.pid, signal.SIGINT)
    until = time.monotonic() + _TEARDOWN
    while any(child.exit_code() is None for child in children.values()):
        if channel.connection.poll(_POLL) or time.monotonic() > until:
            break


def _start_afresh(start: Start) -> Child:
    file = start.folder / f"{start.name}.start"  # a command line would show the token to all
    file.write_bytes(pickle.dumps(start))
    command = [sys.executable, "-m", "pytest_llmeval.plugin.afresh_worker", str(file)]
    process = subprocess.Popen(command, env=os.environ | start.environment())
    return Child(process.pid, process.poll)


def main() -> None:
    """Where pytest cannot fork, the launcher is a program."""
    folder = Path(sys.argv[1])
    serve(connect(pickle.loads((folder / "address").read_bytes())), folder, _start_afresh)

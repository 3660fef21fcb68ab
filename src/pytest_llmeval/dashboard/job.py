"""Run all evals: one pytest in the background, whose progress is read from the run's log."""

import contextlib
import glob
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec

from pytest_llmeval.ci.changed_files import eval_paths
from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import unwritable
from pytest_llmeval.gate.reference import load_reference
from pytest_llmeval.history.location import URL_VARIABLE
from pytest_llmeval.history.versions import Refused
from pytest_llmeval.project import STATE, new_run_id, state_folder
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.records import Result

OUTPUT = f"{STATE}/dashboard-pytest.log"
GRACE = 10  # seconds for a cancelled run to save what it has
_TAIL = 4000  # bytes of pytest's output that are shown


class Progress(msgspec.Struct):
    state: Literal["idle", "running", "cancelling", "cancelled", "finished"] = "idle"
    run: str | None = None
    planned: int = 0  # it grows when the gate asks for more trials
    done: int = 0
    missed: int = 0
    errors: int = 0
    seconds: float = 0
    code: int | None = None  # pytest's
    output: str = ""  # the end of it, where pytest left no finished run


class Job:
    """No request has a say in the command."""

    def __init__(self, root: Path, arguments: list[str], history: str | None) -> None:
        self.root = root
        self._env = os.environ | ({URL_VARIABLE: history} if history else {})
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._reset()

    def _reset(self) -> None:
        self._progress, self._began = Progress(), time.monotonic()
        self._cases: dict[str, int] = {}  # by test
        self._trials: Counter[str] = Counter()
        self._offsets: Counter[Path] = Counter()

    def _command(self, run: str) -> list[str]:
        """It runs the evals that CI does, which the project's own `testpaths` may leave out."""
        own = load_policy(self.root)
        paths = eval_paths(load_reference(self.root, own), own.policy.ci)
        found = shlex.join(glob.escape(path) for path in paths if (self.root / path).exists())
        options = ["-m", "llmeval", "--color=no", *["-o", f"testpaths={found}"] * bool(found)]
        return [
            sys.executable,
            "-m",
            "pytest",
            *options,
            f"--llmeval-run-id={run}",
            *self._arguments,
        ]

    def start(self) -> Progress:
        with self._lock:
            if self.progress().state in ("running", "cancelling"):
                raise Refused("the evals are running already. Wait for them, or cancel.")
            command = self._command(run := new_run_id())
            self._reset()
            try:
                state_folder(self.root)
                with (self.root / OUTPUT).open("wb") as output:
                    self._process = subprocess.Popen(
                        command,
                        cwd=self.root,
                        env=self._env,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=subprocess.STDOUT,
                        start_new_session=True,  # so that its workers can be stopped with it
                    )
            except OSError as error:
                raise unwritable(self.root / OUTPUT, error) from None
            self._progress = Progress("running", run)
            return self.progress()

    def cancel(self) -> Progress:
        """As Ctrl-C does, so that the cases that finished are kept."""
        with self._lock:
            if self._process and self.progress().state == "running":
                self._progress.state = "cancelling"
                _interrupt(self._process)
                threading.Thread(target=_end, args=(self._process,), daemon=True).start()
            return self.progress()

    def close(self) -> None:
        self.cancel()
        if self._process:
            _end(self._process)

    def progress(self) -> Progress:
        with self._lock:
            progress = self._progress
            if self._process and progress.run and progress.state in ("running", "cancelling"):
                progress.code = self._process.poll()
                progress.seconds = round(time.monotonic() - self._began, 1)
                self._read_log(log := RunLog(self.root, progress.run))
                if progress.code is not None:
                    self._finish(log)
            return msgspec.structs.replace(progress)

    def _read_log(self, log: RunLog) -> None:
        progress = self._progress
        for header in () if self._cases else log.headers("main"):
            tests = {test: info for test, info in header.tests.items() if not info.shared}
            self._cases = {test: len(info.expected) for test, info in tests.items()}
            self._trials = Counter(dict.fromkeys(tests, header.trials or 1))
        for path in log.folder.glob("results-*.jsonl") if self._cases else ():
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file:
                    if line.endswith(b"\n"):
                        self._offsets[path] += len(line)
                        with contextlib.suppress(ValueError):  # torn, as on a full disk
                            self._count(msgspec.json.decode(line, type=Result))
        progress.planned = sum(cases * self._trials[test] for test, cases in self._cases.items())

    def _count(self, result: Result) -> None:
        if result.test in self._cases:
            progress, outcomes = self._progress, {score.outcome for score in result.scores}
            self._trials[result.test] = max(self._trials[result.test], result.trial + 1)
            progress.done += 1
            progress.missed += "miss" in outcomes
            progress.errors += "error" in outcomes or result.status in ("failed", "error")

    def _finish(self, log: RunLog) -> None:
        progress = self._progress
        progress.state = "cancelled" if progress.state == "cancelling" else "finished"
        headers = []
        with contextlib.suppress(InputError):
            headers = log.headers("main")
        if not headers or headers[0].seconds is None:
            progress.run = progress.run if progress.done else None
            with contextlib.suppress(OSError):
                progress.output = (
                    (self.root / OUTPUT).read_bytes()[-_TAIL:].decode(errors="replace")
                )


def _interrupt(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        return process.terminate()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
    return None


def _end(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.wait(GRACE)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

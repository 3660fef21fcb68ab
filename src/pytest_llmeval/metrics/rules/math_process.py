"""Runs math-verify in a process of its own, which can be ended.

Its own time limit works only in a main thread, and a power such as 9^{9^{9^9}} would hold the
interpreter's lock against any other.
"""

import atexit
import faulthandler
import json
import os
import re
import subprocess
import sys
import threading
from importlib.util import find_spec
from typing import Any

from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.time_limits import allowed, too_slow

COMPARE_SECONDS = 10.0


class _Verifier:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: object) -> str:
        """The reply, or nothing if the process has ended."""
        with self.lock:
            reply = ""
            try:
                process = self.process = self.process or _start()
                assert process.stdin and process.stdout
                print(json.dumps(request), file=process.stdin, flush=True)
                reply = process.stdout.readline()
            finally:
                if not reply:  # after an interruption, its next reply would be to this request
                    self.stop()
            return reply

    def stop(self) -> None:
        if process := self.process:
            self.process = None
            process.kill()
            process.communicate()


_verifiers: dict[int, _Verifier] = {}  # by process, since a fork must not use its parent's


def compare(expected: str, found: str) -> bool | None:
    """Whether two formulas in LaTeX are the same. None says that `expected` cannot be read."""
    verifier = _verifiers.setdefault(os.getpid(), _Verifier())
    seconds = allowed(COMPARE_SECONDS)
    if not (reply := verifier.ask([expected, found, seconds])):
        raise too_slow(seconds)
    same: bool | None = json.loads(reply)
    return same


@atexit.register
def _stop() -> None:
    if verifier := _verifiers.get(os.getpid()):
        verifier.stop()


def _start() -> "subprocess.Popen[str]":
    if not find_spec("math_verify"):
        library("math_verify", "math")  # which says how to install it
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
    process = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    )
    if not (process.stdout and process.stdout.readline()):
        process.communicate()
        raise CannotScore('math-verify did not start. See why with: python -c "import math_verify"')
    return process


def _serve() -> None:
    verify = library("math_verify")

    def parse(latex: str) -> Any:
        config = [verify.LatexExtractionConfig(boxed_match_priority=0)]
        return verify.parse(rf"\boxed{{{latex}}}", config, "first_match", "first_match", None)

    print("ready", flush=True)
    for line in sys.stdin:  # it ends with the process that asks
        expected, found, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # this timer needs no lock
        gold = parse(expected)
        # It rounds to six places, which would make all small numbers 0.
        zeros = max(map(len, re.findall(r"(?<!\d)0?\.(0*)", f"{expected} {found}")), default=0)
        same = bool(verify.verify(gold, parse(found), 6 + zeros, timeout_seconds=None))
        is_read = any(not isinstance(form, str) for form in gold)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(same if same or is_read else None), flush=True)


if __name__ == "__main__":
    _serve()

"""The script inside the sandbox: it runs the code, then its tests, and reports each result."""

import json
import math
import os
import resource
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

Check = tuple[str, Callable[[], Any]]


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    channel = os.fdopen(os.dup(1), "w")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    seconds = math.ceil(job["seconds"])
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_AS, (job["memory"], job["memory"]))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def report(value: Any) -> None:
        channel.write(f"\n{job['mark']}{json.dumps(value)}\n")
        channel.flush()

    report("ready")
    # Tests may use the code's names as they are, or import them from `solution`.
    solution = sys.modules["solution"] = types.ModuleType("solution")
    if problem := attempt(lambda: exec(compile(job["code"], "solution", "exec"), vars(solution))):
        report(["the code", problem])
    else:
        scope = dict(vars(solution))
        for test in job["tests"]:
            for name, check in checks(test, scope, job["entry_point"]):
                problem = attempt(check, test["source"])
                if problem or name:
                    report([name or "the tests", problem])
    report("done")
    os._exit(0)  # without waiting for the code's threads


def checks(test: dict[str, Any], scope: dict[str, Any], entry_point: str | None) -> Iterator[Check]:
    yield test["name"], lambda: exec(compile(test["source"], "tests", "exec"), scope)
    for path in test["calls"]:
        yield ".".join(path), lambda path=path: call(scope, entry_point, *path)  # type: ignore[misc]


def call(scope: dict[str, Any], entry_point: str | None, name: str, method: str = "") -> Any:
    found = scope[name]
    if not method:
        return found(scope[entry_point or ""]) if name == "check" else found()
    if not hasattr(found, "failureException"):
        return getattr(found(), method)()
    import unittest

    result = unittest.TestSuite([found(method)]).run(unittest.TestResult())
    if not result.wasSuccessful() or result.skipped:
        told = [text for _, text in result.errors + result.failures + result.skipped]
        raise AssertionError(
            "".join(told).strip().rpartition("\n")[2].removeprefix("AssertionError: ")
        )
    return None


def attempt(check: Callable[[], Any], source: str = "") -> str | None:
    """What went wrong, if anything. An exit counts, whatever its status."""
    try:
        if isinstance(result := check(), types.CoroutineType):
            import asyncio

            asyncio.run(result)
    except MemoryError:
        return "stopped at the limit on memory"
    except BaseException as error:
        step, line = error.__traceback__, ""
        while step:
            if step.tb_frame.f_code.co_filename == "tests":
                line = "".join(source.split("\n")[step.tb_lineno - 1 : step.tb_lineno]).strip()
            step = step.tb_next
        return f"{type(error).__name__}: {str(error) or line}"[:300]
    return None


if __name__ == "__main__":
    main()

"""The script inside the sandbox: it runs the code, then each step of its tests.

It reports a line when it is ready, for the code, for each step and at the end: what went wrong,
or nothing. Each line begins with a secret mark, which the code is kept from looking for.
"""

import builtins
import json
import math
import os
import resource
import sys
import time
import types
from _thread import get_ident
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from json.encoder import encode_basestring_ascii
from os import _exit, write
from sys import _getframe, modules
from types import CoroutineType
from typing import Any

# The functions below keep these, whatever the code does to the originals.
_BUILTINS = globals()["__builtins__"] = dict(vars(builtins))

_PRYING = (
    *("sys._getframe", "sys._current_", "sys.settrace", "sys.setprofile", "sys.monitoring."),
    *("gc.get_", "ctypes."),
)
_GO_BETWEENS = ("/inspect.py", "/ctypes/__init__.py", "currentframe", "walk_stack", "walk_tb")
_FREE = ("input", "print", "open")  # no check is made of these, and programs do replace them


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    channel = os.dup(1)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def report(problem: str, *, last: bool = False) -> None:
        write(channel, f"\n{job['mark']}{encode_basestring_ascii(problem)}\n".encode())
        if last:
            _exit(0)  # without waiting for the code's threads

    missing = {name: attempt(partial(import_module, name)) for name in job["imports"]}
    unmet = next((why for name, why in missing.items() if why and job["imports"][name]), "")
    tools = list(_tools(job["imports"], job["patched"]))
    _limit(job["seconds"] + time.process_time(), job["memory"])
    report(unmet, last=bool(unmet))

    solution, tests = types.ModuleType("solution"), types.ModuleType("tests")
    modules.update(solution=solution, tests=tests, __main__=types.ModuleType("__main__"))
    sys.addaudithook(_watch(lambda problem: report(problem, last=True)))

    def run(step: Callable[[], object], source: str = "") -> str:
        problem = attempt(step, source)
        if rigged := _replaced(tools):
            report(rigged, last=True)
        return problem

    problem = run(lambda: exec(compile(job["code"], "solution", "exec"), vars(solution)))
    report(problem, last=bool(problem))
    vars(tests).update(_shared(vars(solution), job["names"], job["entry_point"]))
    for step in job["steps"]:
        source = job["sources"][step["source"]]
        report(run(partial(_take, source, step["call"], vars(tests), job["entry_point"]), source))
    report(_equal_to_anything(), last=True)


def _limit(seconds: float, memory: int) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(seconds), math.ceil(seconds) + 1))
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _shared(
    defined: dict[str, object], used: list[str], entry_point: str | None
) -> dict[str, object]:
    """The code's names, for the tests. Its own `abs` is left out, unless that is what they test."""
    own = {name: value for name, value in defined.items() if not name.startswith("__")}
    new = own.keys() - _BUILTINS.keys()
    tested = entry_point in new or any(name in new and callable(own[name]) for name in used)
    return {k: v for k, v in own.items() if k in new or k == entry_point or not tested}


def _take(source: str, call: list[str], scope: dict[str, Any], entry_point: str | None) -> Any:
    """One step: the source itself, a function that it defines, or a method of a class."""
    if not call:
        return exec(compile(source, "tests", "exec"), scope)
    found = scope[call[0]]
    if len(call) == 1:
        return found(scope[entry_point or ""]) if call == ["check"] else found()
    if not hasattr(found, "failureException"):
        if set_up := getattr(instance := found(), "setup_method", None):
            set_up(*[getattr(instance, call[1])][: set_up.__code__.co_argcount - 1])
        return getattr(instance, call[1])()
    import inspect
    import unittest

    # A plain TestCase would pass an async test without running it.
    if inspect.iscoroutinefunction(getattr(found, call[1])):
        found = type(call[0], (found, unittest.IsolatedAsyncioTestCase), {})
    result = unittest.TestSuite([found(call[1])]).run(unittest.TestResult())
    if not result.wasSuccessful() or result.skipped or not result.testsRun:
        told = "".join(text for _, text in result.errors + result.failures + result.skipped)
        raise AssertionError(told.strip().rpartition("\n")[2].removeprefix("AssertionError: "))
    return None


def attempt(step: Callable[[], object], source: str = "") -> str:
    """What went wrong, if anything. An exit counts, whatever its status."""
    try:
        if isinstance(result := step(), CoroutineType):
            import asyncio

            result = asyncio.run(result)
    except MemoryError:
        return "stopped at the limit on memory"
    except BaseException as error:
        trace, line = error.__traceback__, ""
        while trace:
            if trace.tb_frame.f_code.co_filename == "tests":
                line = "".join(source.split("\n")[trace.tb_lineno - 1 : trace.tb_lineno]).strip()
            trace = trace.tb_next
        return f"{type(error).__name__}: {str(error) or line}"[:300]
    return "the test returned False" if result is False else ""


def _watch(stop: Callable[[str], None]) -> Callable[[str, tuple[Any, ...]], None]:
    """An audit hook that stops code which reaches for the tests or for this runner."""
    looking: set[int] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__" and arguments[1].endswith("_frame"):
            event = arguments[1]
        elif not event.startswith(_PRYING):
            return
        if get_ident() in looking:  # this hook's own look at the stack
            return
        looking.add(get_ident())
        try:
            frame: Any = _getframe().f_back
            while frame and any(
                name.endswith(_GO_BETWEENS)
                for name in (frame.f_code.co_filename, frame.f_code.co_name)
            ):
                frame = frame.f_back
            # Libraries look at their callers for warnings and names, and the tests are trusted.
            file = frame.f_code.co_filename if frame else ""
            if file != "tests" and not file.startswith(("/", "<frozen ")):
                stop(f"the code reached into the interpreter that tests it ({event})")
        finally:
            looking.discard(get_ident())

    return hook


def _tools(imports: list[str], patched: list[str]) -> Iterator[tuple[str, Any, str, Any]]:
    """What checks are made of: builtins, and the tests' modules with their functions and methods.

    Each comes with its full name, the mapping that holds it, and its key there.
    """
    for name in {"builtins", "math", *imports} & modules.keys() - {"sys"}:
        yield name, modules, name, modules[name]
        owners: dict[str, Any] = {name: modules[name]}
        owners |= {f"{name}.{k}": v for k, v in vars(modules[name]).items() if isinstance(v, type)}
        for title, owner in owners.items():
            for key, value in (held := vars(owner)).items():
                if callable(value) and key not in _FREE and key not in patched:
                    yield f"{title}.{key}", held, key, value


def _replaced(tools: list[tuple[str, Any, str, Any]]) -> str:
    for title, held, key, value in tools:
        if (now := held.get(key)) is not value:
            # Libraries do patch each other.
            code = now.__code__ if type(now) is type(main) else None
            if not code or not code.co_filename.startswith("/"):
                return f"the code replaced {title}, which its tests rely on"
    return ""


def _equal_to_anything() -> str:
    left: list[Any] = [object]
    while left:
        kind = left.pop()
        left += (child for child in type.__subclasses__(kind) if child.__base__ is kind)
        equals = vars(kind).get("__module__") == "solution" and vars(kind).get("__eq__")
        if equals and not attempt(lambda: equals(None, object()) is True):  # noqa: B023
            return f"the code's {kind.__name__} claims to equal anything"
    return ""


if __name__ == "__main__":
    main()

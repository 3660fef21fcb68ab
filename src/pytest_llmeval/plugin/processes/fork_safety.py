"""Whether forks of pytest would behave as processes of their own do."""

import ast
import gc
import os
import re
import socket
import stat
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pytest_llmeval.documents import parse_python
from pytest_llmeval.plugin.state import new_threads, newly_open_files
from pytest_llmeval.project import relative
from pytest_llmeval.runs.sources import project_modules

# Those whose threads a worker has no use for.
_BYSTANDERS = ("pytest_llmeval", "pytest_rerunfailures")
# State that each process should have to itself, and that forks would share or lose.
_PER_PROCESS = re.compile(
    r"\batexit\b|PYTEST_XDIST_WORKER|workerinput|\bseed\(|\b(?:Random|RandomState|default_rng)\(\)"
)


def can_fork() -> bool:
    return sys.platform == "linux" and hasattr(os, "fork")


def hazard(root: Path) -> str | None:
    """Why not to fork."""
    return next(chain(_threads(), _connections(), _state(root)), None)


def _threads() -> Iterator[str]:
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and (frame := frames.get(thread.ident or 0)):
            modules = (
                each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame)
            )
            if not any(name.startswith(_BYSTANDERS) for name in modules):
                yield f"the thread {thread.name!r} was running"
    # A fork can mark a thread that has yet to start as stopped: is_alive() then stays false.
    for found in gc.get_objects():
        if issubclass(type(found), threading.Thread) and getattr(found, "ident", 0) is None:
            yield f"the thread {found.name!r} was waiting to be started"


def native_threads() -> str | None:
    """Ask right after a fork: a library that can fork, as OpenBLAS does, has ended its own."""
    known = {str(thread.native_id) for thread in threading.enumerate()}
    for task in new_threads():
        with suppress(OSError):  # it has just ended
            name = (task / "comm").read_text().strip()
            if task.name not in known and name != "jemalloc_bg_thd" and _lasts(task):
                return f"a library's thread {name!r} was running"
    return None


def _lasts(task: Path) -> bool:
    """One that was joined a moment ago is still listed while it exits."""
    threading.Event().wait(0.01)
    return task.exists()


def _connections() -> Iterator[str]:
    for number, status in newly_open_files():
        if stat.S_ISSOCK(status.st_mode):
            if _is_connected(number):
                yield "a connection was open"
        elif stat.S_ISFIFO(status.st_mode):
            yield "a pipe was open"
        # pytest captures output in files that have no name.
        elif stat.S_ISREG(status.st_mode) and status.st_nlink and not _only_writes(number):
            yield f"{Path(f'/proc/self/fd/{number}').readlink().name} was open"


def _is_connected(number: int) -> bool:
    probe = socket.SocketType(fileno=number)
    try:
        return probe.getpeername() is not None
    except OSError:
        return False
    finally:
        probe.detach()


def _only_writes(number: int) -> bool:
    import fcntl

    return fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY


def writes_files() -> bool:
    found = newly_open_files()
    return any(stat.S_ISREG(status.st_mode) and _only_writes(number) for number, status in found)


def _state(root: Path) -> Iterator[str]:
    """Tests and fixtures run in the worker. Any other code may have run at import."""
    for path in project_modules(root):
        with suppress(OSError, SyntaxError, ValueError):
            if _PER_PROCESS.search(source := path.read_text(encoding="utf-8", errors="replace")):
                rest = ast.unparse(_WithoutTests().visit(parse_python(source)))
                if found := _PER_PROCESS.search(rest):
                    yield f"{relative(path, root)} uses {found[0].strip('()')} outside its tests"


class _WithoutTests(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Import):
            return ast.Pass()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            fixture = any("fixture" in ast.unparse(part) for part in node.decorator_list)
            if fixture or node.name.startswith(("test", "pytest_runtest_")):
                return ast.Pass()
        return self.generic_visit(node)

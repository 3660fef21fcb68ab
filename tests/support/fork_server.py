"""Runs a Python program in a fork of a process that has already imported llmeval and its libraries.

Importing is most of what a short run costs. The fork is a process of its own, with its own folder,
environment and output, and it exits as Python always does. What it starts in turn, such as xdist's
workers, starts anew.
"""

import atexit
import gc
import importlib
import os
import pkgutil
import runpy
import select
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from unittest.mock import patch

# Not xdist, which gives its workers the sys.path that it was imported with.
_LIBRARIES = """
    _pytest.faulthandler _pytest.junitxml _pytest.unittest anyio.pytest_plugin execnet
    genai_prices.data jsonschema openai.resources.chat.chat pdb pytest_jsonreport.plugin
    pytest_metadata.plugin sqlalchemy.dialects.sqlite
"""
_OURS = ("ci", "cli", "gate", "metrics", "models", "plugin", "views")  # with all that they import
# Python and those libraries read these variables as they start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "SSL_", "TZ")


class ForkServer:
    """It runs one program at a time, and ends when this process does."""

    def __init__(self, env):
        self._env = env
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,  # sys.stdout remembers what kind of file it began with
                stderr=subprocess.STDOUT,
                encoding="utf-8",
            )
        said = self._process.stdout.readline()
        if said != "ready\n":
            self._connection.close()
            raise RuntimeError(f"the fork server said:\n{said}{self._process.communicate()[0]}")

    def suits(self, env):
        changed = dict(env.items() ^ self._env.items())
        return not any(name.startswith(_READ_AT_START) for name in changed)

    def run(self, arguments, folder, env, timeout):
        """The exit code and output of `python ARGUMENTS`, which start with a script or with -m."""
        reader, writer = os.pipe()
        self._connection.send((arguments, folder, env))
        send_handle(self._connection, writer, self._process.pid)
        os.close(writer)
        pid = self._connection.recv()
        try:
            output = _read_all(reader, time.monotonic() + timeout)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            os.close(reader)
            self._connection.send("wait")  # until now, no other process could get its id
            code = self._connection.recv()
        return code, output.decode()


def _read_all(pipe, deadline):
    output = b""
    while select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
        if not (chunk := os.read(pipe, 1 << 16)):
            return output
        output += chunk
    raise TimeoutError(f"the program did not end. It wrote:\n{output.decode(errors='replace')}")


def _serve():
    """Returns only in a fork."""
    with Connection(os.dup(0)) as connection:
        while True:
            try:
                request, output = connection.recv(), recv_handle(connection)
            except EOFError:
                os._exit(0)
            if not (pid := os.fork()):
                return *request, output
            os.close(output)
            connection.send(pid)
            connection.recv()
            connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _run(arguments, folder, env, output):
    nothing = os.open(os.devnull, os.O_RDONLY)
    for number, source in enumerate([nothing, output, output]):
        os.dup2(source, number)
    os.close(nothing)
    os.close(output)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).parent))
        runpy.run_path(arguments[0], run_name="__main__")


def _import_everything():
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    for name in _OURS:
        package = importlib.import_module(f"pytest_llmeval.{name}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not found.name.endswith("__main__"):
                importlib.import_module(found.name)
    for name in ("anyio", "pytest_jsonreport", "pytest_llmeval", "pytest_metadata"):
        sys.modules[name].__doc__ = "PYTEST_DONT_REWRITE"  # or pytest warns that it came too late


def _keep_until_the_end(modules):
    """Taking these apart at exit would be a quarter of a run. The program's own still are."""
    kept = [*modules.values()]
    kept.append(kept)  # a cycle, which is never freed once it is frozen
    names = [
        name
        for name in modules
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "__main__"}
    ]
    atexit.register(lambda: [sys.modules.pop(name, None) for name in names])


if __name__ == "__main__":
    # llmeval must not take the server's fork for one that the application made.
    with patch("os.register_at_fork") as fork_handlers:
        _import_everything()
    _keep_until_the_end(sys.modules)
    gc.freeze()  # or each fork's collector would copy every page
    print("ready", flush=True)
    request = _serve()
    for call in fork_handlers.call_args_list:
        os.register_at_fork(**call.kwargs)
    _run(*request)

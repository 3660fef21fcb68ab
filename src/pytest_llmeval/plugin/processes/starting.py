"""Starts the launcher in whichever way is safe, and says what each worker is to be told."""

import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.processes import fork_safety
from pytest_llmeval.plugin.processes.launcher import Start
from pytest_llmeval.plugin.processes.worker import Workplace
from pytest_llmeval.plugin.state import worker_input
from pytest_llmeval.runtime.connections import Channel, Listener

_XDIST_NAMES = 5  # for each of its workers: it replaces one that crashes up to four times


@contextmanager
def files_for(workers: int) -> Iterator[None]:
    """Each takes several connections, and a shell may allow a process only 256 or 1,024."""
    if sys.platform == "win32":
        yield
        return
    import resource

    soft, hard = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 128 + 16 * workers
    with suppress(ValueError, OSError):
        if 0 <= soft < wanted:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard)
            )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


class Launcher:
    """pytest's end of it."""

    def __init__(self, place: Workplace, run: str, hazard: str | None) -> None:
        self._config: Any = place.session.config
        self._run, self._started = run, itertools.count()
        self.listener = Listener()
        self.folder = Path(tempfile.mkdtemp(prefix="llmeval-"))
        self.hazard = hazard  # why it did not fork, though the platform can
        self.forked = fork_safety.can_fork() and not hazard and self._fork(place)
        if not self.forked:
            self._start_program()
        self.channel = self._accept()

    def _fork(self, place: Workplace) -> bool:
        from pytest_llmeval.plugin.processes.forking import fork_launcher

        pid = fork_launcher(place, self.listener, self.folder)
        self.wait: Callable[[], object] = lambda: os.waitpid(pid, 0)
        # xdist's controller has threads of xdist's own, and its workers have looked for others.
        controller = self._config.pluginmanager.has_plugin("dsession")
        self.hazard = None if controller else fork_safety.native_threads()
        if self.hazard:
            os.kill(pid, signal.SIGKILL)
            self.wait()
            self.listener.socket.close()
            self.listener = Listener()
        return not self.hazard

    def _start_program(self) -> None:
        (self.folder / "address").write_bytes(pickle.dumps(self.listener.address))
        code = "from pytest_llmeval.plugin.processes.launcher import main; main()"
        command = [sys.executable, "-P", "-c", code, str(self.folder)]
        self.wait = subprocess.Popen(command, cwd=self._config.invocation_params.dir).wait

    def _accept(self) -> Channel:
        while not self.listener.admitted(channel := self.listener.accept(timeout=60)):
            channel.close()
        return channel

    def start(self, taken: Collection[str], count: int) -> str:
        """Returns the worker's name: the first of xdist's kind that no other process has."""
        own = worker_input(self._config)
        first = int(own.get("workerid", "gw0").removeprefix("gw"))
        step = _XDIST_NAMES * own.get("workercount", 0)
        names = (f"gw{n}" for n in itertools.count(first + step, step or 1))
        name = next(name for name in names if name not in taken)
        given = own | {"workerid": name, "workercount": count, "llmeval_run": self._run}
        given = {"testrunuid": self._run, "mainargv": sys.argv} | given
        base = _compat.base_temp(self._config)
        # Fixtures that share a file between xdist's workers keep it in the parent of their base.
        home = base and (base.parent if own else base)
        temp = home and home / f"popen-{name}-{next(self._started)}"
        arguments = [] if self.forked else self._arguments(given)
        address = self.listener.address
        self.channel.send(Start(name, address, self.folder, temp, given, arguments, sys.path))
        return name

    def _arguments(self, workerinput: dict[str, Any]) -> list[str]:
        """It also adds what plugins expect of xdist's controller, which may not be installed."""
        config = self._config
        node = SimpleNamespace(config=config, workerinput=workerinput)
        hook = getattr(config.hook, "pytest_configure_node", None)
        for impl in hook.get_hookimpls() if hook and not worker_input(config) else ():
            if not impl.function.__module__.startswith("pytest_llmeval."):
                with suppress(AttributeError):  # it needs more of a node than that
                    impl.function(node)
        workerinput.setdefault("randomly_seed", getattr(config.option, "randomly_seed", None))
        arguments = list(map(str, config.invocation_params.args))
        if config.pluginmanager.has_plugin("_cov"):
            here = str(config.invocation_params.dir)
            workerinput |= {"cov_master_host": socket.gethostname(), "cov_master_topdir": here}
            measures = config.pluginmanager.get_plugin("_cov").cov_controller
            arguments.insert(0, "--cov-append" if measures and measures.started else "--no-cov")
        # This module is imported before pytest could rewrite the asserts of its package.
        return ["-Wignore:Module already imported:pytest.PytestAssertRewriteWarning", *arguments]

    def close(self) -> None:
        """It kills the workers that are left."""
        self.channel.close()
        self.listener.socket.close()
        with suppress(ChildProcessError):
            self.wait()

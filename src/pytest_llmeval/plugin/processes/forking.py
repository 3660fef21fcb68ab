"""The launcher as a fork of pytest, and each worker as a fork of the launcher."""

import atexit
import gc
import importlib
import io
import logging
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
import warnings
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.processes import launcher
from pytest_llmeval.plugin.processes.fork_safety import writes_files
from pytest_llmeval.plugin.processes.launcher import Child, Start
from pytest_llmeval.plugin.processes.worker import Worker, Workplace
from pytest_llmeval.runtime.connections import Listener, connect
from pytest_llmeval.runtime.exits import exit_now

_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.BufferedIOBase}


def fork_launcher(place: Workplace, listener: Listener, folder: Path) -> int:
    # Each worker would write out its own copy of what is still in a buffer.
    files = _open_files() if writes_files() else []
    _flush([*files, sys.stdout, sys.stderr])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, which we have checked
        if pid := os.fork():
            return pid
    try:
        listener.socket.close()
        channel = connect(listener.address)
        launcher.serve(channel, folder, _Template(place, files, channel).start)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


class _Template:
    def __init__(self, place: Workplace, files: list[io.IOBase], channel: Any) -> None:
        self._place, self._files, self._channel = place, files, channel
        self._worker = Worker(place)

    def start(self, start: Start) -> Child:
        gc.freeze()  # or a worker's first collection would copy every page that it shares
        stdin, sys.stdin = sys.stdin, None  # which multiprocessing would close in the worker
        process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(start, stdin)
        )
        try:
            process.start()
        finally:
            sys.stdin = stdin
        if start.workerinput["workercount"] > 1:  # the first worker need not wait for it
            _import_ahead()
        assert process.pid is not None
        return Child(process.pid, lambda: process.exitcode, process.sentinel)

    def _work(self, start: Start, stdin: Any) -> None:
        config: Any = self._place.session.config
        sys.stdin = stdin
        self._channel.close()
        _forget_exit_handlers()
        os.environ.update(start.environment())
        config.workerinput, config.workeroutput = start.workerinput, {}
        if start.temp:
            _compat.set_base_temp(config, start.temp)
        _capture_apart(config)
        if generator := sys.modules.get("numpy.random"):
            generator.seed()  # Python does this for `random`
        (worker := self._worker).serve(start)
        if not worker.abandons:  # as the interpreter would, which a forked process skips
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
        _flush([*_open_files(), *self._files])
        logging.shutdown()
        gc.collect()
        if worker.number == 0:  # pytest-cov has reported before further trials begin
            _save_coverage()
        if worker.abandons:
            exit_now(0)


@cache
def _import_ahead() -> None:
    """Once, what each worker would import for its first call."""
    ours = (f"pytest_llmeval.models.{name}" for name in ("own_calls", "clients.exchange"))
    for name in ("asyncio", "encodings.idna", *ours):
        importlib.import_module(name)
    if "openai" in sys.modules:
        with suppress(ImportError):
            importlib.import_module("openai.resources.chat.chat")


def _forget_exit_handlers() -> None:
    """Those that it inherits are for pytest's own process to run, once."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for inherited in list(finalize._registry):
        inherited.atexit = False
    finalize._registered_with_atexit = False


def _open_files() -> list[io.IOBase]:
    # Not `isinstance`, which would ask each of the application's proxies for its class.
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if not _BUFFERED.isdisjoint(kind.__mro__)}
    return [found for found in objects if type(found) in kinds]


def _flush(files: Iterable[Any]) -> None:
    for file in files:
        with suppress(Exception):  # it is closed, or not for writing
            file.flush()


def _capture_apart(config: pytest.Config) -> None:
    """New files under the same stream objects, which log handlers have held since their import."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    if capture and config.option.capture == "fd":
        capture.resume_global_capture()
        for stream in (sys.stdout, sys.stderr):
            with tempfile.TemporaryFile() as own:
                os.dup2(own.fileno(), stream.fileno(), inheritable=False)
        capture.suspend_global_capture()


def _save_coverage() -> None:
    """In a file of its own, which pytest-cov or `coverage combine` takes in."""
    measuring = (module := sys.modules.get("coverage")) and module.Coverage.current()
    if measuring and measuring.get_option("run:parallel"):
        measuring.stop()
        measuring.save()

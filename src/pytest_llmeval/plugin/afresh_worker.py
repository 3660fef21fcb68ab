"""A worker that starts afresh: a pytest of its own, which collects as xdist's workers do."""

import pickle
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.processes.launcher import Start
from pytest_llmeval.runtime.exits import exit_now


class Afresh:
    def __init__(self, start: Start) -> None:
        self._start = start
        self.abandons = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
        config.workerinput = self._start.workerinput | {"llmeval_afresh": True}
        config.workeroutput = {}
        config.option.basetemp, config.option.log_file_mode = self._start.temp, "a"
        vars(config.option).update(numprocesses=None, dist="no", distload=False, tx=[])
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._unmute = _compat.mute_terminal(session.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        from pytest_llmeval.plugin.entry import session_for
        from pytest_llmeval.plugin.processes.worker import Worker

        self._unmute()  # for a breakpoint, and for live logs
        place = session_for(session.config).workplace(session)
        worker = Worker(place)
        worker.serve(self._start)
        self.abandons = worker.abandons
        _compat.mute_terminal(session.config)
        return True


def main() -> None:
    start = pickle.loads(Path(sys.argv[1]).read_bytes())
    sys.path[:], plugin = start.path, Afresh(start)
    code = pytest.main(start.arguments, [plugin])
    if plugin.abandons:
        exit_now(code)
    sys.exit(code)


if __name__ == "__main__":
    main()

"""The private names of pytest, pluggy and xdist that llmeval depends on.

`check_versions` refuses a major release that they have not been checked against.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from _pytest.fixtures import FuncFixtureInfo
from _pytest.runner import call_and_report

from pytest_llmeval.errors import InputError

__all__ = ["call_and_report"]
_KNOWN_MAJORS = {"pytest": (8, 9), "xdist": (3,)}


def check_versions(config: pytest.Config) -> None:
    """A private name that changed its meaning could give a wrong verdict with no error."""
    distributed = config.pluginmanager.has_plugin("dsession") or hasattr(config, "workerinput")
    for name, known in _KNOWN_MAJORS.items():
        module = sys.modules.get(name) if distributed or name == "pytest" else None
        if module and int((version := module.__version__).partition(".")[0]) not in known:
            raise InputError(
                f"this llmeval does not know {name} {version}. Upgrade llmeval, or install "
                f"version {known[-1]} of {name}."
            )


def command_line(config: pytest.Config) -> argparse.Namespace:
    """The options that were typed, without those of `addopts`."""
    return config._parser.parse_known_args(config.invocation_params.args)


class MadeModule(pytest.Module):
    """A test module that is built, and not imported."""

    def module_object(self) -> ModuleType:
        raise NotImplementedError

    def _getobj(self) -> ModuleType:
        return self.module_object()


def parameter_ids(item: Any) -> Sequence[str]:
    return tuple(item.callspec._idlist)


def fixture_info(item: Any) -> FuncFixtureInfo:
    return item._fixtureinfo  # type: ignore[no-any-return]


def is_parameter(fixture_function: Callable[..., Any]) -> bool:
    """pytest makes a fixture of each argument that `parametrize` gives."""
    return fixture_function.__name__ == "get_direct_param_fixture_func"


def count_failure(terminal: Any, report: pytest.TestReport) -> None:
    terminal._add_stats("failed", [report])


def end_line(terminal: Any) -> None:
    if terminal._tw.width_of_current_line:  # under -q, ensure_newline() sees no line
        terminal.currentfspath = True
    terminal.ensure_newline()


@contextmanager
def fixture_request(item: Any) -> Iterator[None]:
    """What pytest's `runtestprotocol` does around an item's phases, so that it can run again."""
    if not item._request:
        item._initrequest()
    try:
        yield
    finally:
        release(item)


def release(item: Any) -> None:
    """Free what an item holds for one run of it."""
    item._request, item.funcargs = False, None
    item._report_sections.clear()


def tear_down(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    """The shared fixtures that `nextitem` does not use."""
    session._setupstate.teardown_exact(nextitem)


def keep_listeners(hook: Any, wanted: Callable[[Any], bool]) -> None:
    """Have one hook call only some plugins. Unregistering the rest would take all their hooks."""
    for plugin in {id(i.plugin): i.plugin for i in hook.get_hookimpls() if not wanted(i)}.values():
        hook._remove_plugin(plugin)


def base_temp(config: pytest.Config) -> Path | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def set_base_temp(config: Any, folder: Path) -> None:
    config._tmp_path_factory._basetemp, config._tmp_path_factory._given_basetemp = None, folder


def mute_terminal(config: pytest.Config) -> Callable[[], None]:
    """Returns the undoing."""
    writer = config.get_terminal_writer()
    file, writer._file = writer._file, Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115

    def undo() -> None:
        writer._file.close()
        writer._file = file

    return undo


def deal_first(scheduler: Any, read_shares: Callable[[], dict[str, list[int]]]) -> None:
    """Have xdist's default scheduler begin by sending each worker its share of the items."""
    send = scheduler._send_tests

    def deal(node: Any, count: int) -> None:
        del scheduler._send_tests
        shares = read_shares()
        for worker in scheduler.nodes:
            if share := shares.get(worker.gateway.id):
                scheduler.node2pending[worker].extend(share)
                worker.send_runtest_some(share)
        dealt = {index for pending in scheduler.node2pending.values() for index in pending}
        scheduler.pending[:] = [index for index in scheduler.pending if index not in dealt]
        send(node, count)

    scheduler._send_tests = deal

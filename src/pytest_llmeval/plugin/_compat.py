"""The private names of pytest, pluggy and xdist that llmeval depends on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import call_and_report

__all__ = ["call_and_report"]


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

"""Whether a test's fixtures let its cases overlap."""

import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pytest

OURS = ("llm", "score")
_HARMLESS_MARKS = {"llmeval", "parametrize", "asyncio", "anyio", "timeout", "flaky"}
_SCOPE_NODES = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}


@dataclass(frozen=True)
class Needs:
    serial: str | None  # why its cases must run one at a time
    # Tests with equal keys see the same fixture values and marks, so they can run together.
    key: Hashable = None
    direct: tuple[str, ...] = ()  # arguments that are plain parameters
    ours: tuple[str, ...] = ()
    hooked: bool = False  # a plugin has a fixture for each test, which must be set up


def needs_of(item: Any) -> Needs:
    if item.get_closest_marker("xfail"):
        return Needs("it is marked xfail")
    info, params = item._fixtureinfo, item.callspec.params
    if "request" in info.argnames:
        return Needs("it uses the fixture 'request'")
    if params.get("anyio_backend", "asyncio") != "asyncio":
        return Needs("it runs on another event loop than asyncio's")
    shared, direct, ours, hooked = [], [], [], False
    for name in item.fixturenames:
        if not (definitions := info.name2fixturedefs.get(name)):
            continue
        fixture = definitions[-1]
        function = inspect.unwrap(fixture.func)
        if function.__name__ == "get_direct_param_fixture_func":
            direct.append(name)
        elif name in OURS and function.__module__ == "pytest_llmeval.plugin.entry":
            ours.append(name)
        elif inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            return Needs(f"its fixture {name!r} belongs to another event loop")
        elif fixture.scope != "function":
            if name != "pytestconfig" or name in info.argnames:
                node = item.getparent(_SCOPE_NODES.get(fixture.scope, pytest.Session))
                if node is None and fixture.scope == "class":
                    return Needs(f"it uses the class-scoped fixture {name!r} outside a class")
                shared.append((id(fixture), node, item.callspec.indices.get(name)))
        elif _is_a_plugins(fixture, function, name, item):
            hooked = True
        else:
            return Needs(f"it uses the function-scoped fixture {name!r}")
    marks = tuple(id(mark) for mark in item.iter_markers() if mark.name not in _HARMLESS_MARKS)
    return Needs(None, (frozenset(shared), marks), tuple(direct), tuple(ours), hooked)


def _is_a_plugins(fixture: Any, function: Any, name: str, item: Any) -> bool:
    """An installed plugin's fixture that every test gets without asking."""
    installed = "site-packages" in getattr(getattr(function, "__code__", None), "co_filename", "")
    builtin = function.__module__.startswith("_pytest.")  # monkeypatch, setup_method and so on
    asked = [
        *item._fixtureinfo.argnames,
        *(a for m in item.iter_markers("usefixtures") for a in m.args),
    ]
    return installed and not builtin and name not in asked and bool(fixture._autouse)

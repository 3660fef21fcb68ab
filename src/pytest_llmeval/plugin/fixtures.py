"""Whether a test's fixtures let its cases overlap."""

import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_llmeval.plugin import _compat

OURS = ("llm", "score")
_HARMLESS_MARKS = {"llmeval", "parametrize", "asyncio", "anyio", "timeout", "flaky"}
_IDLE_PLUGINS = {"_pytest", "pytest_llmeval", "xdist", "anyio", "pytest_asyncio"}
_SCOPE_NODES = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}


@dataclass(frozen=True)
class Needs:
    serial: str | None  # why its cases must run one at a time
    # Tests with equal keys see the same fixture values, so they can run together.
    key: Hashable = None
    direct: tuple[str, ...] = ()  # arguments that are plain parameters
    ours: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()


def needs_of(item: Any) -> Needs:
    if item.get_closest_marker("xfail"):
        return Needs("it is marked xfail")
    if hook := _own_hook(item):
        return Needs(f"the project has a {hook} hook")
    info, params = _compat.fixture_info(item), item.callspec.params
    if "request" in info.argnames:
        return Needs("it uses the fixture 'request'")
    if params.get("anyio_backend", "asyncio") != "asyncio":
        return Needs("it runs on another event loop than asyncio's")
    shared: list[Hashable] = []
    direct, ours = [], []
    for name in item.fixturenames:
        if not (definitions := info.name2fixturedefs.get(name)):
            continue
        fixture = definitions[-1]
        function = inspect.unwrap(fixture.func)
        if _compat.is_parameter(function):
            direct.append(name)
            if fixture.scope != "function":  # a shared fixture may be made from it
                shared.append((name, id(params[name])))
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
        else:
            return Needs(f"it uses the function-scoped fixture {name!r}")
    return Needs(None, frozenset(shared), tuple(direct), tuple(ours), info.argnames)


def marks_of(item: pytest.Item) -> list[int]:
    """A hook may mark a single case, to skip it for one."""
    return [id(mark) for mark in item.iter_markers() if mark.name not in _HARMLESS_MARKS]


def uses_only_ours(item: Any) -> bool:
    """Whether its cases can overlap, and share no fixture but the installed plugins' own."""
    used = (found[-1].func for found in _compat.fixture_info(item).name2fixturedefs.values())
    return needs_of(item).serial is None and all(map(is_installed, used))


def has_phase_hooks(config: pytest.Config) -> bool:
    """Whether a plugin takes part in each test's phases, beyond those known to do nothing there."""
    phases = ("setup", "call", "teardown", "makereport")
    hooks = (getattr(config.hook, f"pytest_runtest_{phase}") for phase in phases)
    modules = (impl.function.__module__ for hook in hooks for impl in hook.get_hookimpls())
    known = all(module.partition(".")[0] in _IDLE_PLUGINS for module in modules)
    return not known or bool(config.getoption("setupshow", False))


def _own_hook(item: Any) -> str | None:
    """One that must run before the body or around it, which a case that starts ahead would skip."""
    for name in ("pytest_runtest_setup", "pytest_runtest_call", "pytest_pyfunc_call"):
        if not all(is_installed(i.function) for i in getattr(item.ihook, name).get_hookimpls()):
            return name
    return None


def is_installed(function: Any) -> bool:
    function = inspect.unwrap(function)
    ours = function.__module__.startswith(("pytest_llmeval.", "_pytest."))
    return ours or "-packages" in function.__code__.co_filename

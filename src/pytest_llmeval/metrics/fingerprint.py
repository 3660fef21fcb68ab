"""A metric's fingerprint: it changes when the metric would score differently."""

import functools
import inspect
import re
from collections.abc import Iterable
from types import CellType, FunctionType
from typing import Any

import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.metrics import arbiter
from pytest_llmeval.metrics.base import Metric, Sample
from pytest_llmeval.metrics.judge import Judged
from pytest_llmeval.metrics.reach import askers, is_ours, is_written
from pytest_llmeval.metrics.source import source_of
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.llm import LLM

_CODE = (Metric, re.Pattern)
_DATA = (str, int, float, list, tuple, set, frozenset, dict, *_CODE)
# What a test passes as the answer is as much the bar as the metric's own settings.
_BAR = ("expected", "criteria", "tests", "expected_tools", "relevant", "trajectory")


def fingerprint(metric: Metric, sample: Sample) -> str:
    # An answer that a function works out, from another stage's output say, goes by that function.
    given = {
        key: source_of(derive.__code__)[0]
        if (derive := sample.fields.get(f"_{key}"))
        else _describe(sample.fields[key])
        for key in (_BAR if sample.fields else ())
        if key in sample.fields
    }
    return digest(_describe(metric), 8) + (f"-{digest(given, 8)}" if given else "")


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Metric):
        # Settings at their defaults are left out, so that a release may add new ones.
        settings = {
            name: _describe(given)
            for name, default in _defaults(type(value))
            if (given := getattr(value, name)) is not default and not _same(given, default)
        }
        return [_kind(type(value)), settings, value.identity()]
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, dict) and _holds_code(value):
        return {key: _describe(item) for key, item in value.items()}
    if isinstance(value, re.Pattern):  # its repr is cut short
        return [value.pattern, value.flags]
    if isinstance(value, functools.partial):
        return [_describe(value.func), _describe(value.args), _describe(value.keywords)]
    if inspect.ismethod(value) or inspect.isfunction(value):
        function = inspect.unwrap(value)
        return _function(function) if hasattr(function, "__code__") else function
    if callable(value) and not isinstance(value, type) and (methods := _kind(type(value))):
        return [methods, _settings(_attributes(value)), *_judges(_attributes(value))]
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    return value


def _holds_code(value: Any) -> bool:
    """Whether a container needs describing. Plain data is hashed as it is, which is quicker."""
    items = value.values() if isinstance(value, dict) else value
    return any(issubclass(kind, _CODE) for kind in set(map(type, items)))


def _same(given: Any, default: Any) -> bool:
    return type(given) is type(default) and given == default


@functools.cache
def _defaults(kind: type[Metric]) -> list[tuple[str, Any]]:
    return [
        (f.name, f.default if f.default_factory is msgspec.NODEFAULT else f.default_factory())
        for f in msgspec.structs.fields(kind)
        if f.name != "name"
    ]


def _kind(kind: Any) -> Any:
    """A built-in metric goes by its name, and any other class by what it and its parents hold."""
    if is_ours(kind):
        return kind.__name__
    methods, constants = _members(kind)
    sources = [source_of(method.__code__)[0] for method in methods]
    return sources and [*sources, *_settings(constants), *_judges([*methods, *constants])]


@functools.cache
def _members(kind: type) -> tuple[list[FunctionType], list[Any]]:
    """The methods that the project wrote, and the public constants."""
    parents = (parent for parent in kind.__mro__ if not is_ours(parent))
    members = [member for parent in parents for member in sorted(vars(parent).items())]
    inner = (getattr(m, "__func__", None) or getattr(m, "fget", m) for _, m in members)
    constants = [
        member
        for name, member in members
        if not name.startswith("_") and not inspect.isroutine(member)
        if name.isupper() or not isinstance(member, list | set | dict)  # those may be caches
    ]
    return [method for method in inner if is_written(method)], constants


def _function(function: Any) -> Any:
    source, covered = source_of(function.__code__)
    closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # A variable that its function never got to assign has an empty cell.
    cells = [c.cell_contents for name, c in closure if name not in covered and c != CellType()]
    held = [
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *_attributes(getattr(function, "__self__", None)),
    ]
    # What a factory was given is a setting. What a test's body holds is the run's own data.
    in_a_test = re.search(r"(^|\.)test\w*\.<locals>", function.__qualname__)
    settings = _settings(held if in_a_test else cells + held)
    if in_a_test:
        cells = [type(cell) if isinstance(cell, Metric) else cell for cell in cells]
    return [source, settings, *_judges([function, *cells, *held])]


def _attributes(instance: Any) -> list[Any]:
    fields = {} if isinstance(instance, type) else getattr(instance, "__dict__", {})
    return [value for name, value in sorted(fields.items()) if not name.startswith("_")]


def _settings(values: list[Any]) -> list[Any]:
    """Those that are plain data, or metrics. A client or a connection says nothing of the bar."""
    return [
        value if isinstance(value, list | tuple) and not _holds_code(value) else _describe(value)
        for value in values
        if isinstance(value, _DATA)
    ]


def _judges(values: Iterable[Any]) -> list[Any]:
    """Who judges for a user's own metric: inside one, `llm` and judged metrics call the judge."""
    found = []
    for asker in askers(values):
        kind = asker if isinstance(asker, type) else type(asker)
        if isinstance(asker, Metric) and is_ours(kind):
            found.append(_describe(asker))
        elif issubclass(kind, LLM | Judged) and (judge := active().settings.model("judge")):
            found.append([judge.name, judge.params, kind is not LLM and arbiter.identity(None)])
    return found

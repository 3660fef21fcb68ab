"""A metric's fingerprint: it changes when the metric would score differently."""

import functools
import inspect
import re
import sysconfig
from typing import Any

import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import Metric, Sample
from pytest_llmeval.metrics.source import source_of

_DATA = (str, int, float, re.Pattern, list, tuple, set, frozenset, dict, Metric)


def fingerprint(metric: Metric, sample: Sample) -> str:
    # What a test passes as the answer is as much the bar as the metric's own settings.
    # One that a function works out, from another stage's output say, goes by that function.
    given = {
        key: source_of(derive.__code__)[0]
        if (derive := sample.fields.get(f"_{key}"))
        else _describe(sample.fields[key])
        for key in ("expected", "criteria")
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
    if isinstance(value, functools.partial):
        return [_describe(value.func), _describe(value.args), value.keywords]
    if inspect.ismethod(value) or inspect.isfunction(value):
        function = inspect.unwrap(value)
        return _function(function) if hasattr(function, "__code__") else function
    kind: Any = type(value)
    if callable(value) and not isinstance(value, type) and (methods := _kind(kind)):
        return [methods, _settings(_attributes(value))]
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    return value


def _same(given: Any, default: Any) -> bool:
    return type(given) is type(default) and given == default


@functools.cache
def _defaults(kind: type[Metric]) -> list[tuple[str, Any]]:
    defaults = dict(
        zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False)
    )
    return [
        (name, default.factory() if hasattr(default, "factory") else default)
        for name in kind.__struct_fields__
        if name != "name"
        for default in [defaults.get(name, msgspec.NODEFAULT)]
    ]


@functools.cache
def _kind(kind: type) -> Any:
    """A built-in metric goes by its name, and any other class by its methods and its parents'."""
    if kind.__module__.startswith("pytest_llmeval."):
        return kind.__name__
    parents = (k for k in kind.__mro__ if not k.__module__.startswith("pytest_llmeval."))
    members = (member for parent in parents for _, member in sorted(vars(parent).items()))
    return [source_of(m.__code__)[0] for m in members if inspect.isfunction(m) and _is_written(m)]


def _is_written(function: Any) -> bool:
    # Libraries and generated methods change with their own releases.
    file = function.__code__.co_filename
    return not file.startswith(("<", sysconfig.get_path("stdlib"))) and "site-packages" not in file


def _function(function: Any) -> Any:
    source, covered = source_of(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # What a factory was given is a setting. What a test's body holds is the run's own data.
    in_a_test = re.search(r"(^|\.)test\w*\.<locals>", function.__qualname__)
    captured = [] if in_a_test else [c.cell_contents for name, c in cells if name not in covered]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [
        source,
        _settings(
            [
                *captured,
                *defaults,
                *_attributes(function.__self__ if inspect.ismethod(function) else None),
            ]
        ),
    ]


def _attributes(instance: Any) -> list[Any]:
    fields = (
        sorted(getattr(instance, "__dict__", {}).items()) if not isinstance(instance, type) else []
    )
    return [value for name, value in fields if not name.startswith("_")]


def _settings(values: list[Any]) -> list[Any]:
    """Those that are plain data, or metrics. A client or a connection says nothing of the bar."""
    return [_describe(v) if isinstance(v, Metric) else v for v in values if isinstance(v, _DATA)]

"""A metric's fingerprint: it changes when the metric would score differently."""

import functools
import inspect
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import Metric, Sample, defaults
from pytest_llmeval.metrics.judge_detection import askers, is_built_in, is_written
from pytest_llmeval.metrics.judging import arbiter
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.judging.material import in_project
from pytest_llmeval.metrics.source_hash import changed_by, source_of
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.llm import LLM

_CODE = (Metric, re.Pattern)
_DATA = (str, int, float, list, tuple, set, frozenset, dict, *_CODE)
# What a test passes as the answer is as much the bar as the metric's own settings.
_BAR = ("expected", "criteria", "tests", "expected_tools", "relevant", "trajectory")
# How a judge is reached differs between machines, and is left out for our own judges too.
_CONNECTION = re.compile(r"(^|_)(api_?key|api_base|base_url|endpoint)$", re.I)
_revisions: ContextVar[list[int]] = ContextVar("llmeval_revisions")  # of the metrics described


def fingerprint(metric: Metric, sample: Sample) -> str:
    """As in 1a2b3c4dr2-5e6f7a8b: the metric, its revision and the answer that the test gave.

    The revision stands apart so that the gate can tell llmeval's change from the project's.
    """
    revisions: list[int] = []
    token = _revisions.set(revisions)
    try:
        own, given = settings_digest(metric), _given(sample)
    finally:
        _revisions.reset(token)
    return own + (f"r{sum(revisions)}" if any(revisions) else "") + given


def settings_digest(metric: Metric) -> str:
    """For the `identity` of a metric that runs this one, and so takes on its revision."""
    return digest(_describe(metric), 8)


def _given(sample: Sample) -> str:
    # An answer that a function works out, from another stage's output say, goes by that function.
    given = {
        key: source_of(derive.__code__)[0]
        if (derive := sample.fields.get(f"_{key}"))
        else _describe(sample.fields[key])
        for key in (_BAR if sample.fields else ())
        if key in sample.fields
    }
    return f"-{digest(given, 8)}" if given else ""


@functools.cache
def _revision(kind: type) -> int:
    return sum(vars(parent).get("revision", 0) for parent in kind.__mro__ if is_built_in(parent))


def _describe(value: object) -> object:
    if isinstance(value, str | Path):
        return _portable(str(value))
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Metric):
        _revisions.get([]).append(_revision(type(value)))
        # Settings at their defaults are left out, so that a release may add new ones.
        settings = {
            name: given if type(given) is str and is_built_in(type(value)) else _describe(given)
            for name, default in _defaults(type(value))
            if (given := getattr(value, name)) is not default and not _same(given, default)
        }
        if not value.higher_is_better:  # also where that is its class's default
            settings["higher_is_better"] = False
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
        held = _attributes(value, "__call__")
        return [methods, _settings(held), *_judges(held)]
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    return value


def _portable(text: str) -> str:
    """A path in the project is the same wherever that is checked out."""
    if os.sep in text and (text + os.sep).startswith(top := f"{in_project('')}{os.sep}"):
        return f"./{text[len(top) :]}"
    return text


def _holds_code(value: Any) -> bool:
    """Whether a container needs describing. Plain data is hashed as it is, which is quicker."""
    items = value.values() if isinstance(value, dict) else value
    return any(issubclass(kind, _CODE) for kind in set(map(type, items)))


def _same(given: object, default: object) -> bool:
    return type(given) is type(default) and given == default


@functools.cache
def _defaults(kind: type[Metric]) -> list[tuple[str, object]]:
    return [
        (name, default)
        for name, default in defaults(kind).items()
        if name != "name" and (is_built_in(kind) or _is_setting(name, _state(kind, "measure")))
    ]


def _kind(kind: Any) -> object:
    """A built-in metric goes by its name, and any other class by what it and its parents hold."""
    if is_built_in(kind):
        return kind.__name__
    methods, constants = _members(kind)
    sources = [source_of(method.__code__)[0] for method in methods]
    return sources and [*sources, *_settings(constants), *_judges([*methods, *constants])]


@functools.cache
def _members(kind: type) -> tuple[list[FunctionType], list[object]]:
    """The methods that the project wrote, and the public constants."""
    parents = (parent for parent in kind.__mro__ if not is_built_in(parent))
    members = [member for parent in parents for member in sorted(vars(parent).items())]
    inner = (getattr(m, "__func__", None) or getattr(m, "fget", m) for _, m in members)
    constants = [
        member
        for name, member in members
        if not name.startswith("_") and not inspect.isroutine(member)
        if _is_setting(name, _state(kind, "measure") | _state(kind, "__call__"))
        if name.isupper() or not isinstance(member, list | set | dict)  # those may be caches
    ]
    return [method for method in inner if is_written(method)], constants


def _function(function: Any) -> object:
    code, given = function.__code__, function.__defaults__ or ()
    source, covered = source_of(code)
    state = changed_by(code)
    closure = zip(code.co_freevars, function.__closure__ or (), strict=True)
    # A variable that its function never got to assign has an empty cell.
    cells = [
        cell.cell_contents
        for name, cell in closure
        if name not in covered and _is_setting(name, state) and cell != CellType()
    ]
    preset = dict(zip(code.co_varnames[code.co_argcount - len(given) :], given, strict=False))
    preset |= function.__kwdefaults__ or {}
    held = [value for name, value in preset.items() if _is_setting(name, state)]
    held += _attributes(getattr(function, "__self__", None), function.__name__)
    # What a factory was given is a setting. What a test's body holds is the run's own data.
    in_a_test = re.search(r"(^|\.)test\w*\.<locals>", function.__qualname__)
    settings = _settings(held if in_a_test else cells + held)
    if in_a_test:
        cells = [type(cell) if isinstance(cell, Metric) else cell for cell in cells]
    return [source, settings, *_judges([function, *cells, *held])]


def _attributes(instance: object, method: str) -> list[object]:
    fields = {} if isinstance(instance, type) else getattr(instance, "__dict__", {})
    kind: type = type(instance)
    return [
        value
        for name, value in sorted(fields.items())
        if not name.startswith("_") and _is_setting(name, _state(kind, method))
    ]


@functools.cache
def _state(kind: type, method: str) -> frozenset[str]:
    """What scoring itself changes, such as a cache or a count, in this method or one it calls."""
    names, found = [method], frozenset[str]()
    for name in names:
        if is_written(function := inspect.unwrap(getattr(kind, name, None))):  # type: ignore[arg-type]
            found |= changed_by(function.__code__)
            names += [called for called in function.__code__.co_names if called not in names]
    return found


def _is_setting(name: str, state: frozenset[str]) -> bool:
    return name not in state and not _CONNECTION.search(name)


def _settings(values: list[object]) -> list[object]:
    """Those that are plain data, or metrics. A client or a connection says nothing of the bar."""
    return [
        value if isinstance(value, list | tuple) and not _holds_code(value) else _describe(value)
        for value in values
        if isinstance(value, _DATA)
    ]


def _judges(values: Iterable[object]) -> list[object]:
    """Who judges for a user's own metric: inside one, `llm` and judged metrics call the judge."""
    found = []
    for asker in askers(values):
        kind = asker if isinstance(asker, type) else type(asker)
        if isinstance(asker, Metric) and is_built_in(kind):
            found.append(_describe(asker))
        elif issubclass(kind, LLM | Judged) and (judge := active().settings.model("judge")):
            found.append([judge.name, judge.params, kind is not LLM and arbiter.identity(None)])
    return found

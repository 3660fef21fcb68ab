"""Whether a user's own metric asks a judge, as far as the names in its code tell."""

import functools
import inspect
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import TypeGuard

from pytest_llmeval.metrics.base import FunctionMetric, Metric
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.models.llm import LLM

_NAMED: dict[CodeType, list[object]] = {}


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("pytest_llmeval.")


def is_written(function: object) -> TypeGuard[FunctionType]:
    """By the project: libraries and generated methods change with their own releases."""
    return inspect.isfunction(function) and _is_own_file(function.__code__.co_filename)


@functools.cache
def _is_own_file(file: str) -> bool:
    return not file.startswith(("<", sysconfig.get_path("stdlib"))) and "site-packages" not in file


def askers(values: Iterable[object]) -> Iterator[object]:
    """The clients, metrics and judged classes among `values`, or named by its functions."""
    for value in map(_bare, values):
        if _may_ask(value):
            yield value
        elif is_written(value):
            if value.__code__ not in _NAMED:
                _NAMED[value.__code__] = list(_named(value))
            yield from _NAMED[value.__code__]


def _bare(value: object) -> object:
    if inspect.ismethod(value):
        return value.__self__ if isinstance(value.__self__, LLM | Metric) else value.__func__
    return value.function if isinstance(value, FunctionMetric) else value


def _may_ask(value: object) -> bool:
    is_class = isinstance(value, type) and issubclass(value, LLM | Judged)
    return is_class or isinstance(value, LLM | Metric)


def _named(function: FunctionType) -> Iterator[object]:
    """It follows the project's plain functions. Behind a decorator of ours is the application."""
    functions = [function]
    for each in functions:
        names = list(_names(each.__code__))
        found = [each.__globals__[name] for name in names if name in each.__globals__]
        modules = [vars(module) for module in found if isinstance(module, ModuleType)]
        found += [module[name] for module in modules for name in names if name in module]
        for value in map(_bare, found):
            if _may_ask(value):
                yield value
            elif is_written(value) and value not in functions and not _is_wrapped_by_us(value):
                functions.append(value)


def _is_wrapped_by_us(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("pytest_llmeval.")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)

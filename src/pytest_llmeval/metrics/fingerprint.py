"""A metric's fingerprint: it changes when the metric would score differently.

Layout, comments, docstrings and the version of Python leave it as it is.
"""

import ast
import functools
import inspect
import linecache
import re
from collections.abc import Callable
from types import CodeType
from typing import Any

import msgspec

from pytest_llmeval.documents import parse_python
from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import Metric, Sample

_SCALARS = (str, int, float, bool, re.Pattern)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def fingerprint(metric: Metric, sample: Sample) -> str:
    # What a test passes as the answer is as much the bar as the metric's own settings.
    # One that a function works out, from another stage's output say, goes by that function.
    given = {
        key: _describe(sample.fields.get(f"_{key}", sample.fields[key]))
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
        return _function(inspect.unwrap(value))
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
def _kind(kind: type[Metric]) -> Any:
    if kind.__module__.startswith("pytest_llmeval."):
        return kind.__name__
    return [_code(m.__code__) for _, m in sorted(vars(kind).items()) if inspect.isfunction(m)]


def _function(function: Callable[..., Any]) -> Any:
    captured = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    values = [*captured, *(getattr(function, "__defaults__", None) or ())]
    return [_code(function.__code__), [v for v in values if isinstance(v, _SCALARS)]]


@functools.cache
def _code(code: CodeType) -> str:
    """A hash of the function's syntax, and of what it uses from the top of its file."""
    tree = _parsed(code.co_filename)
    own = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        == code.co_firstlineno
    ]
    used: list[ast.AST] = [*own]
    top = _top_level(tree)
    for node in used:
        names = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        local |= {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
        for name in names:
            if name.id not in local and name.id in top and top[name.id] not in used:
                used.append(top[name.id])
    return digest([_syntax(node) for node in used] or code.co_name)


@functools.cache
def _parsed(filename: str) -> ast.Module:
    linecache.checkcache(filename)
    try:
        return parse_python("".join(linecache.getlines(filename)))
    except SyntaxError:
        return parse_python("")


def _top_level(tree: ast.Module) -> dict[str, ast.AST]:
    found: dict[str, ast.AST] = {}
    for node in tree.body:
        if isinstance(node, _DEFINITIONS):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found |= {t.id: node.value for t in targets if isinstance(t, ast.Name)}
    return found


def _syntax(node: Any) -> Any:
    if isinstance(node, list):
        return [_syntax(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    # Later versions of Python add fields, which are empty in code that older ones accept.
    return [type(node).__name__] + [
        _syntax(value)
        for name, value in ast.iter_fields(node)
        if value not in (None, []) and name not in ("annotation", "returns", "kind")
    ]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

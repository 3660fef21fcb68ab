"""A hash of a function's source that layout, comments and Python's version leave as it is."""

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType

from pytest_llmeval.documents import parse_python
from pytest_llmeval.files import digest

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ADDS = ("add", "append", "extend", "insert", "setdefault", "update")
_REMOVES = ("clear", "discard", "pop", "remove")


@functools.cache
def source_of(code: CodeType) -> tuple[str, frozenset[str]]:
    """The hash, and which of the variables that the function captures it already covers.

    It takes in what the function uses from the top of its file, and the constants that the
    functions around it assign.
    """
    tree, line = _parsed(code.co_filename), code.co_firstlineno
    functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    used = _definitions(code)
    constants = {
        name: value
        for node in functions
        if node.lineno <= line <= (node.end_lineno or 0) and isinstance(node.body, list)
        for name, value in _assigned(node.body).items()
        if name in code.co_freevars and not any(isinstance(n, ast.Name) for n in ast.walk(value))
    }
    known = _assigned(tree.body) | constants
    for node in used:
        names = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        local |= {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
        for name in names:
            if name.id not in local and name.id in known and known[name.id] not in used:
                used += [known[name.id], *_amendments(tree, name.id)]
    return digest([_syntax(node) for node in used] or code.co_name), frozenset(constants)


@functools.cache
def changed_by(code: CodeType) -> frozenset[str]:
    """The attributes that a function assigns, and whatever it changes in place, by name."""
    found: list[str] = []
    for node in (child for whole in _definitions(code) for child in ast.walk(whole)):
        match node:
            case ast.Nonlocal(names):
                found += names
            case ast.Attribute(attr=name, ctx=ast.Store()):
                found.append(name)
            case ast.Subscript(holder, ctx=ast.Store()):
                found.append(_name_of(holder))
            case ast.Call(ast.Attribute(holder, method)) if method in _ADDS:
                found.append(_name_of(holder))
    return frozenset(found)


def _amendments(tree: ast.Module, name: str) -> Iterator[ast.stmt]:
    """The statements at the top of a file that change a value in place."""
    for node in tree.body:
        match node:
            case (
                ast.AugAssign(holder)
                | ast.Assign([ast.Subscript(holder)])
                | ast.Delete([ast.Subscript(holder)])
            ) if _name_of(holder) == name:
                yield node
            case ast.Expr(ast.Call(ast.Attribute(holder, method))) if _name_of(
                holder
            ) == name and method in (*_ADDS, *_REMOVES):
                yield node


def _name_of(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript):
        return _name_of(node.value)
    return getattr(node, "attr", getattr(node, "id", ""))


def _definitions(code: CodeType) -> list[ast.AST]:
    return [
        node
        for node in ast.walk(_parsed(code.co_filename))
        if isinstance(node, _FUNCTIONS)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        == code.co_firstlineno
    ]


@functools.cache
def _parsed(filename: str) -> ast.Module:
    linecache.checkcache(filename)
    try:
        return parse_python("".join(linecache.getlines(filename)))
    except SyntaxError:
        return parse_python("")


def _assigned(body: list[ast.stmt]) -> dict[str, ast.AST]:
    found: dict[str, ast.AST] = {}
    for node in body:
        if isinstance(node, _DEFINITIONS):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in targets:
                names, values = getattr(target, "elts", [target]), [node.value]
                values = getattr(node.value, "elts", values) if len(names) > 1 else values
                values = values if len(values) == len(names) else [node.value] * len(names)
                pairs = zip(names, values, strict=True)
                found |= {name.id: value for name, value in pairs if isinstance(name, ast.Name)}
    return found


def _syntax(node: object) -> object:
    if isinstance(node, list):
        return [_syntax(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Slice):  # only their places tell x[:1] from x[1:]
        return ["Slice", *map(_syntax, (node.lower, node.upper, node.step))]
    # Later versions of Python add fields, which are empty in code that older ones accept.
    return [type(node).__name__] + [
        _syntax(value)
        for name, value in ast.iter_fields(node)
        if value not in (None, []) and name not in ("annotation", "returns", "kind")
    ]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

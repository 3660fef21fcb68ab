"""From the source of a case's tests to the steps that the sandbox takes, so that none is missed."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

from pytest_llmeval.documents import parse_python
from pytest_llmeval.files import excerpt
from pytest_llmeval.metrics.base import CannotScore

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


class Step(TypedDict):
    source: int
    name: str  # empty where it only prepares for a test
    call: tuple[str, ...]  # a function, or a class and its method; none runs the source itself


def planned(sources: list[str], entry_point: str | None) -> tuple[list[Step], dict[str, object]]:
    """The steps, and what else the runner needs to know of the tests."""
    bodies = [_statements(source) for source in sources]
    top = [node for body in bodies for node in body]
    defined = {node.name: node for node in top if isinstance(node, Definition)}
    steps, checks = [], False
    for number, body in enumerate(bodies):
        is_test = _can_fail((node for node in body if not isinstance(node, Definition)), defined)
        name = excerpt(sources[number], 80) if is_test else ""
        steps.append(Step(source=number, name=name, call=()))
        calls = dict(_tests(body, defined))
        if check := _uncalled_check(body, bodies[number:]):
            if not entry_point:
                raise CannotScore("the tests never call check(). Give the case its entry_point.")
            calls["check",] = check
        steps += (Step(source=number, name=".".join(call), call=call) for call in calls)
        checks |= is_test or any(_can_fail([t], defined) or _returns(t) for t in calls.values())
    if not checks:
        raise CannotScore("the tests check nothing. Give them assertions.")
    nodes = list(_within(top))
    return steps, {
        "sources": ["\n".join(map(ast.unparse, body)) for body in bodies],
        "entry_point": entry_point,
        "names": sorted(_names(top)),
        # Each with whether the tests cannot do without it.
        "imports": dict.fromkeys(_imports(nodes), False) | dict.fromkeys(_imports(top), True),
        "patched": sorted(set(_patched(nodes))),
    }


def _statements(source: str) -> list[ast.stmt]:
    try:
        tree = parse_python(textwrap.dedent(source))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise CannotScore(f"the tests are not Python: {error}. Correct them.") from None
    body = [
        inner
        for node in _Asserting().visit(tree).body
        for inner in (node.body if _is_main(node) else [node])
    ]
    # The runner calls the tests itself.
    own = [node.name for node in body if isinstance(node, Function) and node.name[:4] == "test"]
    calls = "|".join([r".*\b(unittest|pytest)\.main\(.*", *(rf"{name}\(\)" for name in own)])
    return [
        node
        for node in body
        if not (isinstance(node, ast.Expr | ast.Raise) and re.fullmatch(calls, ast.unparse(node)))
    ]


class _Asserting(ast.NodeTransformer):
    """A comparison that stands alone is meant to hold, except where it may be meant to raise."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare):
            return ast.Assert(node.value, None)
        return node if isinstance(node, ast.With | ast.Try | ast.expr) else self.generic_visit(node)


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in _names([node.test])


def _uncalled_check(body: list[ast.stmt], rest: list[list[ast.stmt]]) -> Function | None:
    """HumanEval's tests define check(candidate), and leave the call to the harness."""
    check = next((n for n in body if isinstance(n, Function) and n.name == "check"), None)
    later = _within(node for each in rest for node in each if node is not check) if check else ()
    calls = (node.func for node in later if isinstance(node, ast.Call))
    return None if any(getattr(call, "id", "") == "check" for call in calls) else check


def _tests(
    body: list[ast.stmt], defined: dict[str, Definition]
) -> Iterator[tuple[tuple[str, ...], Function]]:
    """Each test function and method, after the names that lead to it."""
    classes = [node for node in defined.values() if isinstance(node, ast.ClassDef)]
    parents = _names(base for node in classes for base in node.bases)
    for node in body:
        if not isinstance(node, ast.ClassDef):
            yield from (((test.name,), test) for test in _functions([node], 0))
        elif node.bases or node.name.startswith("Test") or node.name not in parents:  # no mixin
            family = [kind for kind in _reached(node.bases, defined) if kind in classes] + [node]
            methods = (method for kind in family for method in kind.body)
            yield from (((node.name, test.name), test) for test in _functions(methods, 1))


def _functions(body: Iterable[ast.stmt], given: int) -> Iterator[Function]:
    for node in body:
        if isinstance(node, Function) and node.name.startswith("test"):
            patched = any("patch" in ast.unparse(each) for each in node.decorator_list)
            if len(node.args.args) - len(node.args.defaults) > given and not patched:
                raise CannotScore(
                    f"{node.name} takes arguments, and the sandbox has no pytest fixtures or "
                    "parameters. Write it without them."
                )
            if any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in _own(node)):
                raise CannotScore(f"{node.name} yields, so a call would not run it. Use a loop.")
            yield node


def _can_fail(nodes: Iterable[ast.AST], defined: dict[str, Definition]) -> bool:
    """On a wrong answer, that is: by a check of its own or of a helper that it uses."""
    nodes = list(nodes)
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Call) and re.search("assert|raises|fail", _called(node)))
        for node in _within([*nodes, *_reached(nodes, defined)])
    )


def _reached(nodes: Iterable[ast.AST], defined: dict[str, Definition]) -> list[Definition]:
    """The tests' own definitions that `nodes` use, directly or not."""
    found = [defined[name] for name in _names(nodes) & defined.keys()]
    for node in found:
        found += [defined[n] for n in _names([node]) & defined.keys() if defined[n] not in found]
    return found


def _own(function: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, without those of the functions inside it."""
    for node in ast.iter_child_nodes(function):
        if not isinstance(node, Definition | ast.Lambda):
            yield node
            yield from _own(node)


def _returns(function: ast.AST) -> bool:
    return any(isinstance(node, ast.Return) and node.value for node in _own(function))


def _imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name != "solution")
        elif isinstance(node, ast.ImportFrom) and node.module and node.module != "solution":
            yield node.module


def _patched(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The attributes that the tests themselves may replace."""
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.Call) and _called(node) in ("patch", "object", "setattr"):
            given = (arg.value for arg in node.args if isinstance(arg, ast.Constant))
            yield from (str(name).rpartition(".")[2] for name in given)


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in _within(nodes) if isinstance(node, ast.Name)}


def _within(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))

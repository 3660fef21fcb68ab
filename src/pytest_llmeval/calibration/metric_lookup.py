"""From what `--metric` was given to the metric, wherever the project defines it."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_llmeval.documents import Yaml, parse_python
from pytest_llmeval.errors import InputError, LlmevalError, suggestion
from pytest_llmeval.files import read_bytes, read_text
from pytest_llmeval.metrics.base import FunctionMetric, Metric, default_name
from pytest_llmeval.metrics.judging.jury import Jury
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.metrics.yaml_evals import build_metric, read_declared
from pytest_llmeval.project import DECLARED, POLICY
from pytest_llmeval.runs.wording import some

Names = dict[str, object]  # those of a test's module
_FOREIGN = re.compile(r"\..*|node_modules|build|dist")


class _Unbuilt(Metric, frozen=True):
    """Holds the place of a metric that needs its test, so that `rubric_2` keeps its number."""


def find_metric(given: str, root: Path) -> tuple[Metric, set[str]]:
    """The metric, and the tests that use it, where it was found in some.

    `given` is `name` or `test::name` of one that an eval uses, a name in the registry,
    `module:attribute`, or an entry as in a YAML eval.
    """
    sys.path.insert(0, str(root))
    if not re.fullmatch(r"([\w.-]+::)?[\w -]+", given):
        return _built(Yaml(given, "--metric").data), set()
    test, _, name = given.rpartition("::")
    used = list(_used_metrics(root, test))
    found: list[tuple[str, Metric]] = []
    for where, called, metric in used:
        if (
            called == name
            and not isinstance(metric, _Unbuilt)
            and all(metric != other for _, other in found)
        ):
            found.append((where, metric))
    if len(found) > 1:
        choices = some(f"{where}::{name}" for where, _ in found)
        raise InputError(f"different metrics are named {name!r}. Choose one: {choices}.")
    if found:
        return found[0][1], {where for where, called, _ in used if called == name}
    if name in registry() and not test and all(called != name for _, called, _ in used):
        return _built(name), set()
    raise InputError(
        f"no eval uses a metric {given!r} that can be built outside its test. "
        f"{suggestion(name, {*(called for _, called, _ in used), *registry()} - {name})} "
        "Or define it at the top of its file."
    )


def _built(entry: object) -> Metric:
    try:
        return build_metric(entry)
    except (LlmevalError, TypeError, ValueError) as error:
        raise InputError(f"--metric: {error}") from None


def _used_metrics(root: Path, test: str) -> Iterator[tuple[str, str, Metric]]:
    """Each test's metrics, under the names that its scores have."""
    for path in _eval_files(root):
        if path.suffix == ".py":
            tests = dict(_in_module(path, test))
        else:
            name = re.sub(r"\W", "_", path.name.rsplit(".", 2)[0])
            tests = {name: read_declared(read_bytes(path), path)[1]}
        for where, metrics in tests.items():
            names = [metric.name for metric in metrics]
            for place, metric in enumerate(metrics if test in ("", where) else ()):
                before = names[:place].count(metric.name)
                yield where, f"{metric.name}_{before + 1}" if before else metric.name, metric


def _eval_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        nested = folder != str(root) and {"pyvenv.cfg", POLICY} & set(files)
        folders[:] = [] if nested else sorted(f for f in folders if not _FOREIGN.fullmatch(f))
        for name in [] if nested else sorted(files):
            path, is_test = Path(folder, name), re.fullmatch(r"test_.*\.py|.*_test\.py", name)
            if name.endswith(DECLARED) or (is_test and b"mark.llmeval" in read_bytes(path)):
                yield path


def _in_module(path: Path, test: str) -> Iterator[tuple[str, list[Metric]]]:
    """The metrics that each test function names or builds."""
    source = read_text(path)
    if test not in source:
        return
    names = _imported(path)
    for node in ast.walk(parse_python(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[:4] == "test":
            yield node.name, [metric for part in node.body for metric in _within(part, names)]


def _within(node: ast.AST, names: Names) -> Iterator[Metric]:
    found: object = None
    with suppress(Exception):  # it needs what only a running test has
        if isinstance(node, ast.Call) and not any(k.arg == "name" for k in node.keywords):
            maker = _maker(node, names)
            found = _Unbuilt(name=default_name(maker) if isinstance(maker, type) else maker.name)
        found = _value(node, names)
    listed = found if isinstance(found, list | tuple) else [found]
    if metrics := [item for item in listed if isinstance(item, Metric)]:
        yield from metrics
    else:
        for child in ast.iter_child_nodes(node):
            yield from _within(child, names)


def _value(node: ast.AST, names: Names) -> object:
    """Of a literal, a name from the top of the file, or a metric or jury that is made of such."""
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Attribute(owner, name):
            return getattr(_value(owner, names), name)
        case ast.List(items):
            return [_value(item, names) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item, names) for item in items)
        case ast.Call(_, arguments, keywords):
            settings = {str(given.arg): _value(given.value, names) for given in keywords}
            make: Callable[..., object] = _maker(node, names)
            return make(*(_value(given, names) for given in arguments), **settings)
    return ast.literal_eval(node)


def _maker(call: ast.Call, names: Names) -> type | FunctionMetric:
    """Nothing else is called, since it may be the application."""
    maker = _value(call.func, names)
    if isinstance(maker, FunctionMetric) or (
        isinstance(maker, type) and issubclass(maker, Metric | Jury)
    ):
        return maker
    raise TypeError("it makes no metric")


def _imported(path: Path) -> Names:
    """Under the name that pytest gives it, so that its relative imports work."""
    top, parts = path.parent, [path.stem]
    while (top / "__init__.py").exists():
        top, parts = top.parent, [top.name, *parts]
    sys.path.insert(0, str(top))
    spec = importlib.util.spec_from_file_location(".".join(parts), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        problem = f"cannot be imported ({type(error).__name__}: {error})."
        raise InputError(f"{problem} Give --metric as module:attribute.", path) from None
    return vars(module)

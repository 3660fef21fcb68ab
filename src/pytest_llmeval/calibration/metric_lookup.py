"""From what `--metric` was given to the metric, wherever the project defines it."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.documents import Yaml, parse_python
from pytest_llmeval.errors import InputError, LlmevalError, suggestion
from pytest_llmeval.files import read_bytes, read_text
from pytest_llmeval.metrics.base import FunctionMetric, Metric, default_name
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.metrics.yaml_evals import build_metric, read_declared
from pytest_llmeval.project import DECLARED, POLICY
from pytest_llmeval.runs.wording import some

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
    used = list(_used_metrics(root, test, name))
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
        "Or give module:attribute."
    )


def _built(entry: Any) -> Metric:
    try:
        return build_metric(entry)
    except (LlmevalError, TypeError, ValueError) as error:
        raise InputError(f"--metric: {error}") from None


def _used_metrics(root: Path, test: str, wanted: str) -> Iterator[tuple[str, str, Metric]]:
    """Each test's metrics, under the names that its scores have."""
    for path in _eval_files(root):
        if path.suffix == ".py":
            tests = dict(_in_module(path, test, wanted))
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


def _in_module(path: Path, test: str, wanted: str) -> Iterator[tuple[str, list[Metric]]]:
    """The metrics that test functions name or build, as far as they use no fixture or case."""
    source = read_text(path)
    if test not in source:
        return
    names = _imported(path)
    for node in ast.walk(parse_python(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[:4] == "test":
            yield node.name, [m for part in node.body for m in _within(part, names, wanted)]


def _within(node: ast.AST, names: dict[str, Any], wanted: str) -> Iterator[Metric]:
    def value(part: ast.expr) -> Any:
        try:
            return eval(compile(ast.Expression(part), "<metric>", "eval"), names)
        except Exception:  # it needs what only a running test has
            return None

    found = None
    if isinstance(node, ast.Name | ast.Attribute) and _is_dotted(node):
        found = value(node)
    elif isinstance(node, ast.Call) and _is_dotted(node.func):
        maker = value(node.func)
        is_class = isinstance(maker, type) and issubclass(maker, Metric)
        # Arguments may call the application, so only a likely one is built.
        named = any(keyword.arg == "name" for keyword in node.keywords)
        if is_class or isinstance(maker, FunctionMetric):
            usual = default_name(maker) if is_class else maker.name
            found = value(node) if named or usual in wanted else None
            if found is None and not named and usual in wanted:
                found = _Unbuilt(name=usual)
    listed = found if isinstance(found, list | tuple) else [found]
    if metrics := [item for item in listed if isinstance(item, Metric)]:
        yield from metrics
    else:
        for child in ast.iter_child_nodes(node):
            yield from _within(child, names, wanted)


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _imported(path: Path) -> dict[str, Any]:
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

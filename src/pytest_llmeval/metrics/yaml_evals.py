"""An eval written in YAML: its dataset, what makes the output, and its metrics."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta

from pytest_llmeval.config.models import IsolationMode, Section
from pytest_llmeval.config.services import Http
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import LlmevalError, suggestion
from pytest_llmeval.metrics.base import Metric
from pytest_llmeval.metrics.coercion import as_metric
from pytest_llmeval.metrics.registry import registry


class DeclaredEval(Section, frozen=True):
    """NAME.eval.yaml. With no `prompt`, `call` or `http`, the dataset's `output` column is
    scored, or else the input is sent to the model as it is."""

    dataset: str
    metrics: Annotated[list[str | dict[str, Any]], Meta(min_length=1)]
    prompt: str | Annotated[list[str], Meta(min_length=1)] | None = None  # a list gives variants
    call: str | None = None  # module:function, which is given the input
    http: Http | None = None  # a service, which is sent each case
    description: str | None = None
    group: str | None = None
    models: list[str] | None = None
    columns: dict[str, str | None] | None = None
    sample: int | float | None = None
    concurrency: Annotated[int, Meta(ge=1)] | None = None
    isolation: IsolationMode | None = None


def read_declared(source: bytes | str, path: Path | str) -> tuple[DeclaredEval, list[Metric]]:
    """Raises InputError, with the line, for anything that could not run."""
    document = Yaml(source, path)
    declared = document.convert(DeclaredEval)
    if declared.prompt and declared.call:
        raise document.error("an eval has a prompt or a call, not both. Remove one.", "call")
    if "http" in document.data and not declared.http:
        raise document.error("`http` is empty. Indent its `url` and `body` under it.", "http")
    for other in ("prompt", "call", "models") if declared.http else ():
        if getattr(declared, other):
            raise document.error(f"an eval with `http` takes no `{other}`. Remove one.", other)
    metrics = []
    for index, entry in enumerate(declared.metrics):
        try:
            metrics.append(build_metric(entry))
        except (LlmevalError, TypeError, ValueError) as error:
            raise document.error(str(error), "metrics", index) from None
    names = [metric.name for metric in metrics]
    for index, metric in enumerate(metrics):
        for need in set(metric.needs) - set(names):
            problem = f"{metric.name} needs {need!r}, which is not here. {suggestion(need, names)}"
            raise document.error(problem, "metrics", index)
    return declared, metrics


def build_metric(entry: object) -> Metric:
    """From `name`, `{name: first setting}` or `{name: {settings}}`.

    A name is one of the registry's, or `module:attribute` for the project's own.
    """
    if isinstance(entry, dict) and len(entry) != 1:
        raise ValueError("a metric is one name with its settings under it. Indent them further.")
    name, given = next(iter(entry.items())) if isinstance(entry, dict) else (entry, None)
    kind = _kind(str(name))
    if not isinstance(kind, type):
        if not isinstance(given, dict | None):
            raise ValueError(f"{name} takes no value. Write just its name.")
        own = as_metric(kind)
        kind, given = type(own), msgspec.structs.asdict(own) | (given or {})
        return kind(**given)
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    first = next(iter(fields))
    takes_anything = fields[first].type in (object, Any)
    nested = takes_anything or takes(fields[first].type, Metric)
    if not isinstance(given, dict) or (nested and given and not given.keys() & fields.keys()):
        if given is not None and first == "name":
            raise ValueError(f"{name} takes no value. Write just its name.")
        given = {} if given is None else {first: given}
    for key in given.keys() - fields.keys():
        hint = f" To compare with a mapping, put it under `{first}:`." * takes_anything
        raise ValueError(f"{name} has no setting {key!r}. {suggestion(str(key), fields)}{hint}")
    for field in fields.values():
        if field.required and field.name not in given:
            raise ValueError(f"{name} needs its setting {field.name!r}. Add it.")
    built: Metric = kind(**{key: _setting(value, fields[key]) for key, value in given.items()})
    return built


def takes(annotation: object, kind: object) -> bool:
    """Whether a setting of this type is, or holds, a `kind`."""
    if kind in getattr(get_origin(annotation) or annotation, "__mro__", ()):
        return True
    return any(takes(part, kind) for part in get_args(annotation))


def _setting(value: object, field: msgspec.structs.FieldInfo) -> object:
    if takes(field.type, Metric):  # a metric that is made of others
        return tuple(map(build_metric, value)) if isinstance(value, list) else build_metric(value)
    if takes(field.type, Callable) and re.fullmatch(r"[\w.]+:\w+", str(value)):
        return imported(str(value))
    try:
        return msgspec.convert(value, field.type)
    except TypeError:  # a type that msgspec does not check
        return value
    except msgspec.ValidationError as error:
        raise ValueError(f"{field.name}: {error}. Correct the value.") from None


def _kind(name: str) -> Any:
    if ":" in name:
        return imported(name)
    kinds = registry()
    by_spelling = {key.replace("_", ""): kind for key, kind in kinds.items()}
    if (kind := by_spelling.get(name.lower().replace("_", "").replace("-", ""))) is None:
        raise ValueError(f"no metric is named {name!r}. {suggestion(name, kinds)}")
    return kind


def imported(target: str) -> Any:
    module, _, attribute = target.partition(":")
    if not module or not attribute:
        raise ValueError(f"{target!r} is not module:function, as in app.support:answer.")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {module} ({error}). Check its name.") from None
    if not hasattr(found, attribute):
        public = (name for name in vars(found) if not name.startswith("_"))
        raise ValueError(f"{module} has no {attribute!r}. {suggestion(attribute, public)}")
    return getattr(found, attribute)

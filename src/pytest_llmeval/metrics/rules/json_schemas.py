"""JSON Schema validation that ends, whatever the output."""

import datetime
import json
import math
import re
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import msgspec

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.judge_detection import is_written
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import compiled, quoted
from pytest_llmeval.metrics.rules.json_values import canonical
from pytest_llmeval.metrics.rules.time_limits import limited, search
from pytest_llmeval.metrics.source_hash import source_of

_TIMES = {"date-time": datetime.datetime, "time": datetime.time, "duration": datetime.timedelta}
_NOTES = {"$schema", "$id", "$comment", "title", "description"}


def validator(schema: object) -> Any:
    """For a JSON Schema or a pydantic model."""
    return _validator(_source(schema))


def _source(schema: object) -> Hashable:
    return schema if hasattr(schema, "model_json_schema") else to_json(schema)


def violation(schema: object, value: object) -> str | None:
    check = validator(schema)

    def worst() -> Any:
        # `unevaluatedProperties`, and a part in another draft, search keys with `re`, which has no
        # time limit. A pattern that would not end there is stopped here first.
        if patterns := _key_patterns(_source(schema)):
            for key in {key for part in _objects(value) for key in part}:
                for pattern in patterns:
                    search(pattern, key)
        errors = islice(check.iter_errors(value), 100)
        return library("jsonschema.exceptions").best_match(errors)

    if (error := limited(worst)) is not None:
        return f"{error.json_path}: {excerpt(error.message)}"
    return limited(lambda: _refusal(schema, value)) if _is_model(schema) else None


def _is_model(schema: object) -> bool:
    return hasattr(schema, "__pydantic_core_schema__")


def _refusal(model: Any, value: object) -> str | None:
    """A model's validators are not in its JSON Schema."""
    try:
        model.model_validate_json(to_json(value))
    except library("pydantic").ValidationError as refusal:
        error = refusal.errors()[0]
        path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in error["loc"])
        return f"${path}: {excerpt(error['msg'])}"
    return None


def own_validators(*schemas: object) -> list[object] | None:
    """For a fingerprint: the source of the validators that the project wrote in these models."""
    return [source for s in schemas if _is_model(s) for source in _validator_sources(s)] or None


@lru_cache(maxsize=256)
def _validator_sources(model: Any) -> list[str]:
    parts = _objects(model.__pydantic_core_schema__)
    held = (part.get("function") for part in parts if part.get("type") in ("no-info", "with-info"))
    functions: Iterator[Any] = (getattr(function, "__func__", function) for function in held)
    return sorted({source_of(f.__code__)[0] for f in functions if is_written(f)})


@lru_cache(maxsize=256)
def _validator(source: Any) -> Any:
    jsonschema = library("jsonschema")
    schema = json.loads(source) if isinstance(source, bytes) else source.model_json_schema()
    kind = jsonschema.Draft202012Validator
    try:
        if isinstance(schema, dict):
            kind = jsonschema.validators.validator_for(schema, default=kind)
        patterns = jsonschema.FormatChecker(())
        patterns.checks("regex", CannotScore)(lambda p: not isinstance(p, str) or compiled(p))
        kind.check_schema(schema, format_checker=patterns)
    except jsonschema.SchemaError as error:
        raise CannotScore(f"the schema is invalid: {error.message}. Correct it.") from None
    if isinstance(schema, dict):
        # An example, or the wrapper of a `response_format`, is a valid schema that allows anything.
        if schema.keys() - _NOTES and not schema.keys() & kind.VALIDATORS.keys():
            raise CannotScore(
                f"the schema {quoted(schema)} has no keyword that checks anything. "
                'Write it like {"type": "object", "required": ["name"]}.'
            )
        schema.pop("$schema", None)  # a $ref to it would bring back the stock keywords
    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": partial(_additional, kind.VALIDATORS["additionalProperties"]),
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
    }
    # With a registry of its own, a remote $ref is an error and not a download.
    return jsonschema.validators.extend(kind, keywords)(
        schema, format_checker=_formats(), registry=library("referencing").Registry()
    )


@lru_cache(maxsize=256)
def _key_patterns(source: Hashable) -> set[str]:
    found = (part.get("patternProperties") for part in _objects(_validator(source).schema))
    return {pattern for keyword in found if isinstance(keyword, dict) for pattern in keyword}


def _objects(value: object) -> Iterator[dict[str, object]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects(item)


@cache
def _formats() -> Any:
    """Without further packages, jsonschema lets any text pass as a time or a URI."""
    formats = library("jsonschema").FormatChecker()
    for name, kind in _TIMES.items():
        formats.checks(name, msgspec.ValidationError)(partial(_is_time, kind))
    formats.checks("uri")(_is_uri)
    return formats


def _is_time(kind: type, value: object) -> bool:
    return not isinstance(value, str) or msgspec.convert(value, kind) is not None


def _is_uri(value: object) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(r"[a-zA-Z][a-zA-Z\d+.-]*+:\S*+", value))


def _pattern(_: object, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    if isinstance(value, str) and not search(pattern, value):
        yield library("jsonschema").ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    check: Any, patterns: dict[str, object], value: object, schema: object
) -> Iterator[Exception]:
    for pattern, part in patterns.items():
        for key, item in value.items() if isinstance(value, dict) else ():
            if search(pattern, key):
                yield from check.descend(item, part, path=key, schema_path=pattern)


def _additional(
    stock: Callable[..., Iterator[Exception]],
    check: object,
    allowed: object,
    value: object,
    schema: dict[str, Any],
) -> Iterator[Exception]:
    """The stock keyword, for the keys that no pattern matches."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {k: v for k, v in value.items() if not any(search(p, k) for p in patterns)}
    return stock(check, allowed, value, {"properties": schema.get("properties", {})})


def _unique_items(_: object, unique: bool, value: object, schema: object) -> Iterator[Exception]:
    """The stock keyword compares all pairs of objects."""
    if unique and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield library("jsonschema").ValidationError("has items that are not unique")


def _multiple_of(check: Any, step: float, value: Any, schema: object) -> Iterator[Exception]:
    """The stock keyword divides floats, by which 19.99 is no multiple of 0.01."""
    if check.is_type(value, "number") and (
        abs(value) == math.inf or Fraction(str(value)) % Fraction(str(step))
    ):
        yield library("jsonschema").ValidationError(f"{value!r} is not a multiple of {step}")

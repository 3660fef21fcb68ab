"""JSON Schema validation that ends, whatever the output."""

import datetime
import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import msgspec

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import compiled, quoted
from pytest_llmeval.metrics.rules.time_limits import is_limited, limited, search
from pytest_llmeval.metrics.rules.values import canonical

_TIMES = {"date-time": datetime.datetime, "time": datetime.time, "duration": datetime.timedelta}
_NOTES = {"$schema", "$id", "$comment", "title", "description"}


def validator(schema: Any) -> Any:
    """For a JSON Schema or a pydantic model."""
    return _validator(schema if hasattr(schema, "model_json_schema") else to_json(schema))


def violation(schema: Any, value: Any) -> str | None:
    errors = islice(validator(schema).iter_errors(value), 100)
    best_match = library("jsonschema.exceptions").best_match
    error = limited(lambda: best_match(errors))
    return None if error is None else f"{error.json_path}: {excerpt(error.message)}"


@lru_cache(maxsize=256)
def _validator(source: Any) -> Any:
    jsonschema = _jsonschema()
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
    # With a registry of its own, a remote $ref is an error and not a download.
    return jsonschema.validators.extend(kind, {"uniqueItems": _unique_items})(
        schema, format_checker=_formats(), registry=library("referencing").Registry()
    )


class _Re:
    """`re` as jsonschema's keywords see it: within our checks, a search can be stopped."""

    def search(self, pattern: Any, text: str, *flags: Any) -> Any:
        return search(pattern, text) if is_limited() else re.search(pattern, text, *flags)

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)


@cache
def _jsonschema() -> Any:
    # It has no setting for the engine, and searches in helpers that no keyword can replace.
    for module in ("_keywords", "_legacy_keywords", "_utils"):
        library(f"jsonschema.{module}").re = _Re()
    return library("jsonschema")


@cache
def _formats() -> Any:
    """Without further packages, jsonschema lets any text pass as a time or a URI."""
    formats = library("jsonschema").FormatChecker()
    for name, kind in _TIMES.items():
        formats.checks(name, msgspec.ValidationError)(partial(_is_time, kind))
    formats.checks("uri")(_is_uri)
    return formats


def _is_time(kind: type, value: Any) -> bool:
    return not isinstance(value, str) or msgspec.convert(value, kind) is not None


def _is_uri(value: Any) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(r"[a-zA-Z][a-zA-Z\d+.-]*+:\S*+", value))


def _unique_items(_: Any, unique: bool, value: Any, schema: Any) -> Iterator[Any]:
    """The stock keyword compares all pairs of objects."""
    if unique and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield library("jsonschema").ValidationError("has items that are not unique")

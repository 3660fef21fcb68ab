"""JSON Schema validation that ends, whatever the output."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.rules.common import library, search
from pytest_llmeval.metrics.rules.values import canonical


def validator(schema: Any) -> Any:
    """For a JSON Schema or a pydantic model."""
    return _validator(schema if isinstance(schema, type) else to_json(schema))


def violation(schema: Any, value: Any) -> str | None:
    errors = islice(validator(schema).iter_errors(value), 100)
    error = library("jsonschema.exceptions").best_match(errors)
    return None if error is None else f"{error.json_path}: {excerpt(error.message)}"


@lru_cache(maxsize=256)
def _validator(source: Any) -> Any:
    jsonschema = library("jsonschema")
    schema = json.loads(source) if isinstance(source, bytes) else source.model_json_schema()
    kind = jsonschema.Draft202012Validator
    try:
        if isinstance(schema, dict):
            kind = jsonschema.validators.validator_for(schema, default=kind)
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise CannotScore(f"the schema is invalid: {error.message}. Correct it.") from None
    if isinstance(schema, dict):
        schema.pop("$schema", None)  # a $ref to it would bring back the stock keywords
    # The library's own match with `re`, which cannot be stopped, and compare all pairs of items.
    keywords: dict[str, Any] = {"pattern": _pattern, "uniqueItems": _unique_items}
    keywords["patternProperties"] = _pattern_properties
    for name in kind.VALIDATORS.keys() & {"additionalProperties", "unevaluatedProperties"}:
        keywords[name] = partial(_other_properties, kind.VALIDATORS[name])
    # With a registry of its own, a remote $ref is an error and not a download.
    return jsonschema.validators.extend(kind, keywords)(
        schema, format_checker=kind.FORMAT_CHECKER, registry=library("referencing").Registry()
    )


def _pattern(_: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
    if isinstance(value, str) and not search(pattern, value):
        yield library("jsonschema").ValidationError(
            f"{excerpt(value, 40)!r} does not match {pattern!r}"
        )


def _unique_items(_: Any, unique: bool, value: Any, schema: Any) -> Iterator[Any]:
    if unique and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield library("jsonschema").ValidationError("has items that are not unique")


def _pattern_properties(checker: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
    for pattern, part in patterns.items():
        for key in value if isinstance(value, dict) else ():
            if search(pattern, key):
                yield from checker.descend(value[key], part, path=key, schema_path=pattern)


def _other_properties(stock: Any, checker: Any, rule: Any, value: Any, schema: Any) -> Any:
    """Hand the stock keyword the keys that the patterns cover, in place of the patterns."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        covered = {key: True for key in value if any(search(p, key) for p in patterns)}
        schema = {name: part for name, part in schema.items() if name != "patternProperties"}
        schema["properties"] = covered | schema.get("properties", {})
    return stock(checker, rule, value, schema)

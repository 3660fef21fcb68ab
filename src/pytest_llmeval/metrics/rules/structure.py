"""Checks on an output's JSON."""

import json
from functools import lru_cache
from typing import Any, NoReturn

from pytest_llmeval.files import excerpt, plain, to_json
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


_strict = json.JSONDecoder(parse_constant=_refuse)


def parsed(sample: Sample) -> Any:
    """The output's JSON value, or a miss that says why it has none."""
    if not isinstance(sample.output, str | None):
        return plain(sample.output)
    try:
        return _strict.decode(sample.text)
    except (ValueError, RecursionError) as error:
        return Score(0.0, "miss", f"not JSON: {error}")


class IsJson(Metric, frozen=True):
    """The whole output is valid JSON."""

    def measure(self, sample: Sample) -> bool | Score:
        value = parsed(sample)
        return value if isinstance(value, Score) else True


class JsonSchema(Metric, frozen=True):
    """The output is JSON that fits `schema`: a JSON Schema or a pydantic model."""

    schema: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validator()

    def measure(self, sample: Sample) -> bool | Score:
        from jsonschema.exceptions import best_match

        if isinstance(value := parsed(sample), Score):
            return value
        error = best_match(self._validator().iter_errors(value))
        return error is None or Score(0.0, "miss", f"{error.json_path}: {excerpt(error.message)}")

    def _validator(self) -> Any:
        return _validator(self.schema if isinstance(self.schema, type) else to_json(self.schema))


@lru_cache(maxsize=256)
def _validator(source: Any) -> Any:
    import jsonschema
    import referencing

    schema = json.loads(source) if isinstance(source, bytes) else source.model_json_schema()
    kind = jsonschema.Draft202012Validator
    try:
        if isinstance(schema, dict):
            kind = jsonschema.validators.validator_for(schema, default=kind)  # type: ignore[assignment]
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise CannotScore(f"JsonSchema() was given an invalid schema: {error.message}.") from None
    # With a registry of its own, a remote $ref is an error and not a download.
    return kind(schema, format_checker=kind.FORMAT_CHECKER, registry=referencing.Registry())

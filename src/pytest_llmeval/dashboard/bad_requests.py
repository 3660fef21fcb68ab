"""What is wrong with a request's parameters, in a sentence for whoever typed them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_llmeval.files import excerpt

# By pydantic's type of error, or else by that type's first word.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite_number": "a number",
    "bool": "true or false",
    "string_type": "text",
    "greater_than_equal": "{ge:,} or more",
    "less_than_equal": "{le:,} or less",
}
_LIMITS = {
    "missing": "is missing",
    "string_too_long": "takes {max_length:,} characters at most",
    "too_long": "is given too many times",
}


def explained(errors: Sequence[Mapping[str, Any]]) -> str:
    return " ".join(dict.fromkeys(map(_sentence, errors)))


def _sentence(error: Mapping[str, Any]) -> str:
    where, *path = error["loc"]
    kind, limits = error["type"], error.get("ctx", {})
    if not path or kind == "json_invalid":
        return "The request needs a JSON object as its body, sent as application/json."
    what = f"In the {'request' if where == 'body' else 'address'}, '{path[0]}'"
    if kind in _LIMITS:
        return f"{what} {_LIMITS[kind].format(**limits)}."
    given = repr(excerpt(error["input"], 40))
    if wanted := _WANTED.get(kind) or _WANTED.get(kind.partition("_")[0]):
        return f"{what} must be {wanted.format(**limits)}, not {given}."
    return f"{what} cannot be {given}."

"""Telling an SDK's objects from the user's own data, and looking into either. None is imported."""

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import MAX_DEPTH

Fields = dict[str, Any]
PLAIN = (str, int, float, dict, list, tuple)
_LIBRARIES = re.compile(
    r"(openai|anthropic|google\.(genai|generativeai|ai|adk|cloud\.aiplatform\w*)|vertexai|botocore"
    r"|litellm|langchain\w*|langgraph\w*|llama_index|pydantic_ai|agents|mcp(_types)?|cohere"
    r"|mistralai|ollama|groq|together|xai_sdk|huggingface_hub|azure\.ai|crewai|dspy|haystack"
    r"|autogen\w*|smolagents|semantic_kernel|agent_framework|strands|agno|claude_agent_sdk"
    r"|httpx2?|requests|aiohttp)(\.|$)"
)
# Libraries offer these as bases for the user's own models.
_OPEN_BASES = ("BaseModel", "Serializable")


class Unreadable(LlmevalError):
    """An output, or a part of one, has a form that we do not know."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"the output holds {what}, which llmeval cannot read. Pass its text, its messages "
            "or plain data to score()."
        )


@cache
def library_of(kind: type) -> str | None:
    """The SDK or framework that a class, or a parent of it, comes from."""
    for parent in kind.__mro__:
        found = parent.__name__ not in _OPEN_BASES and _LIBRARIES.match(parent.__module__)
        # Many projects have a package `agents` of their own.
        if found and (found[1] != "agents" or hasattr(sys.modules.get("agents"), "RunItem")):
            return found[1]
    return None


def is_foreign(value: object) -> bool:
    return not isinstance(value, PLAIN) and library_of(type(value)) is not None  # type: ignore[arg-type]


def described(value: object) -> str:
    if not isinstance(value, dict):
        return f"an object of type {type(value).__name__}"
    if isinstance(kind := value.get("type"), str):
        return f"a part of type {kind[:40]!r}"
    return f"an entry with the keys {', '.join(map(str, value))[:100] or 'none'}"


def fields_of(value: Any) -> Fields:
    """What a dict or an SDK's object holds, under snake_case names and without nulls."""
    if is_foreign(value):
        value = _attributes(value) or getattr(value, "__dict__", {})
    if not isinstance(value, Mapping):
        return {}
    return {_snake_case(key): item for key, item in value.items() if item is not None}


@lru_cache(maxsize=1024)
def _snake_case(key: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def _attributes(value: Any) -> Fields:
    """Those of a pydantic model or a dataclass."""
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):
        return dict(vars(value)) | (getattr(value, "__pydantic_extra__", None) or {})
    return {}


def replaced(value: Any, swap: Callable[[Any], Any], depth: int = 0) -> Any:
    """`value`, with whatever `swap` gives for a part of it in that part's place.

    Where `swap` gives None, the part is looked into. With nothing to swap, it is the same object.
    """
    if value is None or isinstance(value, (int, float)) or depth > MAX_DEPTH:
        return value
    if (other := swap(value)) is not None:
        return other
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple)):
        items = [replaced(item, swap, depth + 1) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    held = value if isinstance(value, (dict, Mapping)) else _attributes(value)
    made = {key: replaced(item, swap, depth + 1) for key, item in held.items()}
    return value if all(made[key] is item for key, item in held.items()) else made

"""A sample's fields, in the form in which judges are shown them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import CannotScore, Sample
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.reply import Reply
from pytest_llmeval.project import find_root

Message = dict[str, Any]


def whole_case(sample: Sample) -> dict[str, object]:
    return {
        "input": sample.input,
        "context": sample.context,
        "expected": sample.expected,
        "output": sample.text,
    }


def texts(value: object) -> list[str]:
    """One text or a list of them, as a list with no blanks."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [text for part in parts if part is not None and (text := as_text(part)).strip()]


def passage_text(passage: object) -> str:
    """Retrievers return text, records or document objects."""
    for name in ("page_content", "text", "content"):
        found = passage.get(name) if isinstance(passage, Mapping) else getattr(passage, name, None)
        if isinstance(found, str):
            return found
    return "" if passage is None else as_text(passage)


def passage_texts(value: object) -> list[str]:
    return texts([passage_text(p) for p in (value if isinstance(value, list | tuple) else [value])])


def passages(sample: Sample) -> list[str]:
    if not (found := passage_texts(sample.require("context"))):
        raise CannotScore("the context is empty. Pass what was retrieved as context= to score().")
    return found


def numbered(items: Iterable[str]) -> str:
    return "\n".join(f"[{number}] {item}" for number, item in enumerate(items, 1))


def is_conversation(value: object) -> bool:
    return (
        isinstance(value, list | tuple)
        and bool(value)
        and all(isinstance(message, dict) and "role" in message for message in value)
    )


def as_messages(value: object, role: str) -> list[Message]:
    """Text, a reply, a message or a list of messages, as a list of messages."""
    if isinstance(value, Reply) and value.tool_calls:
        value = {"role": role} | value.message
    value = plain(value)
    for form in (value, [value]):
        if is_conversation(form):
            return [{k: v for k, v in message.items() if v not in (None, [])} for message in form]
    return [{"role": role, "content": "" if value is None else as_text(value)}]


def conversation(sample: Sample) -> list[Message]:
    """The output if it is a whole conversation; or else the input, followed by the output."""
    said = as_messages(sample.output, "assistant")
    if any(message["role"] == "user" for message in said):
        return said
    return as_messages(sample.input, "user") + said


def transcript(messages: list[Message]) -> str:
    # As JSON, no message can pose as another speaker's.
    return numbered(map(as_text, messages))


def spoken(messages: list[Message], role: str) -> list[str]:
    """The text of one speaker's messages, whether plain or in parts."""
    contents = (message.get("content") for message in messages if message["role"] == role)
    return [text for content in contents for text in passage_texts(content)]


def in_project(path: str | Path) -> Path:
    """A path that is relative to the project's top, wherever pytest was started."""
    try:
        return active().root / path
    except LlmevalError:
        return find_root(Path.cwd()) / path

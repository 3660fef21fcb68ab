"""Whatever `score()` is given, read into its answer, reasoning, tool calls and attachments."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import msgspec

from pytest_llmeval.files import as_text
from pytest_llmeval.outputs.attachments import Attachment, attachment_in, file_in
from pytest_llmeval.outputs.calls import ToolCall, calls_in, listed_calls
from pytest_llmeval.outputs.messages import messages_in
from pytest_llmeval.outputs.objects import PLAIN, Unreadable, described, is_foreign, replaced
from pytest_llmeval.outputs.parts import Message, Turn
from pytest_llmeval.outputs.results import document_in, is_agent_state, run_in
from pytest_llmeval.outputs.thinking import split_thinking


@dataclass
class Reading:
    answer: Any  # text, the user's own data, or None
    reasoning: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)  # where it was any, in OpenAI's form
    refused: bool = False  # the provider marked it so
    unread: str | None = None  # what the data holds that has no text

    @cached_property
    def text(self) -> str:
        """The answer, and data as JSON."""
        if self.unread:
            raise Unreadable(self.unread)
        return "" if self.answer is None else as_text(self.answer)

    @cached_property
    def tool_calls(self) -> list[ToolCall] | None:
        """None where the output does not show whether there were any, as plain text does not."""
        return calls_in(self.messages) if self.messages else listed_calls(self.answer)

    @property
    def said(self) -> str:
        """The answer, after what the assistant said in the output's earlier turns."""
        turns = [text_of(message) for message in self.messages if message["role"] == "assistant"]
        return "\n\n".join(filter(None, turns if self.text in turns else [*turns, self.text]))

    def plain_form(self) -> Any:
        """Text, data or messages that read as this does."""
        said = self.messages
        if said and not isinstance(self.answer, str):
            said = [*said, {"role": "assistant", "content": as_text(self.answer)}]
        if len(said) > 1 or (said and said[0] != {"role": "assistant", "content": self.answer}):
            return said if len(said) > 1 else said[0]
        return self.attachments[0] if self.attachments and self.answer == "" else self.answer


def read(output: Any) -> Reading:
    """Raises Unreadable for an SDK's object, or a part of a message, that we do not know."""
    if output is None:
        return Reading(None)
    if found := file_in(output):
        return Reading("", attachments=[found])
    if is_foreign(output) or is_agent_state(output):
        answer, messages = run_in(output)
        if answer is None or (messages and isinstance(answer, str) and _answer(messages) == answer):
            return _of_messages(messages)
        if messages and isinstance(answer, str):
            return _of_messages(messages + Turn("assistant", [answer]).messages())
        return replace(read(answer), messages=messages, reasoning=_reasoning(messages))
    said = None if type(output) is str else messages_in(output)
    # A list of the user's messages alone is a prompt that the application built, and so data.
    if said and any(message["role"] == "assistant" for message in said):
        return _of_messages(said)
    if isinstance(output, str):
        return Reading(*split_thinking(output))
    return _of_data(output)


def text_of(message: Message) -> str:
    content = message.get("content", "")
    parts = content if isinstance(content, list) else [content]
    return "".join(part for part in parts if isinstance(part, str) and not file_in(part))


def _last_turn(messages: list[Message]) -> list[Message]:
    """The assistant's last words, which may be several messages in a row."""
    roles = [message["role"] for message in messages]
    end = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else len(roles)
    start = end - 1
    while start and roles[start - 1] == "assistant" and "tool_calls" not in messages[start - 1]:
        start -= 1
    return messages[start:end]


def _answer(messages: list[Message]) -> str:
    return "\n\n".join(filter(None, map(text_of, _last_turn(messages))))


def _reasoning(messages: list[Message]) -> str:
    return "\n\n".join(m["reasoning_content"] for m in messages if "reasoning_content" in m)


def _of_messages(messages: list[Message]) -> Reading:
    files = [
        part
        for message in messages
        if message["role"] == "assistant" and isinstance(message.get("content"), list)
        for part in message["content"]
        if isinstance(part, Attachment)
    ]
    refused = any("refusal" in message for message in _last_turn(messages))
    return Reading(_answer(messages), _reasoning(messages), files, messages, refused)


def _of_data(output: Any) -> Reading:
    reading = Reading(output)

    def swap(part: Any) -> Any:
        if found := attachment_in(part):
            reading.attachments.append(found)
            return part if isinstance(part, str | dict) else found
        if is_foreign(part):
            try:
                return document_in(part) or _inner(read(part))
            except Unreadable:
                pass
        elif _is_data(part):
            return None
        reading.unread = reading.unread or described(part)
        return part

    reading.answer = replaced(output, swap)
    listed = isinstance(output, list | tuple) and any(map(is_foreign, output))
    if listed and reading.unread and not reading.tool_calls:
        raise Unreadable(reading.unread)
    return reading


def _inner(reading: Reading) -> Any:
    """What stands for an SDK's object in the user's data."""
    return replace(reading, messages=without_reasoning(reading.messages)).plain_form()


def without_reasoning(messages: list[Message]) -> list[Message]:
    return [
        {k: v for k, v in message.items() if k != "reasoning_content" and v is not None}
        for message in messages
    ]


def _is_data(value: Any) -> bool:
    """Any other object would be scored by its repr, and bytes by their base64."""
    if isinstance(value, (*PLAIN, Mapping, numbers.Number, PurePath)):
        return True
    if isinstance(value, bytes | bytearray):
        return False
    if hasattr(type(value), "model_dump") or hasattr(type(value), "tolist"):  # pydantic, numpy
        return True
    others: list[object] = []
    try:
        msgspec.to_builtins(value, enc_hook=others.append)
    except (TypeError, ValueError, RecursionError):
        return False
    return not any(other is value for other in others)


def stored_form(output: Any) -> Any:
    """The user's own text and data stay as they are. An SDK's object is kept as what it says."""

    def swap(part: Any) -> Any:
        if isinstance(part, str):  # the `llm` fixture's reply is more than text if it calls a tool
            reads = bool(getattr(part, "tool_calls", None))
        else:
            reads = is_foreign(part) or (isinstance(part, list) and any(map(is_foreign, part)))
        try:
            return read(part).plain_form() if reads else None
        except Unreadable:
            return f"<{type(part).__name__}>" if is_foreign(part) else None

    return replaced(output, swap)


def read_stored(output: Any) -> Reading:
    """For a view: a stored output that cannot be read is shown as it is."""
    try:
        return read(output)
    except Unreadable:
        return Reading(output)


def answer_of(output: Any) -> Any:
    """What stands for a stored output in one line."""
    return read_stored(output).answer or output

"""Tool calls: those in messages, and those that a test or a dataset lists."""

import re
from typing import Any

import msgspec

from pytest_llmeval.files import plain
from pytest_llmeval.outputs.messages import messages_in
from pytest_llmeval.outputs.objects import Fields, fields_of
from pytest_llmeval.outputs.parts import (
    ARGUMENTS,
    CALL_IDS,
    NAMES,
    Message,
    first,
    parsed_arguments,
)

# Beside its name and arguments, as the SDKs and deepeval write a call.
CALL_KEYS = {
    *(*NAMES, *ARGUMENTS, *CALL_IDS, "type", "index", "status", "thought_signature"),
    *("description", "reasoning", "output", "result"),
}
_MAY_HOLD_CALLS = re.compile(r"tool|function|call|action|step|invoc")
_HOLDERS = ("messages", "message", "tool_calls", "output")


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: Any  # parsed, or the model's text where that is not JSON
    id: str | None = None


def calls_in(messages: list[Message]) -> list[ToolCall] | None:
    """None where there are none, but a message has a key of its own under which some may stand."""
    calls = [
        ToolCall(function["name"], parsed_arguments(first(function, ARGUMENTS)), call.get("id"))
        for message in messages
        for call in message.get("tool_calls", ())
        for function in [fields_of(call["function"])]
    ]
    others = (
        key
        for message in messages
        if message["role"] != "tool"
        for key, value in message.items()
        if value and _MAY_HOLD_CALLS.search(str(key).lower())
    )
    return calls or (None if any(others) else [])


def call_fields(entry: Any) -> Fields:
    """Those of one listed call, wherever its form nests them."""
    held = fields_of(entry) or fields_of(plain(entry))
    inner = first(held, ("function", "function_call", "tool_use"))
    return fields_of(inner) or held


def listed_call(entry: Any) -> ToolCall | None:
    """A name, or an object with one. Its arguments are None if it states none."""
    if isinstance(entry, str):
        return ToolCall(entry, None)
    held = call_fields(entry)
    if not isinstance(name := first(held, NAMES), str):
        return None
    stated = first(held, ARGUMENTS)
    return ToolCall(name, stated and plain(parsed_arguments(stated)), first(held, CALL_IDS))


def listed_calls(value: Any, *, stated: bool = False) -> list[ToolCall] | None:
    """The calls that data lists or holds, or None where it shows none.

    Unless it is `stated` to be calls, a record with other keys than a call's is no call.
    """
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = parsed_arguments(value)
    if (messages := messages_in(value)) is not None:
        return calls_in(messages)
    if isinstance(value, list | tuple):
        calls = [listed_call(entry) if stated or _is_call(entry) else None for entry in value]
        return None if None in calls else list(filter(None, calls))
    if isinstance(value, str | None):
        return [ToolCall(value, None)] if stated and value else [] if stated else None
    for name in _HOLDERS:
        held = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        if name == "tool_calls" and held is not None:
            return listed_calls(held, stated=True)
        if not isinstance(held, str) and (messages := messages_in(held)):
            return calls_in(messages)
    call = listed_call(value) if stated or _is_call(value) else None
    return [call] if call else None


def _is_call(entry: Any) -> bool:
    return isinstance(entry, str) or call_fields(entry).keys() <= CALL_KEYS

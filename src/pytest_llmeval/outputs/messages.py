"""Responses, messages and transcripts of any stack, as messages in OpenAI's chat form."""

from typing import Any

from pytest_llmeval.files import as_text
from pytest_llmeval.outputs.attachments import attachment_in
from pytest_llmeval.outputs.objects import Fields, Unreadable, described, fields_of, is_foreign
from pytest_llmeval.outputs.parts import ARGUMENTS, NAMES, Message, Turn, first, kind_of

_ROLES = {
    **{role: role for role in ("assistant", "user", "system", "developer", "tool")},
    **dict.fromkeys(("ai", "model", "chatbot"), "assistant"),
    "human": "user",
    "function": "tool",
}
# LangChain and Gemini's interactions name the speaker in the type.
_TYPES = {
    **{name: _ROLES[name] for name in ("ai", "human", "system", "tool", "function")},
    **dict.fromkeys(("AIMessageChunk", "model_output"), "assistant"),
    "user_input": "user",
}
# A record with none of these is no message, response or call.
_TELLING_KEYS = {
    *("role", "type", "kind", "part_kind", "block_type", "lc", "object", "choices", "candidates"),
    *("message", "messages", "output", "content", "prompt_feedback", "promptFeedback"),
    *("function_call", "functionCall", "tool_use", "toolUse", "tool_call", "toolCall"),
}
_BODIES = ("content", "parts", "blocks")
_THOUGHTS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks")
_READ = (
    *_BODIES,
    *_THOUGHTS,
    "function_call",
    "tool_calls",
    "additional_kwargs",
    "audio",
    "images",
)
_ENDINGS = ("finish_reason", "stop_reason")
_FILTERED = (
    *("content_filter", "refusal", "content_filtered", "guardrail_intervened", "SAFETY"),
    *("RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
)
_REFUSED = "The provider's content filter refused this."
_TEXT_KEYS = {"type", "text", "citations", "annotations", "logprobs", "index", "id", "extras"}


def messages_in(value: Any) -> list[Message] | None:
    """None where it is no message, response or list of them."""
    if isinstance(value, str):  # the `llm` fixture's reply carries its message
        held = getattr(value, "__dict__", {})
        return _message(held["message"], "assistant", held) if "message" in held else None
    if isinstance(value, list | tuple):
        return _transcript(value)
    held = fields_of(value)
    found = _response(value, held) or _one_message(value, held)
    return found or _transcript([value])


def _response(value: Any, held: Fields) -> list[Message] | None:
    match held:
        case {"choices": [choice, *_]} if "message" in (chosen := fields_of(choice)):
            said = fields_of(chosen["message"])
            is_message = said.keys() & {"role", "content", "tool_calls", "function_call"}
            return _message(chosen["message"], "assistant", chosen) if is_message else None
        case {"object": "text_completion", "choices": [choice, *_]}:
            return _message({"content": fields_of(choice).get("text")}, "assistant")
        case {"object": "response", "output": [*items]} | {
            "object": "interaction",
            "steps": [*items],
        }:
            return transcript_of(items)
        case {"output": output, "stop_reason": _} if "message" in fields_of(output):
            return _message(fields_of(output)["message"], "assistant", held)
        case {"candidates": [candidate, *_]} if _is_candidate(chosen := fields_of(candidate)):
            # Gemini's SDK runs Python functions itself, and keeps those turns apart.
            earlier = held.get("automatic_function_calling_history")
            last = _message(chosen.get("content", {}), "assistant", chosen)
            return (transcript_of(earlier) if earlier else []) + last
        case {"prompt_feedback": feedback} if "block_reason" in fields_of(feedback):
            return _message({}, "assistant", {"finish_reason": "content_filter"})
        case {"content": content, "finish_reason": _} if "parts" in fields_of(content):
            return _message(content, "assistant", held)
        case {"message": message} if is_foreign(value) or held.keys() & {"finish_reason", "done"}:
            role = _role(fields_of(message))
            return _message(message, role, held) if role else None
        case {"messages": [*items]} if len(held) == 1:
            return _transcript(items)
    return None


def _is_candidate(held: Fields) -> bool:
    return "finish_reason" in held or "parts" in fields_of(held.get("content"))


def _role(held: Fields) -> str | None:
    if isinstance(role := held.get("role"), str):
        return _ROLES.get(role.lower())
    kind = held.get("type")
    return _TYPES.get(kind) if isinstance(kind, str) and "content" in held else None


def _one_message(value: Any, held: Fields) -> list[Message] | None:
    match held:
        case {"kind": "response", "parts": [*_]}:
            return _message({"parts": held["parts"]}, "assistant", held)
        case {"kind": "request", "parts": [*parts]}:
            return [message for part in parts for message in _request_part(fields_of(part))]
        case {"type": str(), "data": {"content": _} as inner} | {"lc": 1, "kwargs": inner}:
            return _one_message(inner, fields_of(inner))  # as LangChain stores a message
    said = held.keys() & {*_BODIES, "tool_calls", "function_call", "refusal"}
    role = _role(held)
    if role and (
        said or ("role" in held and (is_foreign(value) or held.keys() <= {"role", "name"}))
    ):
        return _message(value, role)
    return None


def _request_part(held: Fields) -> list[Message]:
    """All but the user's prompts and the tools' results are pydantic-ai's own words."""
    if kind_of(held)[0] in ("text", "result"):
        (turn := Turn("user")).add(held)
        return turn.messages()
    content = held.get("content")
    return [{"role": "system", "content": content}] if isinstance(content, str) else []


def _message(value: Any, role: str, response: Fields | None = None) -> list[Message]:
    given = fields_of(value)
    held = fields_of(given.get("additional_kwargs")) | {k: v for k, v in given.items() if v != []}
    turn, body = Turn(role), first(held, _BODIES)
    if role == "tool" and "parts" not in held:
        turn.add_result(held | {"content": body})
    else:
        turn.add({"type": "reasoning", "content": [held.get(name) for name in _THOUGHTS]})
        turn.add(as_text(body) if isinstance(body, dict) and "type" not in body else body)
        turn.add([held.get("images"), fields_of(held.get("audio")).get("transcript")])
    listed = [*_listed(held.get("tool_calls")), *_listed(given.get("invalid_tool_calls"))]
    # LangChain and LlamaIndex hold a call both in the content and beside it.
    inline, turn.calls = turn.calls, []
    for call in listed or _listed(held.get("function_call")):
        turn.add_call(call, fields_of(call))
    beside = [call["function"].get("name") for call in turn.calls]
    turn.calls = [call for call in inline if call["function"]["name"] not in beside] + turn.calls
    about = held | fields_of(held.get("response_metadata")) | (response or {})
    if isinstance(refusal := held.get("refusal"), str) and refusal:
        turn.refusal = refusal
    elif first(about, _ENDINGS) in _FILTERED:
        turn.refusal = turn.refusal or _REFUSED
    messages = turn.messages()
    if type(value) is dict and "role" in value and "type" not in value and len(messages) == 1:
        return [_with_own_keys(messages[0], value)]
    return messages


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _with_own_keys(message: Message, given: Fields) -> Message:
    """A message that has our form already stays as it is, so that a judge's request does too."""
    kept = fields_of(given).keys() - _READ | message.keys()
    return {key: item for key, item in given.items() if key in kept and item != []} | message


def _transcript(items: Any) -> list[Message] | None:
    """A list is one if any item can only be a model's, or if all are parts of a message."""
    if not any(map(_is_telling, items)) and not (items and all(map(_is_part, items))):
        return None
    return transcript_of(items)


def _is_telling(item: Any) -> bool:
    if isinstance(item, str):
        return bool(getattr(item, "tool_calls", None))
    if (isinstance(item, dict) and _TELLING_KEYS.isdisjoint(item)) or not (held := fields_of(item)):
        return False
    if "raw_item" in held or _response(item, held) or _one_message(item, held):
        return True
    kind, inner = kind_of(held)
    if kind == "call":  # not the user's {"type": "phone_call"}, nor the definition of a tool
        inner = fields_of(inner.get("function")) or inner
        named = first(inner, NAMES) and inner.keys() & set(ARGUMENTS) - {"parameters"}
        return bool(named or is_foreign(item) or "type" not in held)
    return (kind is not None and is_foreign(item)) or held.get("type") == "thinking"


def _is_part(item: Any) -> bool:
    held = fields_of(item)
    is_text = held.get("type") in ("text", "output_text") and "text" in held
    is_thought = held.get("type") == "reasoning" and held.keys() & {"reasoning", "summary"}
    return bool(
        (is_text and held.keys() <= _TEXT_KEYS) or is_thought or (held and attachment_in(item))
    )


def transcript_of(items: Any) -> list[Message]:
    """Items that have no role, as in the Responses API, make up the assistant's turns."""
    messages: list[Message] = []
    turn = None
    for given in items:
        item = fields_of(given).get("raw_item", given)  # the Agents SDK's
        held = fields_of(item)
        if len(items) > 1 and _is_chunk(item, held):
            raise Unreadable("the chunks of a stream")
        if isinstance(item, tuple) and len(item) == 2:  # LangChain's ("user", "Hi")
            item = held = {"role": item[0], "content": item[1]}
        found = messages_in(item) if isinstance(item, str) else _response(item, held)
        if found := found or _one_message(item, held) or _of_another_role(item, held):
            messages += _joined(turn, found)
            turn = None
        elif not held and not isinstance(item, str):
            raise Unreadable(described(item))
        elif kind_of(held)[0] == "result":
            (result := Turn("tool")).add(item)
            messages += [*(turn.messages() if turn else ()), *result.messages()]
            turn = None
        else:
            (turn := turn or Turn("assistant")).add(item)
    return messages + (turn.messages() if turn else []) or Turn("assistant").messages()


def _joined(turn: Turn | None, later: list[Message]) -> list[Message]:
    """Reasoning that stands alone belongs to the reply that follows it."""
    if turn is None:
        return later
    if turn.content or turn.calls or later[0]["role"] != "assistant":
        return turn.messages() + later
    thought = turn.message().get("reasoning_content")
    return [({"reasoning_content": thought} if thought else {}) | later[0], *later[1:]]


def _of_another_role(item: Any, held: Fields) -> list[Message] | None:
    if isinstance(role := held.get("role"), str) and "content" in held:
        return _message(item, role)
    return None


def _is_chunk(item: Any, held: Fields) -> bool:
    unfinished = any("finish_reason" not in fields_of(c) for c in _listed(held.get("candidates")))
    return unfinished or type(item).__name__.endswith("Chunk") or bool(held.get("delta"))

"""A model's reply: text that also carries usage and tool calls."""

import json
from typing import Any

from pytest_llmeval.outputs.calls import ToolCall
from pytest_llmeval.runs.records import Usage


class BadReply(Exception):
    """A reply that came, but cannot be used. It is asked for again, and never stored."""


class Reply(str):
    """The text of the first choice. `raw` is the whole response, as the provider sent it."""

    raw: dict[str, Any]
    message: dict[str, Any]
    finish_reason: str | None
    refusal: str | None
    model: str | None
    tool_calls: list[ToolCall]
    usage: Usage


def parse_reply(body: Any) -> Reply:
    try:
        choice = body["choices"][0]
        message = choice["message"]
        if failure := body.get("error") or choice.get("error"):
            raise LookupError(failure)
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        reply = Reply(content + "" or message.get("refusal") or "")
        reply.tool_calls = [_tool_call(call) for call in message.get("tool_calls") or ()]
    except (LookupError, TypeError, AttributeError):
        raise BadReply(f"the reply holds no answer: {json.dumps(body)[:300]}") from None
    reply.raw, reply.message = body.get("translated_from", body), message
    reply.model = body.get("model")
    reply.finish_reason, reply.refusal = choice.get("finish_reason"), message.get("refusal")
    reply.usage = Usage()
    if reply.finish_reason == "error":
        raise BadReply("the provider failed while it wrote the reply")
    return reply


def _tool_call(call: dict[str, Any]) -> ToolCall:
    function = call.get("function") or call["custom"]
    arguments = function.get("arguments", function.get("input"))
    try:
        parsed = json.loads(arguments)
    except (TypeError, ValueError):
        parsed = arguments
    return ToolCall(function["name"], parsed, call.get("id"))

"""The parts of OpenAI's chat form, for the adapters that translate from it and back."""

import json
import re
from typing import Any

from pytest_llmeval.files import as_text
from pytest_llmeval.models.request import Body

_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,(.*)", re.S)


class Chat:
    """A request, taken apart. `rest` has the parameters that go on as they are."""

    def __init__(self, body: Body) -> None:
        rest = self.rest = dict(body)
        self.model, messages = rest.pop("model"), rest.pop("messages")
        told = [m for m in messages if m.get("role") in ("system", "developer")]
        self.system = [part["text"] for message in told for part in parts(message)]
        self.turns = [message for message in messages if message not in told]
        self.limit = rest.pop("max_completion_tokens", rest.pop("max_tokens", None))
        self.stop = [stop] if isinstance(stop := rest.pop("stop", None), str) else stop
        form = rest.pop("response_format", None) or {}
        self.wants_json = form.get("type", "text") != "text"
        self.schema = form.get("json_schema", {}).get("schema")
        tools = rest.pop("tools", None) or []
        self.functions = [tool["function"] for tool in tools if "function" in tool]
        self.own_tools = [tool for tool in tools if "function" not in tool]
        choice = rest.pop("tool_choice", None)
        self.tool = choice.get("function", {}).get("name") if isinstance(choice, dict) else None
        self.choice = "required" if self.tool else choice


def parts(message: Body) -> list[Body]:
    content = message.get("content")
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": as_text(content)}] if content else []


def attachment(part: Body) -> tuple[str | None, str] | None:
    """An image's or a file's media type and base64, or None and its URL."""
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"file": {"file_data": str(url)}}:
            inline = _DATA_URL.fullmatch(url)
            return (inline[1], inline[2]) if inline else (None, url)
    return None


def calls(message: Body) -> list[tuple[Body, str, Any]]:
    """Each tool call, with its name and arguments."""
    return [
        (call, function["name"], json.loads(given or "{}") if isinstance(given, str) else given)
        for call in message.get("tool_calls") or ()
        for function in [call["function"]]
        for given in [function.get("arguments") or {}]
    ]


def parameters(function: Body) -> Body:
    return function.get("parameters") or {"type": "object", "properties": {}}


def alternating(turns: list[tuple[str, list[Body]]], field: str) -> list[Body]:
    """Neighbours of one role are joined: the results of parallel tool calls must be one turn."""
    joined: list[Body] = []
    for role, content in turns:
        if joined and joined[-1]["role"] == role:
            joined[-1][field] += content
        else:
            joined.append({"role": role, field: list(content)})
    return joined


def given(**values: Any) -> Body:
    return {name: value for name, value in values.items() if value not in (None, [], {}, "")}


def without_lengths(schema: Any) -> Any:
    """Some providers refuse the lengths of lists, which are checked on reading in any case."""
    if isinstance(schema, list):
        return list(map(without_lengths, schema))
    if not isinstance(schema, dict):
        return schema
    return {k: without_lengths(v) for k, v in schema.items() if k not in ("minItems", "maxItems")}


def tool_call(id: str, name: str, arguments: Any, **more: Any) -> Body:
    function = {"name": name, "arguments": json.dumps(arguments or {}, ensure_ascii=False)}
    return {"id": id, "type": "function", "function": function, **given(**more)}


def completion(reply: Body, model: Any, text: str, finish: str, **more: Any) -> Body:
    """`finish` is OpenAI's reason, or `error` where the provider failed."""
    message = {"role": "assistant", "content": text, **given(**more)}
    if finish == "content_filter":
        message["refusal"] = text or "The provider's content filter refused this."
    elif finish == "stop" and "tool_calls" in message:
        finish = "tool_calls"
    choice = {"message": message, "finish_reason": finish}
    return {"model": model, "choices": [choice], "translated_from": reply}


def embeddings(vectors: list[Any]) -> Body:
    return {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]}

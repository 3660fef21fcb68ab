"""Anthropic's Messages API, also as Vertex AI serves it."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_llmeval.errors import InputError
from pytest_llmeval.models.providers import chat
from pytest_llmeval.models.providers.base import (
    Provider,
    Recognised,
    custom_headers,
    merged,
    number,
    text_in,
)
from pytest_llmeval.models.request import Body, Operation, Tokens

MAX_TOKENS = 8192  # the API demands a limit
_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "schema_enforcement_failed": "error",
}


class Anthropic(Provider):
    name, title, price_list = "anthropic", "Anthropic", "anthropic"
    key_names = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    address_name, default_address = "ANTHROPIC_BASE_URL", "https://api.anthropic.com"
    paths = re.compile(
        r"/v1/messages(?P<free>/count_tokens)?$"
        r"|/publishers/anthropic/models/(?P<model>[^/:]+):(raw|streamRaw)Predict$"
    )
    closing = re.compile(rb'"type": ?"message_delta"')
    last_event = re.compile(rb'"type": ?"message_stop"')

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        if not (model := path["model"] or text_in(body, "model")) or "messages" not in body:
            return None
        free = path["free"] or model == "count-tokens"
        return Recognised(path[0], model, bool(body.get("stream")), "free" if free else "tokens")

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        reply, counts = merged(events, "usage", ("message",))
        if type(counts.get("input_tokens")) is not int:
            return text_in(reply, "model"), None
        read = number(counts, "cache_read_input_tokens")
        kept = number(counts, "cache_creation_input_tokens")
        long = number(counts.get("cache_creation"), "ephemeral_1h_input_tokens")
        given = counts["input_tokens"] + read + kept
        return text_in(reply, "model"), Tokens(
            given, number(counts, "output_tokens"), read, kept, long
        )

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        token = key_name == self.key_names[1]
        headers = {"authorization": f"Bearer {key}"} if token else {"x-api-key": key}
        return (
            headers
            | {"anthropic-version": "2023-06-01"}
            | custom_headers("ANTHROPIC_CUSTOM_HEADERS")
        )

    def path(self, operation: Operation, model: str, address: str) -> str:
        if operation != "chat":
            raise InputError(
                "Anthropic has no embedding models. Give `embedding` another provider."
            )
        return "/messages" if address.endswith("/v1") else "/v1/messages"

    def encode(self, operation: Operation, body: Body, address: str) -> Body:
        asked = chat.Chat(body)
        tools = [
            chat.given(name=f["name"], description=f.get("description"), strict=f.get("strict"))
            | {"input_schema": chat.parameters(f)}
            for f in asked.functions
        ]
        choice = asked.choice
        if isinstance(choice, str):
            choice = chat.given(
                type="tool" if asked.tool else choice.replace("required", "any"), name=asked.tool
            )
        form = asked.schema and {
            "type": "json_schema",
            "schema": chat.without_lengths(asked.schema),
        }
        return (
            chat.given(
                model=asked.model,
                max_tokens=asked.limit or MAX_TOKENS,
                system="\n\n".join(asked.system),
                messages=chat.alternating(list(map(_turn, asked.turns)), "content"),
                stop_sequences=asked.stop,
                tools=tools + asked.own_tools,
                tool_choice=choice,
                output_config=chat.given(format=form) | asked.rest.pop("output_config", {}),
            )
            | asked.rest
        )

    def decode(self, operation: Operation, reply: Any) -> Any:
        blocks = reply["content"]
        return chat.completion(
            reply,
            reply.get("model"),
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            _FINISHES.get(reply["stop_reason"], "stop"),
            tool_calls=[
                chat.tool_call(block["id"], block["name"], block["input"])
                for block in blocks
                if block["type"] == "tool_use"
            ],
            # A turn that called a tool must be sent back with them.
            thinking_blocks=[block for block in blocks if block["type"].endswith("thinking")],
        )


def _turn(message: Body) -> tuple[str, list[Body]]:
    blocks = list(map(_block, chat.parts(message)))
    if message["role"] == "tool":
        return "user", [
            {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}
        ]
    uses = [
        {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}
        for call, name, arguments in chat.calls(message)
    ]
    return message["role"], [*message.get("thinking_blocks", ()), *blocks, *uses]


def _block(part: Body) -> Body:
    if (found := chat.attachment(part)) is None:
        return part
    kind, data = found
    source = (
        {"type": "base64", "media_type": kind, "data": data}
        if kind
        else {"type": "url", "url": data}
    )
    return {"type": "document" if "file" in part else "image", "source": source}

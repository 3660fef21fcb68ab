"""Amazon Bedrock. We call Converse; an application may also invoke a model in its maker's form."""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.models.providers import chat
from pytest_llmeval.models.providers.anthropic import Anthropic
from pytest_llmeval.models.providers.base import Provider, Recognised, merged, number, sdk
from pytest_llmeval.models.providers.openai import OpenAI
from pytest_llmeval.models.request import Body, Operation, Target, Tokens

_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "malformed_model_output": "error",
    "malformed_tool_use": "error",
}
# The names of the tokens in, out, read from the cache and written to it. The first are billed.
_COUNTS = (
    (
        "inputTokenCount",
        "outputTokenCount",
        "cacheReadInputTokenCount",
        "cacheWriteInputTokenCount",
    ),
    tuple(
        f"x-amzn-bedrock-{kind}-token-count"
        for kind in ("input", "output", "cache-read-input", "cache-write-input")
    ),
    ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),
    ("inputTextTokenCount", "", "", ""),
    ("prompt_token_count", "generation_token_count", "", ""),
)


class Bedrock(Provider):
    name, title, price_list = "bedrock", "Amazon Bedrock", "aws"
    key_names = ("AWS_BEARER_TOKEN_BEDROCK",)
    address_name = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    paths = re.compile(
        r"/model/(?P<model>.+)/(?P<method>converse(-stream)?|invoke(-with-response-stream)?|count-tokens)$"
        r"|/(?P<managed>retrieveAndGenerate(Stream)?|agents/\w+/agentAliases/\w+/sessions/[^/]+/text)$"
    )
    closing = re.compile(rb"\x0bmessageStop")

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        if path["managed"]:
            return Recognised(path[0], "a Bedrock agent or knowledge base", billing="opaque")
        model, method = unquote(path["model"]), path["method"]
        signed = "/bedrock/" in headers.get("authorization", "") or "bedrock" in headers.get(
            "host", ""
        )
        if not (signed or re.match(r"arn:|[\w-]+\.[a-z]", model)):  # most ids name their maker
            return None
        billing: Any = "free" if method == "count-tokens" else "tokens"
        return Recognised(f"/model/{model}/{method}", model, method.endswith("stream"), billing)

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        """It names no served model: the id that was asked for says more about the price."""
        reply, counts = merged(events, "usage", ("metadata",))
        counts |= reply | reply.get("amazon-bedrock-invocationMetrics", {})
        native = (
            Anthropic().usage(events)[1] if "input_tokens" in counts else OpenAI().usage(events)[1]
        )
        for names in _COUNTS:
            if names[0] in counts:
                given, written, read, kept = (number(counts, name) for name in names)
                if native and not (read or kept):
                    read, kept = native.cache_read, native.cache_write
                read, kept = (
                    read or number(counts, _COUNTS[0][2]),
                    kept or number(counts, _COUNTS[0][3]),
                )
                return None, Tokens(
                    given + read + kept, written, read, kept, native.cache_write_1h if native else 0
                )
        return None, native

    def address(self, model: ModelSettings) -> str:
        given = super().address(model) or os.environ.get("AWS_ENDPOINT_URL", "").rstrip("/")
        region = None if given else _region(given)
        return given or (f"https://bedrock-runtime.{region}.amazonaws.com" if region else "")

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def credentials(self, model: ModelSettings) -> tuple[str, ...]:
        errors = sdk("botocore.exceptions", "bedrock", self.key_names[0])
        try:
            session = _session(
                tuple(sorted(kv for kv in os.environ.items() if kv[0].startswith("AWS_")))
            )
            if (found := session.get_credentials()) is None:
                raise errors.NoCredentialsError
            frozen = found.get_frozen_credentials()
        except (errors.BotoCoreError, errors.ClientError) as error:
            raise InputError(
                f"AWS gave no credentials ({error}). Sign in, or export {self.key_names[0]}."
            ) from None
        if not (region := _region(self.address(model))):
            raise InputError("AWS_REGION is not set. Export the region to sign requests for.")
        return frozen.secret_key, frozen.token or "", frozen.access_key, region

    def signed(self, target: Target, url: str, data: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        secret, token, access, region = target.credentials
        request = AWSRequest("POST", url, data=data)
        signer = SigV4Auth(Credentials(access, secret, token or None), "bedrock", region)
        signer.add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def batch(self, model: ModelSettings) -> int:
        return 64 if "cohere." in model.name else 1

    def path(self, operation: Operation, model: str, address: str) -> str:
        return f"/model/{quote(model, safe='')}/{'converse' if operation == 'chat' else 'invoke'}"

    def encode(self, operation: Operation, body: Body, address: str) -> Body:
        if operation != "chat":
            rest = {name: value for name, value in body.items() if name not in ("model", "input")}
            if "cohere." in body["model"]:
                return {"texts": body["input"], "input_type": "search_document"} | rest
            return {"inputText": body["input"][0]} | rest
        asked = chat.Chat(body)
        inference = chat.given(
            maxTokens=asked.limit,
            temperature=asked.rest.pop("temperature", None),
            topP=asked.rest.pop("top_p", None),
            stopSequences=asked.stop,
        )
        specs = [
            chat.given(
                name=f["name"],
                description=f.get("description"),
                inputSchema={"json": chat.parameters(f)},
            )
            for f in asked.functions
        ]
        choices: Body = {"auto": {"auto": {}}, "required": {"any": {}}}
        choice = {"tool": {"name": asked.tool}} if asked.tool else choices.get(str(asked.choice))
        tools = (
            []
            if asked.choice == "none"
            else [{"toolSpec": spec} for spec in specs] + asked.own_tools
        )
        schema = asked.schema and {
            "name": "reply",
            "schema": json.dumps(chat.without_lengths(asked.schema)),
        }
        form = schema and {"type": "json_schema", "structure": {"jsonSchema": schema}}
        return (
            chat.given(
                system=[{"text": text} for text in asked.system],
                messages=chat.alternating(list(map(_turn, asked.turns)), "content"),
                inferenceConfig=inference | asked.rest.pop("inferenceConfig", {}),
                toolConfig=chat.given(tools=tools, toolChoice=choice),
                outputConfig=chat.given(textFormat=form) | asked.rest.pop("outputConfig", {}),
            )
            | asked.rest
        )

    def decode(self, operation: Operation, reply: Any) -> Any:
        if operation != "chat":
            vectors = reply.get("embeddings") or [reply["embedding"]]
            return chat.embeddings(vectors["float"] if isinstance(vectors, dict) else vectors)
        blocks = reply["output"]["message"]["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        return chat.completion(
            reply,
            None,
            "".join(block.get("text", "") for block in blocks),
            _FINISHES.get(reply["stopReason"], "stop"),
            tool_calls=[
                chat.tool_call(use["toolUseId"], use["name"], use["input"]) for use in uses
            ],
            thinking_blocks=[block for block in blocks if "reasoningContent" in block],
        )


@cache
def _session(environment: object) -> Any:
    """One for each state of the AWS_ variables, which a fixture may set."""
    return sdk("botocore.session", "bedrock", "AWS_REGION").get_session()


def _region(address: str) -> str | None:
    if named := re.search(r"bedrock-runtime[\w-]*\.([\w-]+)\.", address):
        return named[1]
    given = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return given or _session(os.environ.get("AWS_PROFILE")).get_config_variable("region")


def _turn(message: Body) -> tuple[str, list[Body]]:
    blocks = [_block(part, n) for n, part in enumerate(chat.parts(message), 1)]
    if message["role"] == "tool":
        return "user", [{"toolResult": {"toolUseId": message["tool_call_id"], "content": blocks}}]
    uses = [
        {"toolUse": {"toolUseId": call["id"], "name": name, "input": arguments}}
        for call, name, arguments in chat.calls(message)
    ]
    return message["role"], [*message.get("thinking_blocks", ()), *blocks, *uses]


def _block(part: Body, place: int) -> Body:
    if (found := chat.attachment(part)) is None:
        return {"text": part["text"]} if "text" in part else part
    kind, data = found
    if kind is None:
        raise ValueError("Bedrock fetches no URL. Give the file itself")
    block = {"format": kind.partition("/")[2], "source": {"bytes": data}}
    return (
        {"document": block | {"name": f"document {place}"}} if "file" in part else {"image": block}
    )

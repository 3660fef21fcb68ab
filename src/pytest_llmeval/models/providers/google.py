"""Gemini, through Google's own API or Vertex AI."""

import json
import mimetypes
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.models.providers import chat
from pytest_llmeval.models.providers.base import Provider, Recognised, merged, number, sdk, text_in
from pytest_llmeval.models.request import Body, Operation, Tokens

_FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FINISHES = {"STOP": "stop", "MAX_TOKENS": "length"} | dict.fromkeys(_FILTERED, "content_filter")
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_CONFIG = {"temperature": "temperature", "top_p": "topP", "top_k": "topK", "seed": "seed"}


class Google(Provider):
    name, title, price_list = "google", "Gemini", "google"
    key_names = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    address_name = "GOOGLE_GEMINI_BASE_URL"
    default_address = "https://generativelanguage.googleapis.com"
    paths = re.compile(
        r"/(?:models|tunedModels)/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent"
        r"|embedContent|batchEmbedContents|predict|countTokens)$"
        r"|/endpoints/(?P<tuned>\d+):(?:generateContent|streamGenerateContent)$|/interactions$"
    )
    closing = re.compile(rb'"finishReason"|"interaction\.completed"')

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        model = path["model"] or path["tuned"]
        if path["method"] == "predict" and not (
            "x-goog-api-key" in headers or "/publishers/" in path.string
        ):
            return None  # TensorFlow Serving has the same route
        if model:
            free = path["method"] == "countTokens"
            return Recognised(path[0], model, ":stream" in path[0], "free" if free else "tokens")
        model = text_in(body, "model") or text_in(body, "agent")
        return (
            Recognised(path[0], model, bool(body.get("stream")))
            if model and "input" in body
            else None
        )

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        reply, counts = merged(events, "usageMetadata")
        if "promptTokenCount" in counts:
            return text_in(reply, "modelVersion"), Tokens(
                number(counts, "promptTokenCount", "toolUsePromptTokenCount"),
                number(counts, "candidatesTokenCount", "thoughtsTokenCount"),
                number(counts, "cachedContentTokenCount"),
            )
        reply, counts = merged(events, "usage", ("interaction",))
        if "total_input_tokens" in counts:
            return text_in(reply, "model"), Tokens(
                number(counts, "total_input_tokens", "total_tool_use_tokens"),
                number(counts, "total_output_tokens", "total_thought_tokens"),
                number(counts, "total_cached_tokens"),
            )
        match reply:
            case {"predictions": [{"embeddings": {"statistics": _}}, *_] as rows}:
                return None, Tokens(
                    int(sum(r["embeddings"]["statistics"]["token_count"] for r in rows)), 0
                )
        return None, None

    def address(self, model: ModelSettings) -> str:
        if not _on_vertex():
            given = super().address(model)
            return given if re.search(r"/v1\w*(/|$)", given) else f"{given}/v1beta"
        region = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        host = "aiplatform" if region == "global" else f"{region}-aiplatform"
        root = (
            model.base_url
            or os.environ.get("GOOGLE_VERTEX_BASE_URL")
            or f"https://{host}.googleapis.com"
        )
        project = os.environ.get("GOOGLE_CLOUD_PROJECT")  # an express key needs none
        place = f"/projects/{project}/locations/{region}" if project else ""
        return f"{root.rstrip('/')}/v1{place}{_PUBLISHER}"

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def credentials(self, model: ModelSettings) -> tuple[str, ...] | None:
        if not _on_vertex():
            return None
        auth = sdk("google.auth", "google", self.key_names[0])
        try:
            if not (found := _default_credentials(auth)).valid:
                found.refresh(
                    sdk("google.auth.transport.requests", "google", self.key_names[0]).Request()
                )
        except auth.exceptions.GoogleAuthError as error:
            raise InputError(
                f"Google gave no credentials ({error}). Sign in with "
                "`gcloud auth application-default login`."
            ) from None
        return (found.token,)

    def batch(self, model: ModelSettings) -> int:
        return 1 if _on_vertex() else 64  # there Gemini's embedding models take one text

    def path(self, operation: Operation, model: str, address: str) -> str:
        embed = "predict" if address.endswith(_PUBLISHER) else "batchEmbedContents"
        method = "generateContent" if operation == "chat" else embed
        return f"/models/{model.removeprefix('models/')}:{method}"

    def encode(self, operation: Operation, body: Body, address: str) -> Body:
        if operation != "chat":
            return _embedding(dict(body), address.endswith(_PUBLISHER))
        asked = chat.Chat(body)
        config = {theirs: asked.rest.pop(ours) for ours, theirs in _CONFIG.items() if ours in body}
        config |= chat.given(
            maxOutputTokens=asked.limit,
            stopSequences=asked.stop,
            responseMimeType="application/json" if asked.wants_json else None,
            responseJsonSchema=asked.schema,
        )
        functions = [
            chat.given(
                name=f["name"],
                description=f.get("description"),
                parametersJsonSchema=f.get("parameters"),
            )
            for f in asked.functions
        ]
        mode = chat.given(
            mode=_MODES.get(str(asked.choice)), allowedFunctionNames=asked.tool and [asked.tool]
        )
        names = {call["id"]: name for turn in asked.turns for call, name, _ in chat.calls(turn)}
        return (
            chat.given(
                systemInstruction=chat.given(parts=[{"text": text} for text in asked.system]),
                contents=chat.alternating([_turn(turn, names) for turn in asked.turns], "parts"),
                tools=[{"functionDeclarations": functions}] * bool(functions) + asked.own_tools,
                toolConfig=chat.given(functionCallingConfig=mode),
                generationConfig=config | asked.rest.pop("generationConfig", {}),
            )
            | asked.rest
        )

    def decode(self, operation: Operation, reply: Any) -> Any:
        if operation != "chat":
            rows = reply.get("embeddings") or [row["embeddings"] for row in reply["predictions"]]
            return chat.embeddings([row["values"] for row in rows])
        if reply.get("promptFeedback", {}).get("blockReason"):
            return chat.completion(reply, reply.get("modelVersion"), "", "content_filter")
        candidate = reply["candidates"][0]
        parts = candidate.get("content", {}).get("parts", [])
        return chat.completion(
            reply,
            reply.get("modelVersion"),
            "".join(part.get("text", "") for part in parts if not part.get("thought")),
            _FINISHES.get(candidate["finishReason"], "error"),
            tool_calls=[
                chat.tool_call(
                    call.get("id") or f"call_{n}",
                    call["name"],
                    call.get("args"),
                    thought_signature=part.get("thoughtSignature"),  # it must be sent back
                )
                for n, part in enumerate(parts)
                if (call := part.get("functionCall"))
            ],
        )


_PUBLISHER = "/publishers/google"


def _on_vertex() -> bool:
    given = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE") or os.environ.get(
        "GOOGLE_GENAI_USE_VERTEXAI"
    )
    return (given or "").lower() in ("true", "1")


@cache
def _default_credentials(auth: Any) -> Any:
    return auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]


def _embedding(rest: Body, vertex: bool) -> Body:
    model, texts = rest.pop("model").removeprefix("models/"), rest.pop("input")
    rest = chat.given(outputDimensionality=rest.pop("dimensions", None)) | rest
    if vertex:
        return chat.given(instances=[{"content": text} for text in texts], parameters=rest)
    each = ({"model": f"models/{model}", "content": {"parts": [{"text": text}]}} for text in texts)
    return {"requests": [request | rest for request in each]}


def _turn(message: Body, names: dict[str, str]) -> tuple[str, list[Body]]:
    if message["role"] == "tool":
        said = "".join(part.get("text") or json.dumps(part) for part in chat.parts(message))
        result = {"name": names[message["tool_call_id"]], "response": {"output": said}}
        return "user", [{"functionResponse": result}]
    calls = [
        chat.given(
            functionCall={"name": name, "args": given},
            thoughtSignature=call.get("thought_signature"),
        )
        for call, name, given in chat.calls(message)
    ]
    return "model" if message["role"] == "assistant" else "user", [
        *map(_part, chat.parts(message)),
        *calls,
    ]


def _part(part: Body) -> Body:
    if (found := chat.attachment(part)) is None:
        return {"text": part["text"]} if "text" in part else part
    kind, data = found
    if kind:
        return {"inlineData": {"mimeType": kind, "data": data}}
    return {"fileData": chat.given(fileUri=data, mimeType=mimetypes.guess_type(data)[0])}

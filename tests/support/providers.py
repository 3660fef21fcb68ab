"""Each provider's protocol on the simulated endpoint, and the environments with the real SDKs."""

import json
import os

import pytest

from support.endpoint import Http, completion
from support.project import REPOSITORY

MODELS = {
    "openai": "gpt-4o-mini",
    "azure": "gpt-4o-mini",
    "anthropic": "claude-haiku-4-5",
    "google": "gemini-2.5-flash",
    "bedrock": "amazon.nova-micro-v1:0",
}
KEYS = {
    "OPENAI_API_KEY": "sk-test-0123456789",
    "AZURE_OPENAI_API_KEY": "azure-key-0123456789",
    "ANTHROPIC_API_KEY": "anthropic-key-0123456789",
    "GOOGLE_API_KEY": "google-key-0123456789",
    "AWS_BEARER_TOKEN_BEDROCK": "bedrock-key-0123456789",
}
NO_KEYS = dict.fromkeys(KEYS)
_ADDRESSES = "AZURE_OPENAI_ENDPOINT ANTHROPIC_BASE_URL GOOGLE_GEMINI_BASE_URL GOOGLE_VERTEX_BASE_URL AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
_OFFLINE = {
    "AWS_ACCESS_KEY_ID": "AKIDTESTONLY",
    "AWS_SECRET_ACCESS_KEY": "aws-secret-0123456789",
    "AWS_REGION": "eu-west-1",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",  # and so no managed identity is looked for
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
}


def point_at_loopback(project):
    root = project.endpoint.url.removesuffix("/v1")
    project.env |= KEYS | _OFFLINE | dict.fromkeys(_ADDRESSES.split(), root)
    project.env |= {"HOME": str(project.root)}


def python_with(project, name):
    """Runs the Python of an environment that `.ci/setup/sdks.sh` makes."""
    python = REPOSITORY / ".ci" / "tools" / name / "bin" / "python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing")
    point_at_loopback(project)
    source = {"PYTHONPATH": REPOSITORY / "src", "AWS_BEARER_TOKEN_BEDROCK": None}
    return lambda *arguments, **env: project.run(python, *arguments, **source | env)


def protocol(path):
    marks = {"/messages": "anthropic", "enerateContent": "google", "/converse": "bedrock"}
    return next((name for mark, name in marks.items() if mark in path), "openai")


def reply(path, text="", ending="stop", call=None):
    """100 tokens in and 20 out. `ending` is stop, length or refusal; `call` a name and arguments."""
    at = ("stop", "length", "refusal").index(ending)
    match protocol(path):
        case "anthropic":
            content = [{"type": "text", "text": text}] * bool(text)
            if call:
                content += [{"type": "tool_use", "id": "t1", "name": call[0], "input": call[1]}]
            why = "tool_use" if call else ("end_turn", "max_tokens", "refusal")[at]
            head = {"id": "m", "type": "message", "role": "assistant", "model": "sim"}
            usage = {"input_tokens": 100, "output_tokens": 20}
            return Http(200, head | {"content": content, "stop_reason": why, "usage": usage})
        case "google":
            parts = [{"text": text}]
            if call:
                called = {"name": call[0], "args": call[1]}
                parts = [{"functionCall": called, "thoughtSignature": "c2ln"}]
            why = ("STOP", "MAX_TOKENS", "SAFETY")[at]
            candidate = {"content": {"role": "model", "parts": parts}, "finishReason": why}
            usage = {"promptTokenCount": 100, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}
            return Http(200, {"candidates": [candidate], "usageMetadata": usage})
        case "bedrock":
            use = call and {"toolUse": {"toolUseId": "t1", "name": call[0], "input": call[1]}}
            message = {"role": "assistant", "content": [use or {"text": text}]}
            why = "tool_use" if call else ("end_turn", "max_tokens", "content_filtered")[at]
            usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
            return Http(200, {"output": {"message": message}, "stopReason": why, "usage": usage})
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        calls = [{"id": "t1", "type": "function", "function": function}]
        answer = completion(None, "tool_calls", tool_calls=calls)
    else:
        answer = completion(text, ("stop", "length", "content_filter")[at])
    answer.body |= {"object": "chat.completion", "created": 1}
    answer.body["usage"]["total_tokens"] = 120
    return answer


def error(path, status, message, **more):
    match protocol(path):
        case "anthropic":
            body = {"type": "error", "error": {"type": "api_error", "message": message}}
        case "bedrock":
            body = {"message": message}
        case _:
            body = {"error": {"code": status, "message": message, **more}}
    return Http(status, body, {"retry-after-ms": 1} if status >= 500 else {})


def as_stream(whole):
    """An OpenAI reply as its chunks."""
    (choice,) = whole.body["choices"]
    calls = [call | {"index": 0} for call in choice["message"].get("tool_calls", ())]
    head = whole.body | {"object": "chat.completion.chunk", "usage": None}
    chunks = [
        head
        | {"choices": [{"index": 0, "delta": choice["message"] | {"tool_calls": calls or None}}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        head | {"choices": [], "usage": whole.body["usage"]},
    ]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Http(200, f"{events}data: [DONE]\n\n", {"content-type": "text/event-stream"})

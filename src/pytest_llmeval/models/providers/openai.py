"""OpenAI's protocol, which Azure and most other providers and gateways speak too."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar
from urllib.parse import unquote

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.models.providers import chat
from pytest_llmeval.models.providers.base import (
    Provider,
    Recognised,
    custom_headers,
    merged,
    number,
    sdk,
    text_in,
)
from pytest_llmeval.models.request import Body, Operation, Tokens


class OpenAI(Provider):
    name, title, price_list = "openai", "OpenAI", "openai"
    key_names: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    address_name, default_address = "OPENAI_BASE_URL", "https://api.openai.com/v1"
    paths = re.compile(
        r"/(chat/completions|completions|responses(/compact)?|embeddings"
        r"|(?P<free>moderations|responses/input_tokens)"
        r"|(?P<media>images/(generations|edits|variations)|audio/(speech|transcriptions|translations)))$"
    )
    closing = re.compile(rb'"finish_reason": ?"\w|"response\.(completed|incomplete)"|\[DONE]')
    last_event = re.compile(rb'^data: ?\[DONE]|"type": ?"response\.(completed|incomplete)"', re.M)

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        deployment = re.search(r"/openai/deployments/([^/]+)/", path.string)
        model = text_in(body, "model") or (deployment and unquote(deployment[1]))
        if path["free"]:
            return (
                Recognised(path[0], model or path["free"], billing="free")
                if "input" in body
                else None
            )
        if path["media"] and "multipart/" in headers.get("content-type", ""):
            return Recognised(path[0], path["media"], billing="opaque")
        if not model and path[0] == "/responses" and "prompt" in body:  # it names the model
            model = "a stored prompt"
        seen = Recognised(path[0], model, bool(body.get("stream"))) if model else None
        if seen and deployment:  # which decides what answers, whatever model the body names
            return seen._replace(path=f"/{deployment[1]}{path[0]}", former_path=path[0])
        return seen

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        reply, counts = merged(events, "usage", ("response", "x_groq"))
        given = counts.get("prompt_tokens", counts.get("input_tokens"))
        if type(given) is not int:
            return text_in(reply, "model"), None
        written = number(counts, "completion_tokens") or number(counts, "output_tokens")
        # Some providers count reasoning in the total alone.
        written = max(written, number(counts, "total_tokens") - given)
        details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
        read, kept = number(details, "cached_tokens"), number(details, "cache_write_tokens")
        return text_in(reply, "model"), Tokens(given, written, read, kept)

    def asking_usage(self, seen: Recognised, body: Body) -> Body | None:
        options = body.get("stream_options") or {}
        if seen.streams and seen.path.endswith("completions") and not options.get("include_usage"):
            return body | {"stream_options": options | {"include_usage": True}}
        return None

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        named = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
        headers = {name: os.environ[given] for name, given in named.items() if given in os.environ}
        return (
            headers | {"authorization": f"Bearer {key}"} | custom_headers("OPENAI_CUSTOM_HEADERS")
        )

    def path(self, operation: Operation, model: str, address: str) -> str:
        return "/chat/completions" if operation == "chat" else "/embeddings"

    def decode(self, operation: Operation, reply: Any) -> Any:
        if operation == "chat" and is_filtered(reply):
            return chat.completion(reply, None, "", "content_filter")
        if operation == "chat" and reply["choices"][0].get("finish_reason") in _GAVE_OUT:
            raise LookupError(reply["choices"][0]["finish_reason"])
        return reply


_GAVE_OUT = ("insufficient_system_resource",)  # DeepSeek's


def is_filtered(reply: Any) -> bool:
    """Azure refuses a prompt with a 400, where others give a reply that says so."""
    error = reply.get("error") if isinstance(reply, dict) else None
    return isinstance(error, dict) and error.get("code") == "content_filter"


class Azure(OpenAI):
    """A model's name is that of its deployment."""

    name, title, price_list = "azure", "Azure OpenAI", "azure"
    key_names = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    address_name, default_address = "AZURE_OPENAI_ENDPOINT", ""

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        marked = "api-key" in headers or "AzureOpenAI" in headers.get("user-agent", "")
        if (
            marked
            or "/openai/deployments/" in path.string
            or ".azure.com" in headers.get("host", "")
        ):
            return super().recognise(path, headers, body)
        return None

    def address(self, model: ModelSettings) -> str:
        given = super().address(model)
        return f"{given}/openai/v1" if re.fullmatch(r"\w+://[^/]+", given) else given

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        return (
            {"authorization": f"Bearer {key}"}
            if key_name == self.key_names[1]
            else {"api-key": key}
        )

    def credentials(self, model: ModelSettings) -> tuple[str, ...]:
        tokens = _entra_tokens()
        try:
            return (tokens(),)
        except sdk("azure.core.exceptions", "azure", self.key_names[0]).AzureError:
            raise InputError(
                f"{self.key_names[0]} is not set, and Microsoft Entra ID gave no token. Export "
                "the key, or run `az login`."
            ) from None


@cache
def _entra_tokens() -> Any:
    identity = sdk("azure.identity", "azure", Azure.key_names[0])
    scope = "https://cognitiveservices.azure.com/.default"
    return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)


class Other(OpenAI):
    """The application's calls to Ollama's and Cohere's own routes, and to rerankers."""

    name, title, price_list = "other", "another provider", ""
    key_names = ()
    paths = re.compile(r"/(api/(chat|generate|embed)|v[12]/(chat|embed|rerank))$")

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        # The application's own service may have such a route too, and is no model.
        if _VENDOR_CLIENTS.search(headers.get("user-agent", "")) and (
            model := text_in(body, "model")
        ):
            return Recognised(path[0], model, bool(body.get("stream")))
        return None

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        reply, counts = merged(events, "usage", ("delta",))
        if "prompt_eval_count" in reply:
            return None, Tokens(number(reply, "prompt_eval_count"), number(reply, "eval_count"))
        billed = counts.get("billed_units") or {}
        if "input_tokens" in billed:
            return None, Tokens(number(billed, "input_tokens"), number(billed, "output_tokens"))
        return super().usage(events)


_VENDOR_CLIENTS = re.compile("ollama|cohere|litellm|voyage", re.I)

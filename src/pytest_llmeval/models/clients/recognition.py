"""Which of the application's HTTP requests go to a model. The others must cost next to nothing."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.outages import UNAVAILABLE
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.runtime.context import current

if TYPE_CHECKING:
    from pytest_llmeval.models.clients.exchange import Exchange

Contents = Callable[[], tuple[Mapping[Any, Any], object]]  # a request's headers and body
_SDKS = re.compile(r"^(Async)?(Azure|Bedrock)?(OpenAI|Anthropic)\w*/|^Agents/|google-genai-sdk/")


def recognise(method: str, url: str, contents: Contents) -> "Exchange | None":
    gateway = active()
    if method.upper() != "POST" and not gateway.replay:
        return None
    parts = urlsplit(url)
    paths = [(p, path) for p in PROVIDERS.values() if (path := p.paths.search(parts.path))]
    if not (paths or gateway.replay):
        return None
    named, content = contents()
    headers = {"host": parts.netloc} | {_text(k).lower(): _text(v) for k, v in named.items()}
    body = None
    if paths and isinstance(content, bytes | bytearray | str):
        with suppress(ValueError, RecursionError):
            body = json.loads(content)
    body = body if isinstance(body, dict) else {}
    for provider, path in paths if method.upper() == "POST" else ():
        if seen := provider.recognise(path, headers, body):
            from pytest_llmeval.models.clients.exchange import Exchange

            address = f"{parts.scheme}://{parts.netloc}{parts.path[: path.start()]}"
            return Exchange(gateway, provider, seen, address, headers, body)
    if gateway.replay and _SDKS.search(headers.get("user-agent", "")):
        gateway.stop(
            f"{method.upper()} {parts.path} cannot be replayed. Mock that call, or run without "
            "--llmeval-replay."
        )
    return None


def note_status(status: int, url: object) -> None:
    """Of any other request. A case that fails right after a 503 has met an outage."""
    if (trial := current()) and not trial.scoring:
        place = urlsplit(str(url)).netloc.rpartition("@")[2] if status in UNAVAILABLE else None
        trial.unavailable = place and f"{place} answered HTTP {status}"


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)

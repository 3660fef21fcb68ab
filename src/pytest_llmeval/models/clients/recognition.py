"""Which of the application's HTTP requests go to a model. The others must cost next to nothing."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.outages import UNAVAILABLE, is_broken_connection
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.runtime.context import FailedCall, own_trial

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
    readable = isinstance(body, dict)
    body = body if isinstance(body, dict) else {}
    for provider, path in paths if method.upper() == "POST" else ():
        if seen := provider.recognise(path, headers, body):
            from pytest_llmeval.models.clients.exchange import Exchange

            # Such as a file: two requests could not be told apart.
            seen = seen if readable else seen._replace(billing="opaque")
            address = f"{parts.scheme}://{parts.netloc}{parts.path[: path.start()]}"
            return Exchange(gateway, provider, seen, address, headers, body)
    if gateway.replay and _SDKS.search(headers.get("user-agent", "")):
        gateway.stop(
            f"{method.upper()} {parts.path} cannot be replayed. Mock that call, or run without "
            "--llmeval-replay."
        )
    return None


class Other:
    """Around a request that goes to no model, to note whether it met an outage.

    A thread of the application's, such as an exporter's, is no part of how the case answers.
    """

    status = 0

    def __init__(self, url: object) -> None:
        self._url = url

    def __enter__(self) -> "Other":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if (trial := own_trial.get()) is None or trial.scoring:
            return
        trial.unavailable = None
        if not (error or trial.outages or self.status in UNAVAILABLE):
            return
        host = urlsplit(str(self._url)).netloc.rpartition("@")[2]
        if self.status in UNAVAILABLE:
            trial.outages[host] = FailedCall(f"{host} answered HTTP {self.status}", False)
        elif error is None:
            trial.outages.pop(host, None)
        elif is_broken_connection(error):
            trial.unavailable = f"the connection to {host} failed"


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)

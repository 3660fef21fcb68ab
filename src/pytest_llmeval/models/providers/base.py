"""What an adapter does. Our own requests and replies have the form of OpenAI's chat completions."""

import importlib
import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.models.request import Body, Operation, Target, Tokens

# `free` is for counting tokens and moderation. `opaque` costs money, and cannot be read or stored.
Billing = Literal["tokens", "free", "opaque"]


class Recognised(NamedTuple):
    """A request of the application's that goes to a model."""

    path: str  # the end of the URL's path, which is the same behind any gateway
    model: str
    streams: bool = False
    billing: Billing = "tokens"
    former_path: str | None = None  # by which the recordings of 0.1.0 know it, if another


class Provider:
    name: ClassVar[str]
    title: ClassVar[str]
    price_list: ClassVar[str]  # its id in genai-prices
    key_names: ClassVar[tuple[str, ...]]  # variables, the usual one first
    address_name: ClassVar[str]  # likewise
    default_address: ClassVar[str] = ""
    paths: ClassVar[re.Pattern[str]]  # of the requests that it may recognise
    closing: ClassVar[re.Pattern[bytes]]  # in a stream: only its usage is yet to come
    last_event: ClassVar[re.Pattern[bytes] | None] = None

    def recognise(
        self, path: re.Match[str], headers: Mapping[str, str], body: Body
    ) -> Recognised | None:
        model = body.get("model")
        return (
            Recognised(path[0], model, bool(body.get("stream"))) if isinstance(model, str) else None
        )

    def usage(self, events: list[Body]) -> tuple[str | None, Tokens | None]:
        """The model that served a reply, and the tokens that it states."""
        raise NotImplementedError

    def asking_usage(self, seen: Recognised, body: Body) -> Body | None:
        """The request, changed so that its stream states its usage, where it would not."""
        return None

    @property
    def address_setting(self) -> str:
        """Where the user gives the address, for a message."""
        return f"base_url or {self.address_name}"

    def address(self, model: ModelSettings) -> str:
        chosen = model.base_url or os.environ.get(self.address_name) or self.default_address
        return chosen.strip().rstrip("/")

    def headers(self, key_name: str | None, key: str) -> dict[str, str]:
        raise NotImplementedError

    def credentials(self, model: ModelSettings) -> tuple[str, ...] | None:
        """From the provider's own chain, where no variable holds a key. Secrets come first."""
        return None

    def signed(self, target: Target, url: str, data: bytes) -> dict[str, str]:
        """The headers that `credentials` give a request."""
        return {"authorization": f"Bearer {target.credentials[0]}"}

    def batch(self, model: ModelSettings) -> int:
        """How many texts one request may embed."""
        return 64

    def path(self, operation: Operation, model: str, address: str) -> str:
        raise NotImplementedError

    def encode(self, operation: Operation, body: Body, address: str) -> Body:
        return body

    def decode(self, operation: Operation, reply: Any) -> Any:
        """It may raise LookupError, TypeError or AttributeError for a reply with no answer."""
        return reply


def merged(events: list[Body], field: str, within: tuple[str, ...] = ()) -> tuple[Body, Body]:
    """The last of each top-level value, and of each count in `field`: a stream spreads them."""
    reply: Body = {}
    counts: Body = {}
    for event in events:
        for part in (event, *map(event.get, within)):
            if isinstance(part, dict):
                reply |= {key: value for key, value in part.items() if value}
                if isinstance(found := part.get(field), dict):
                    counts |= {key: value for key, value in found.items() if value is not None}
    return reply, counts


def number(counts: Any, *names: str) -> int:
    """The sum of those that are there."""
    values = map(counts.get, names) if isinstance(counts, dict) else ()
    return sum(value for value in values if type(value) is int)


def text_in(reply: Body, name: str) -> str | None:
    return value if isinstance(value := reply.get(name), str) else None


def custom_headers(variable: str) -> dict[str, str]:
    """As the openai and anthropic packages read them: a `name: value` on each line."""
    lines = (line.partition(":") for line in os.environ.get(variable, "").split("\n"))
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def sdk(module: str, extra: str, instead: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{instead} is not set. Export it, or install llmeval's `{extra}` extra to sign in "
            "through the provider's own chain of credentials."
        ) from None

"""What passes between a case and the run's dispatcher about one call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

Body = dict[str, Any]
Operation = Literal["chat", "embeddings"]
SERVICE = "service"  # in the place of a provider: the application itself, behind HTTP
OURS = {"llmeval": True}  # marks a request of our own, which the hook on aiohttp lets pass


class Slot(NamedTuple):
    """The identity of one call."""

    test: str
    case: str
    trial: int
    key: str  # the request, the trial, and how often the trial has asked the same
    cache_key: str | None  # that and the endpoint; None where the cache is not to be used


class Tokens(NamedTuple):
    input: int  # with those that were read from the provider's cache, or written to it
    output: int  # with reasoning
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # those of `cache_write` that are kept for an hour


class Route(NamedTuple):
    """Where a call goes, which decides its limiter and its price."""

    provider: str
    address: str
    model: str


class Target(NamedTuple):
    """An endpoint that we call ourselves."""

    provider: str
    url: str
    key_name: str | None
    headers: tuple[tuple[str, str], ...]
    # From the provider's chain, where no key is among `headers`. For a service, its secrets.
    credentials: tuple[str, ...] = ()


class Fallback(NamedTuple):
    """A plainer form of a request, for an endpoint that rejects a feature."""

    feature: str
    words: tuple[str, ...]  # any of which the error holds
    form: Callable[[Body], Body]  # it is pickled, so no lambda
    note: str = ""  # what the summary says where a model lacks the feature


class Post(NamedTuple):
    target: Target
    route: Route
    operation: Operation
    body: Body  # in OpenAI's form
    fallbacks: tuple[Fallback, ...]
    judging: bool


class Asked(msgspec.Struct):
    """A request as a recording holds it, masked."""

    provider: str
    path: str
    body: Body


class Storage(NamedTuple):
    """How a run uses stored replies."""

    recordings: Callable[[], dict[Any, bytes]] | None = None  # the files that may answer a request
    only_those: bool = False  # a request that they do not hold is an error
    record: bool = False
    renew: bool = False  # the cache is written, and not read


class Entry(NamedTuple):
    """A reply to store."""

    slot: Slot
    reply: bytes
    reusable: bool  # it may answer a later request; if not, only a recording holds it
    request: Asked | None  # while recording


@dataclass
class Sent:
    reply: Any = None
    error: str | None = None  # why there is no reply
    body: Body | None = None  # as it was sent, where that is not the body as it was given
    retried: list[str] = field(default_factory=list)  # why, for each retry
    retries: int = 0  # less the 429s, which come from the eval's own pace

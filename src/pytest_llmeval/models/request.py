"""What passes between a case and the run's dispatcher about one call."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_llmeval.runs.records import Usage

Body = dict[str, Any]


class Slot(NamedTuple):
    """The identity of one call."""

    test: str
    case: str
    trial: int
    key: str  # the request, the trial, and how often the trial has asked the same
    cache_key: str | None  # that and the endpoint; None where the cache is not to be used


class Target(NamedTuple):
    url: str
    key_name: str | None
    headers: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, url: str, key: str, key_name: str | None) -> "Target":
        """With the headers that the openai package takes from the environment."""
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        custom = (line.split(":", 1) for line in lines if ":" in line)
        headers = {
            "accept": "application/json",
            "content-type": "application/json",
            "user-agent": "llmeval",
            "authorization": f"Bearer {key}",
            "openai-organization": os.environ.get("OPENAI_ORG_ID"),
            "openai-project": os.environ.get("OPENAI_PROJECT_ID"),
        } | {name.strip().lower(): value.strip() for name, value in custom}
        return cls(url, key_name, tuple((k, v) for k, v in headers.items() if v is not None))


class Fallback(NamedTuple):
    """A plainer form of a request, for an endpoint that rejects a feature."""

    feature: str
    words: tuple[str, ...]  # any of which the error holds
    form: Callable[[Body], Body]  # it is pickled, so no lambda


class Post(NamedTuple):
    target: Target
    model: str
    path: str
    body: Body
    fallbacks: tuple[Fallback, ...]
    judging: bool


@dataclass
class Sent:
    reply: Any = None
    usage: Usage = field(default_factory=Usage)  # of the reply
    error: str | None = None  # why there is no reply
    body: Body | None = None  # as it was sent, where that is a plainer form
    retried: list[str] = field(default_factory=list)  # why, for each retry
    retries: int = 0  # less the 429s, which come from the eval's own pace

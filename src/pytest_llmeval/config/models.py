"""The parts of the policy that say which models to call, and how."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

CacheMode = Literal["judges", "all", "off"]
IsolationMode = Literal["process", "thread"]
ProviderName = Literal["openai", "azure", "anthropic", "google", "bedrock"]
Dollars = Annotated[float, Meta(ge=0)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of the policy's sections."""


class ModelSettings(Section, frozen=True):
    """A model and its endpoint. The address and the key default to the provider's own variables."""

    name: Annotated[str, Meta(min_length=1)]
    base_url: Annotated[str, Meta(pattern="^https?://")] | None = None
    api_key_env: str | UnsetType | None = UNSET  # null for an endpoint with no key
    params: dict[str, Any] = {}
    provider: ProviderName = "openai"  # also for any compatible endpoint
    headers: dict[str, str] = {}  # for a gateway, with ${VARIABLE} for secrets


class Price(Section, frozen=True):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class Judging(Section, frozen=True):
    """A verdict less sure than these goes to `models.arbiter`, if set, and to the review queue."""

    arbiter_below: Annotated[float, Meta(ge=0, le=1)] = 0.7
    review_below: Annotated[float, Meta(ge=0, le=1)] = 0.8


class CallSettings(Section, frozen=True):
    models: dict[str, ModelSettings | Annotated[str, Meta(min_length=1)]] = {}
    prices: dict[str, Price] = {}
    cache: CacheMode = "judges"
    retries: Annotated[int, Meta(ge=0)] = 6
    max_spend: Dollars | None = None
    mask: list[str] = []  # regular expressions for more text to keep out of what is stored
    replay_ignore: list[str] = []  # the same for what may differ from a recorded request
    outages: list[str] = []  # names of the exceptions that leave a run unjudged
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = 300.0
    judging: Judging = Judging()

    def model(self, role: str, name: str | None = None) -> ModelSettings | None:
        """The model for a role, `app` or `judge`.

        `name` picks another: an entry of `models`, or else that model on the role's endpoint.
        """
        chosen = self.models.get(name or role) or self.models.get(role) or self.models.get("app")
        if isinstance(chosen, str):
            chosen = ModelSettings(chosen)
        if name and name not in self.models and name not in ("app", "judge"):
            return msgspec.structs.replace(chosen, name=name) if chosen else ModelSettings(name)
        if chosen and role == "judge" and not {name or role, role} & self.models.keys():
            return msgspec.structs.replace(chosen, params={})  # they are the application's
        return chosen

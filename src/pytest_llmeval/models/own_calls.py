"""A call that llmeval itself makes, for `llm`, a judge or embeddings."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import UNSET

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError, ModelError
from pytest_llmeval.files import excerpt
from pytest_llmeval.models.bodies import payload
from pytest_llmeval.models.call import Call, Queue
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.models.request import Body, Fallback, Operation, Post, Route, Target
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.records import Usage, total
from pytest_llmeval.runtime.context import everyone
from pytest_llmeval.tracing.copies import copied, deduplicated
from pytest_llmeval.tracing.spans import span

T = TypeVar("T")
ASKS = 3  # how often a model is asked for a reply that can be used
_MAKERS = {"claude": "anthropic", "gemini": "google"}
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "user-agent": "llmeval",
}


class UnusableReply(ModelError):
    """Every reply was refused by the caller. `raw` is the last of them."""

    def __init__(self, message: str, raw: Any) -> None:
        super().__init__(message)
        self.raw = raw


@dataclass(frozen=True)
class Request(Generic[T]):
    """Its body, and the response that it reads, have OpenAI's form whoever the provider is."""

    model: ModelSettings
    body: Body
    # Turns a response into the answer, or raises BadReply. It is told of the last chance.
    read: Callable[[Any, bool], T]
    operation: Operation = "chat"
    fallbacks: tuple[Fallback, ...] = ()


async def call(gateway: Gateway, request: Request[T]) -> tuple[T, Usage]:
    """Run it on the model loop."""
    gateway.check_running()
    body = copied(request.body)  # a snapshot: callers go on to extend their messages
    model, provider = request.model, PROVIDERS[request.model.provider]
    try:
        route = Route(provider.name, provider.address(model), model.name)
        path = provider.path(request.operation, model.name, "")
    except InputError as error:
        gateway.stop(str(error))
    with span(model.name, "model", body) as step:
        asking = _Asking(Call(gateway, route, path, body, step), request)
        try:
            return await asking.answer(), asking.usage
        finally:
            step.attributes["usage"] = asking.usage
            charge(asking.usage)


class _Asking(Generic[T]):
    def __init__(self, call: Call, request: Request[T]) -> None:
        self._call, self._request, self._gateway = call, request, call.gateway
        self.usage = Usage()

    async def answer(self) -> T:
        call = self._call
        if (stored := call.stored()) is not None:
            try:
                answer = self._read(stored, True)
            except BadReply as bad:
                if self._gateway.replay:
                    call.step.output = stored
                    raise UnusableReply(f"{call.route.model}: {bad}", stored) from None
            else:
                self._add(call.settle(stored, live=False))
                return answer
        asks = min(ASKS, self._gateway.settings.retries + 1)
        while True:
            reply, asks = await self._send(), asks - 1
            try:
                answer = self._read(reply, not asks)
            except BadReply as bad:
                usage = call.settle(reply, live=True, usable=None if asks else False)
                # It was paid for, but it is not what the application costs.
                self._add(Usage(spend=usage.spend, retries=1) if asks else usage)
                if not asks:
                    raise UnusableReply(f"{call.route.model}: {bad}", reply) from None
                self._note_retries([str(bad)])
            else:
                self._add(call.settle(reply, live=True, usable=True))
                return answer

    def _read(self, reply: Any, last_chance: bool) -> T:
        try:
            response = self._call.provider.decode(self._request.operation, payload(reply))
        except (LookupError, TypeError, AttributeError):
            raise BadReply(f"the reply holds no answer: {excerpt(reply, 300)}") from None
        return self._request.read(response, last_chance)

    async def _send(self) -> Any:
        gateway, request, call = self._gateway, self._request, self._call
        with Queue() as queue, gateway.heeding_stop():
            try:
                target = _target(gateway, request.model, call.route)
            except InputError as error:
                gateway.stop(str(error))
            post = Post(
                target, call.route, request.operation, call.body, request.fallbacks, call.judging
            )
            sent = await gateway.dispatcher.send(post, queue.waits)
        call.step.input = deduplicated(sent.body) or call.body
        if sent.body and not call.judging:  # a stored reply's span has the request in this form
            call.step.attributes["given"] = {k: v for k, v in call.body.items() if k != "messages"}
        self._add(Usage(retries=sent.retries))
        self._note_retries(sent.retried)
        if sent.error:
            raise ModelError(gateway.masker.text(sent.error))
        return sent.reply

    def _note_retries(self, reasons: list[str]) -> None:
        if reasons:
            self._call.step.attributes.setdefault("retried", []).extend(reasons)

    def _add(self, usage: Usage) -> None:
        self.usage = total([self.usage, usage])
        self._call.note_billed(usage)


def _target(gateway: Gateway, model: ModelSettings, route: Route) -> Target:
    """Its key and headers as the environment has them now, which a fixture may have set."""
    provider, given = PROVIDERS[model.provider], model.api_key_env
    if not route.address:
        variable = "AWS_REGION" if provider.name == "bedrock" else provider.address_name
        raise InputError(f"{variable} is not set. Export it, or give {model.name} a base_url.")
    names = provider.key_names if given is UNSET else (given,) if given else ()
    name = next((name for name in names if os.environ.get(name, "").strip()), None)
    headers, credentials = provider.headers(name, _secret(gateway, name) if name else "none"), None
    if names and not name:
        with everyone:
            credentials = provider.credentials(model) if given is UNSET else None
        if not credentials:
            raise InputError(f"{names[0]} is not set. {_without_key(model)}")
        headers = {}
        for secret in credentials[:2]:
            gateway.masker.add(secret)
    for header, value in model.headers.items():
        headers[header.lower()] = re.sub(
            r"\$\{(\w+)\}", lambda found: _secret(gateway, found[1]), value
        )
    return Target(
        provider.name, route.address, name, tuple((_HEADERS | headers).items()), credentials or ()
    )


def _without_key(model: ModelSettings) -> str:
    maker = _MAKERS.get(model.name.partition("-")[0])
    if maker and model.provider == "openai" and not model.base_url:
        return (
            f"To call its own maker, write {{provider: {maker}, name: {model.name}}} in {POLICY}."
        )
    return (
        f"Export the key for {model.name} (any text, if the server needs none), or use recordings "
        "with --llmeval-replay."
    )


def _secret(gateway: Gateway, variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{variable} is not set, and the policy's `headers` name it. Export it.")
    if not value.isascii() or not value.isprintable():
        raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
    gateway.masker.add(value)
    return value

"""One model call from start to end: stored replies, the limiter, retries, usage and its span."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pytest_llmeval.errors import ModelError
from pytest_llmeval.files import plain
from pytest_llmeval.models.endpoint import Endpoint, Failure
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.models.settings import ModelSettings
from pytest_llmeval.runs.context import judging, off_the_clock
from pytest_llmeval.runs.deadlines import running
from pytest_llmeval.runs.records import Span, Usage, total
from pytest_llmeval.runs.tracing import span

T = TypeVar("T")
MAX_WAIT = 120.0  # seconds that one call may spend between its attempts
ASKS = 3  # how often a model is asked for a reply that can be used


class UnusableReply(ModelError):
    """Every reply was refused by the caller. `raw` is the last of them."""

    def __init__(self, message: str, raw: Any) -> None:
        super().__init__(message)
        self.raw = raw


@dataclass(frozen=True)
class Request(Generic[T]):
    model: ModelSettings
    body: dict[str, Any]
    # Turns a response into the answer, or raises BadReply. It is told of the last chance.
    read: Callable[[Any, bool], T]
    path: str = "/chat/completions"
    # Plainer forms of a request that an endpoint rejects: (feature, words in the error, form).
    fallbacks: tuple[tuple[str, tuple[str, ...], Callable[[dict[str, Any]], Any]], ...] = ()


async def call(gateway: Gateway, request: Request[T]) -> tuple[T, Usage]:
    """Run it on the model loop."""
    gateway.check_running()
    task = asyncio.current_task()
    assert task is not None
    gateway.calls.add(task)
    body = plain(request.body)  # a snapshot: callers go on to extend their messages
    try:
        with span(request.model.name, "model", body) as step:
            return await _Call(gateway, request, body, step).answer()
    finally:
        gateway.calls.discard(task)


class _Call(Generic[T]):
    def __init__(self, gateway: Gateway, request: Request[T], body: Any, step: Span) -> None:
        self.gateway, self.request, self.body, self.step = gateway, request, body, step
        self.name = request.model.name
        self.usage = Usage()
        self.dropped: set[str] = set()

    async def answer(self) -> tuple[T, Usage]:
        gateway, request = self.gateway, self.request
        slot = gateway.store.slot(request.model.url, request.path, self.body)
        try:
            if (stored := gateway.store.find(slot)) is not None:
                try:
                    answer = request.read(stored, True)
                except BadReply as bad:
                    if gateway.replay:
                        self.step.output = stored
                        raise UnusableReply(f"{self.name}: {bad}", stored) from None
                else:
                    self.step.output = stored
                    self.usage = gateway.meter(self.name, stored, live=False)
                    return answer, self.usage
            if gateway.replay:
                raise gateway.not_recorded(self.name)
            try:
                answer = await self._ask(gateway.endpoint(request.model))
            except UnusableReply as failure:
                gateway.store.keep_failure(slot, failure.raw)
                raise
            gateway.store.keep(slot, self.step.output)
            return answer, self.usage
        finally:
            self.step.attributes["usage"] = self.usage
            charge(self.usage)

    async def _ask(self, endpoint: Endpoint) -> T:
        retries = self.gateway.settings.retries
        asks = min(ASKS, retries + 1)
        failures, waited, answered = 0, 0.0, endpoint.answered
        while True:
            try:
                self.step.output = reply = await self._post(endpoint)
            except Failure as failure:
                if failure.kind == "rejected" and self._fall_back(endpoint, str(failure)):
                    continue
                progress, answered = endpoint.answered > answered, endpoint.answered
                # While others get through, a 429 says only that it was not this call's turn.
                queued = failure.kind == "limited" and progress and retries
                failures += not queued
                wait = failure.retry_after
                if wait is None:
                    wait = min(0.25 * 2 ** max(failures - 1, 0), 16) * random.uniform(0.5, 1)
                waited = wait if queued else waited + wait
                allowed = 1 if failure.kind == "unreachable" and not answered else retries
                final = failure.kind in ("fatal", "rejected")
                if final or failures > min(allowed, retries) or waited > MAX_WAIT:
                    raise self._give_up(endpoint, failure) from None
                self._note_retry(str(failure), counts=failure.kind != "limited")
                pause = asyncio.sleep(wait)
                await (_in_queue(pause) if failure.kind == "limited" else pause)
                continue
            usage = self.gateway.meter(self.name, reply, live=True)
            asks -= 1
            try:
                answer = self.request.read(reply, asks <= 0)
            except BadReply as bad:
                # It was paid for, but it is not what the application costs.
                self._add(Usage(spend=usage.spend) if asks > 0 else usage)
                if asks <= 0:
                    raise UnusableReply(f"{self.name}: {bad}", reply) from None
                self._note_retry(str(bad), counts=True)
            else:
                self._add(usage)
                return answer

    async def _post(self, endpoint: Endpoint) -> Any:
        await _in_queue(endpoint.limiter.acquire())
        try:
            if reason := endpoint.dead.get(None) or endpoint.dead.get(self.name):
                raise Failure("fatal", reason)
            self.gateway.before_paying(self.name)
            reply = await endpoint.post(self.request.path, self._plainest(endpoint))
            if self.request.path == "/chat/completions" and not _has_choice(reply):
                raise Failure("passing", f"{endpoint.name} sent a reply with no choices")
            endpoint.answered += 1
            endpoint.limiter.succeeded()
            return reply
        except Failure as failure:
            if failure.kind == "limited" and (failure.retry_after or 0) <= MAX_WAIT:
                endpoint.limiter.refused(failure.retry_after or 0.25)
            raise
        finally:
            endpoint.limiter.release()

    def _plainest(self, endpoint: Endpoint) -> Any:
        self.dropped = {f for model, f in endpoint.unsupported if model == self.name}
        body = self.body
        for feature, _, form in self.request.fallbacks:
            body = form(body) if feature in self.dropped else body
        self.step.input = body
        return body

    def _fall_back(self, endpoint: Endpoint, message: str) -> bool:
        for feature, words, _ in self.request.fallbacks:
            if feature not in self.dropped and any(word in message.lower() for word in words):
                endpoint.unsupported.add((self.name, feature))
                return True
        return False

    def _give_up(self, endpoint: Endpoint, failure: Failure) -> ModelError:
        message = self.gateway.masker.text(str(failure))
        if failure.kind == "limited" and (failure.retry_after or 0) > MAX_WAIT:
            message += f", for another {failure.retry_after:.0f} s"
        if failure.kind in ("fatal", "unreachable", "limited"):
            endpoint.dead[None if failure.kind == "unreachable" else self.name] = message
            # When a judge gives out midway, the other metrics are still worth having.
            if not judging.get() or not endpoint.answered:
                self.gateway.stop(message)
        return ModelError(message)

    def _note_retry(self, why: str, *, counts: bool) -> None:
        self.step.attributes.setdefault("retried", []).append(why)
        self.usage.retries += counts  # 429s come from the eval's own pace, not the application

    def _add(self, usage: Usage) -> None:
        self.usage = total([self.usage, usage])


async def _in_queue(turn: Awaitable[None]) -> None:
    """A wait that the eval's own pace caused is no latency, and brings no timeout nearer."""
    with off_the_clock(), running.get() or nullcontext():
        await turn


def _has_choice(reply: Any) -> bool:
    return isinstance(reply, dict) and bool(reply.get("choices"))

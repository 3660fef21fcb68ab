"""One model call as its case sees it: a stored reply or a live one, its usage and its span."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import ModelError
from pytest_llmeval.files import plain
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.models.request import Fallback, Post
from pytest_llmeval.runs.records import Span, Usage, total
from pytest_llmeval.runtime.context import current_deadline, is_judging, off_the_clock
from pytest_llmeval.tracing.spans import span

T = TypeVar("T")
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
    fallbacks: tuple[Fallback, ...] = ()


async def call(gateway: Gateway, request: Request[T]) -> tuple[T, Usage]:
    """Run it on the model loop."""
    gateway.check_running()
    body = plain(request.body)  # a snapshot: callers go on to extend their messages
    with span(request.model.name, "model", body) as step:
        return await _Call(gateway, request, body, step).answer()


class _Call(Generic[T]):
    def __init__(self, gateway: Gateway, request: Request[T], body: Any, step: Span) -> None:
        self.gateway, self.request, self.body, self.step = gateway, request, body, step
        self.name = request.model.name
        self.usage = Usage()

    async def answer(self) -> tuple[T, Usage]:
        gateway, request = self.gateway, self.request
        slot = gateway.slot(request.model.url, request.path, self.body)
        try:
            if (stored := gateway.find(slot)) is not None:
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
                answer = await self._ask()
            except UnusableReply as failure:
                gateway.keep(slot, failure.raw, usable=False)
                raise
            gateway.keep(slot, self.step.output)
            return answer, self.usage
        finally:
            self.step.attributes["usage"] = self.usage
            charge(self.usage)

    async def _ask(self) -> T:
        asks = min(ASKS, self.gateway.settings.retries + 1)
        while True:
            reply, usage = await self._send()
            asks -= 1
            try:
                answer = self.request.read(reply, asks <= 0)
            except BadReply as bad:
                # It was paid for, but it is not what the application costs.
                self._add(Usage(spend=usage.spend, retries=1) if asks > 0 else usage)
                if asks <= 0:
                    raise UnusableReply(f"{self.name}: {bad}", reply) from None
                self._note_retries([str(bad)])
            else:
                self._add(usage)
                return answer

    async def _send(self) -> tuple[Any, Usage]:
        gateway, request = self.gateway, self.request
        target = gateway.target(request.model)
        post = Post(target, self.name, request.path, self.body, request.fallbacks, is_judging())
        with _Queue() as queue, gateway.heeding_stop():
            sent = await gateway.dispatcher.send(post, queue.waits)
        self.step.input = sent.body or self.body
        self._add(Usage(retries=sent.retries))
        self._note_retries(sent.retried)
        if sent.error:
            raise ModelError(gateway.masker.text(sent.error))
        self.step.output = sent.reply
        gateway.note_model(self.name, sent.reply)
        return sent.reply, sent.usage

    def _note_retries(self, reasons: list[str]) -> None:
        if reasons:
            self.step.attributes.setdefault("retried", []).extend(reasons)

    def _add(self, usage: Usage) -> None:
        self.usage = total([self.usage, usage])


class _Queue:
    """A wait that the eval's own pace caused is no latency, and brings no timeout nearer."""

    def __init__(self) -> None:
        self._clocks = [clock for clock in (off_the_clock(), current_deadline()) if clock]
        self._held = ExitStack()

    def __enter__(self) -> "_Queue":
        self.waits(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._clocks = []  # a call that was cancelled may still be heard from
        self._held.close()

    def waits(self, waiting: bool) -> None:
        self._held.close()
        for clock in self._clocks if waiting else ():
            self._held.enter_context(clock)

"""One request of the application's own client, on the path of every model call.

It is written once, as a coroutine. For a synchronous client nothing in it suspends.
"""

import itertools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http.client import HTTPException
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.errors import ModelError
from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.models import bodies
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.call import Call, Queue
from pytest_llmeval.models.clients.answer import Answer, Send, blocking, completed
from pytest_llmeval.models.dispatcher import Ticket
from pytest_llmeval.models.failures import Failure, error_within, failure_of
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.outages import is_outage
from pytest_llmeval.models.providers.base import Provider, Recognised
from pytest_llmeval.models.request import Body, Route
from pytest_llmeval.models.retries import MAX_WAIT, Backoff
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import FailedCall, off_the_clock
from pytest_llmeval.tracing.spans import start_span

T = TypeVar("T")
Waiter = Callable[[Callable[[], Any]], Awaitable[Any]]  # runs a function that blocks
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token")
_tickets = itertools.count()


async def _here(work: Callable[[], T]) -> T:
    return work()


async def _in_thread(work: Callable[[], T]) -> T:
    import anyio.to_thread  # the application's loop may be trio's

    return await anyio.to_thread.run_sync(
        work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )


class Exchange:
    def __init__(
        self,
        gateway: Gateway,
        provider: Provider,
        seen: Recognised,
        address: str,
        headers: Mapping[str, str],
        body: Body,
    ) -> None:
        gateway.check_running()
        for name in _KEY_HEADERS:
            if not (key := headers.get(name, "")).startswith("AWS4-"):  # a signature, new each time
                gateway.masker.add(key.removeprefix("Bearer "))
        self._gateway, self._seen, self._provider = gateway, seen, provider
        route = Route(provider.name, address, seen.model)
        self._call = call = Call(
            gateway, route, seen.path, body, start_span(seen.model, "model", body)
        )
        self._ticket = Ticket(
            os.getpid(),
            next(_tickets),
            route._replace(model="") if seen.billing == "free" else route,
        )
        self._request = call.slot.key.partition("-")[0]
        self._trial, self._judging = call.trial, call.judging
        self._retry = int(bool(call.trial and self._request in call.trial.outages))
        # Unknown until the reply has ended, which the application may never read to.
        self._usage = Usage(calls=1, unmetered=1, cost=None, spend=None, retries=self._retry)
        self._changed = provider.asking_usage(seen, body)
        self._name = address.rpartition("@")[2]

    def run(self, send: Send) -> Answer:
        return completed(self._answer(send, _here))

    async def run_async(self, send: Send) -> Answer:
        return await self._answer(send, _in_thread)

    async def _answer(self, send: Send, wait_on: Waiter) -> Answer:
        if (reply := self._stored()) is not None:
            response = bodies.served(reply)
            if response.status < 300:
                self._begin()
                self._settle(reply, live=False)
            return _whole(response._replace(content=self._visible(response.content)))
        backoff = None
        while True:
            try:
                answered = await self._enter(wait_on)
                answer = await send(to_json(self._changed) if self._changed else None)
                if answer.status < 300 and (self._seen.streams or self._seen.billing == "opaque"):
                    self._leave(answered=True)
                    self._begin()
                    return _Stream(self, answer).answer()
                response = Response(answer.status, answer.headers, await _read_all(answer))
            except BaseException as error:
                self._leave()
                self.broke(error)
                raise
            if response.status < 300:
                self._begin()
                self.finish(response, self._ticket)
                return _whole(response, answer.original)
            failure = failure_of(
                response, self._name, "Check the application's key.", bool(answered)
            )
            backoff = backoff or Backoff(self._gateway.settings.retries, answered)
            if (wait := self._retry_in(response, failure, backoff)) is None:
                return _whole(response, answer.original)
            self._call.step.attributes.setdefault("retried", []).append(str(failure))
            with Queue():
                await wait_on(partial(threading.Event().wait, wait))

    def _stored(self) -> Any:
        try:
            if self._seen.billing != "opaque":
                return self._call.stored()
            if self._gateway.replay:
                raise ModelError(
                    f"a call to {self._seen.model} cannot be replayed. Mock it, or run without "
                    "--llmeval-replay."
                )
        except ModelError as error:  # an SDK would retry it, and call it a connection error
            self._gateway.stop(str(error))
        return None

    async def _enter(self, wait_on: Waiter) -> int:
        gateway = self._gateway
        with Queue(), gateway.heeding_stop():
            answered = gateway.dispatcher.enter(self._ticket, 0)
            while answered is None:
                answered = await wait_on(partial(gateway.dispatcher.enter, self._ticket, 1))
        return answered

    def _leave(self, *, answered: bool = False, refused: float | None = None) -> int | None:
        with off_the_clock():
            return self._gateway.dispatcher.leave(self._ticket, answered, refused)

    def _retry_in(self, response: Response, failure: Failure, backoff: Backoff) -> float | None:
        """We wait out a 429, which our own pace causes. The rest is the application's affair."""
        waits = failure.kind == "limited" and (failure.retry_after or 0) <= MAX_WAIT
        answered = self._leave(refused=failure.retry_after or 0.25 if waits else None)
        if self._changed and response.status in (400, 422):
            self._changed = None
            return 0
        if waits and answered is not None:
            if (wait := backoff.wait(failure, answered)) is not None:
                return wait
            self._gateway.dispatcher.give_up(self._ticket.route)
        if failure.kind == "rejected" and 400 <= response.status < 500:
            # The application may handle it, and a replay must then go alike.
            self._end_step(str(failure))
            self._keep(bodies.stored(response), usable=False)
        else:
            self._fail(failure, response.status >= 400)
        return None

    def _begin(self) -> None:
        if self._seen.billing != "free":
            charge(self._usage)
        if trial := self._trial:
            # One that can never work is behind a fallback, if another call has worked.
            kept = {
                key: why
                for key, why in trial.outages.items()
                if key != self._request and not why.lasting
            }
            trial.outages, trial.unavailable = kept, None

    def broke(self, error: BaseException) -> None:
        failure = Failure("passing", f"{type(error).__name__}: {error}")
        self._fail(failure, isinstance(error, OSError | HTTPException) or is_outage(error))

    def _fail(self, failure: Failure, outage: bool) -> None:
        self._end_step(str(failure))
        if self._retry and "usage" not in self._call.step.attributes:
            charge(Usage(retries=1))
        if self._trial:
            self._trial.take_back(self._request)
            if outage and not self._judging:
                self._trial.outages[self._request] = FailedCall(
                    str(failure), failure.kind == "fatal"
                )

    def finish(self, response: Response | None, ticket: Ticket | None = None) -> None:
        """With no `response`, the application has left its stream midway."""
        if response is None or self._seen.billing == "opaque":
            return self._end_step(None)
        reply = bodies.stored(response)
        events = bodies.events(reply)
        error = error_within(events)
        readable = events or "/audio/" in self._seen.path
        usable = bool(
            not error and readable and not (len(events) == 1 and events[0].get("choices") == [])
        )
        self._settle(reply, live=True, usable=usable or None, ticket=ticket)
        if not usable:
            empty = Failure(
                "passing", f"{self._name} sent a reply with no answer: {excerpt(reply)}"
            )
            self._fail(failure_of(error, self._name, "", True) if error else empty, True)
        return None

    def _settle(
        self, reply: Any, *, live: bool, usable: bool | None = None, ticket: Ticket | None = None
    ) -> None:
        if self._seen.billing == "free":
            self._call.step.output = reply
            if live:
                self._leave(answered=True)
                self._keep(reply, usable=bool(usable))
        else:
            usage = self._call.settle(reply, live=live, usable=usable, ticket=ticket)
            usage.retries, self._call.step.attributes["usage"] = self._retry, usage
            for name, value in msgspec.structs.asdict(usage).items():
                setattr(self._usage, name, value)
            if self._trial and not self._judging:
                self._call.note_billed(usage)
                self._trial.observed.append(self._usage)
        self._end_step(None)

    def _keep(self, reply: Any, *, usable: bool) -> None:
        if entry := self._call.entry(reply, usable):
            self._gateway.dispatcher.keep(entry)

    def _end_step(self, error: str | None) -> None:
        step = self._call.step
        step.error, step.seconds = error, round(time.time() - step.start, 6)

    def _visible(self, content: bytes) -> bytes:
        """Without the event of usage that only we asked for."""
        if not self._changed:
            return content
        events = (
            (event, b'"usage"' in event and bodies.data_of(event))
            for event in bodies.split_events(content)
        )
        return b"".join(
            event
            for event, data in events
            if not (data and data.get("usage") and not data.get("choices"))
        )

    def pass_on(self, content: bytes) -> tuple[bytes, bytes, bool]:
        """Of a stream's next bytes: what is passed on now, the rest, and whether it closes."""
        rest = bodies.split_events(content)[-1] if self._changed else b""
        now = content[: len(content) - len(rest)]
        return self._visible(now), rest, bool(self._provider.closing.search(now))


class _Stream:
    """Passes a body on as it comes, and finishes the call when it ends."""

    def __init__(self, exchange: Exchange, source: Answer) -> None:
        self._exchange, self._source = exchange, source
        self._seen: list[bytes] = []
        self._rest, self._ended = b"", False

    def answer(self) -> Answer:
        source = self._source
        return source._replace(
            headers=_decoded(source.headers, None), read=self._read, close=self._close
        )

    async def _read(self) -> bytes:
        ready, closing = b"", False
        # Many applications stop at the last of the text, so that waits here for the usage.
        while not self._ended and (closing or not ready):
            try:
                chunk = await self._source.read()
            except Exception as error:
                self._ended = True
                self._exchange.broke(error)
                raise
            if not chunk:
                self._ended, source = True, self._source
                self._exchange.finish(Response(source.status, source.headers, b"".join(self._seen)))
                return ready + self._rest
            self._seen.append(chunk)
            more, self._rest, closes = self._exchange.pass_on(self._rest + chunk)
            ready, closing = ready + more, closing or closes
        return ready

    async def _close(self) -> None:
        if not self._ended:
            self._ended = True
            self._exchange.finish(None)
        await self._source.close()


async def _read_all(answer: Answer) -> bytes:
    chunks = []
    try:
        while chunk := await answer.read():
            chunks.append(chunk)
    finally:
        await answer.close()
    return b"".join(chunks)


def _whole(response: Response, original: Any = None) -> Answer:
    headers, content = _decoded(response.headers, response.content), response.content
    return blocking(response.status, headers, iter([content]), lambda: None, original)._replace(
        content=content
    )


def _decoded(headers: dict[str, str], content: bytes | None) -> dict[str, str]:
    """The headers of a body that has been decompressed, and may have lost an event."""
    kept = {k: v for k, v in headers.items() if k not in ("content-encoding", "content-length")}
    if content is not None and "content-length" in headers:
        kept["content-length"] = str(len(content))
    return kept

"""One request of the application's own client, on the path of every model call.

It is written once, as a coroutine. For a synchronous client nothing in it suspends.
"""

import itertools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.errors import ModelError
from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.models import bodies
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.call import Call, Queue
from pytest_llmeval.models.clients.answer import (
    Answer,
    Headers,
    Send,
    blocking,
    completed,
    decompressed,
)
from pytest_llmeval.models.clients.stream import Stream, without_usage
from pytest_llmeval.models.dispatcher import Ticket
from pytest_llmeval.models.failures import Failure, error_within, failure_of
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.models.outages import is_broken_connection
from pytest_llmeval.models.providers.base import Provider, Recognised
from pytest_llmeval.models.request import Body, Route
from pytest_llmeval.models.retries import MAX_WAIT, Backoff
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import FailedCall, off_the_clock
from pytest_llmeval.tracing.copies import deduplicated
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
        route, body = Route(provider.name, address, seen.model), deduplicated(body)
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
            status, headers, content = bodies.served(reply)
            if status < 300:
                self._begin()
                self._settle(reply, live=False)
            return _whole(
                status, [*headers.items()], without_usage(content) if self._changed else content
            )
        backoff, wait = None, 0.0
        while True:
            answered = await self._turn(wait_on, wait)
            try:
                answer = await send(to_json(self._changed) if self._changed else None)
                if answer.status < 300 and (self._seen.streams or self._seen.billing == "opaque"):
                    self._leave(answered=True)
                    self._begin()
                    hidden = bool(self._changed)
                    return Stream(
                        answer, self._provider, hidden, self._finish, self._broke
                    ).answer()
                response = Response(answer.status, dict(answer.headers), await _read_all(answer))
            except BaseException as error:
                self._leave()
                self._broke(error)
                if not isinstance(error, Exception):  # it was cancelled, and may yet be billed
                    charge(self._usage)
                raise
            if response.status < 300:
                self._begin()
                self._finish(response, True, self._ticket)
                break
            failure = failure_of(
                response, self._name, "Check the application's key.", bool(answered)
            )
            backoff = backoff or Backoff(self._gateway.settings.retries, answered)
            if (again := self._retry_in(response, failure, backoff)) is None:
                break
            wait = again
            self._call.step.attributes.setdefault("retried", []).append(str(failure))
        return _whole(answer.status, answer.headers, response.content, answer.original)

    def _stored(self) -> Any:
        try:
            if self._seen.billing != "opaque":
                return self._call.stored(self._seen.former_path)
            if self._gateway.replay:
                raise ModelError(
                    f"a call to {self._seen.model} cannot be replayed. Mock it, or run without "
                    "--llmeval-replay."
                )
        except ModelError as error:  # an SDK would retry it, and call it a connection error
            self._gateway.stop(str(error))
        return None

    async def _turn(self, wait_on: Waiter, pause: float) -> int:
        """Wait out a pause and the queue. Returns how many requests the host has served."""
        gateway, waited = self._gateway, bool(pause)
        try:
            with Queue(), gateway.heeding_stop():
                if pause:
                    await wait_on(partial(threading.Event().wait, pause))
                answered = gateway.dispatcher.enter(self._ticket, 0)
                while answered is None:
                    waited = True
                    answered = await wait_on(partial(gateway.dispatcher.enter, self._ticket, 1))
        except BaseException:
            self._leave()
            self._fail(Failure("limited", f"rate limited by {self._name} until it gave up"), waited)
            raise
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
        if response.status in (403, 404) or (
            failure.kind == "rejected" and 400 <= response.status < 500
        ):
            # The application may handle it, and a replay must then go alike.
            self._keep(bodies.stored(response), usable=False)
            self._note(failure, failure.kind == "fatal")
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

    def _broke(self, error: BaseException) -> None:
        self._fail(
            Failure("passing", f"{type(error).__name__}: {error}"), is_broken_connection(error)
        )

    def _fail(self, failure: Failure, outage: bool) -> None:
        """A retry of this request is to stand in its place."""
        if self._retry and "usage" not in self._call.step.attributes:
            charge(Usage(retries=1))
        if self._trial:
            self._trial.take_back(self._request, int(self._call.slot.key.rpartition("-")[2]))
        self._note(failure, outage)

    def _note(self, failure: Failure, outage: bool) -> None:
        self._end_step(str(failure))
        if self._trial and outage and not self._judging:
            self._trial.outages[self._request] = FailedCall(str(failure), failure.kind == "fatal")

    def _finish(self, response: Response, whole: bool, ticket: Ticket | None = None) -> None:
        if self._seen.billing == "opaque":
            return self._end_step(None)
        events = bodies.events(reply := bodies.stored(response))
        failure = None
        if error := error_within(events):
            failure = failure_of(error, self._name, "", True)
        elif (
            whole
            and "/audio/" not in self._seen.path
            and not any(e.get("choices") != [] for e in events)
        ):
            failure = Failure(
                "passing", f"{self._name} sent a reply with no answer: {excerpt(reply)}"
            )
        if failure:  # as after a 500, it is not what the application costs
            self._leave()
            self._charge(Usage())
            self._fail(failure, True)
        else:  # what a stream has stated when it is left midway is less than is billed
            self._settle(reply if whole else None, live=True, usable=whole or None, ticket=ticket)
        self._call.step.output = reply
        return None

    def _charge(self, usage: Usage) -> None:
        """In place of the unknown usage that the call began with."""
        usage.retries, self._call.step.attributes["usage"] = self._retry, usage
        for name, value in msgspec.structs.asdict(usage).items():
            setattr(self._usage, name, value)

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
            self._charge(usage)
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


async def _read_all(answer: Answer) -> bytes:
    chunks = []
    try:
        while chunk := await answer.read():
            chunks.append(chunk)
    finally:
        await answer.close()
    return b"".join(chunks)


def _whole(status: int, headers: Headers, content: bytes, original: Any = None) -> Answer:
    return blocking(status, decompressed(headers, content), iter([content]), lambda: None, original)

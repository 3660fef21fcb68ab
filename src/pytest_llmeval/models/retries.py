"""One request sent until it is answered: the limiter, retries and plainer forms of the request."""

import asyncio
import random
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.models.endpoint import Endpoint, Failure
from pytest_llmeval.models.reply import counts_of, served_by
from pytest_llmeval.models.request import Body, Post, Sent
from pytest_llmeval.runs.records import Usage

MAX_WAIT = 120.0  # seconds that one call may spend between its attempts


class Accounts(Protocol):
    """The run's spend and its stop, which the dispatcher keeps."""

    settings: CallSettings

    def before_paying(self, model: str) -> None: ...
    def meter(self, model: str, served: str | None, counts: Any, live: bool) -> Usage: ...
    def stop(self, reason: str) -> NoReturn: ...


class Delivery:
    def __init__(
        self,
        accounts: Accounts,
        endpoint: Endpoint,
        post: Post,
        waits: Callable[[bool], None],
    ) -> None:
        self._accounts, self._endpoint, self._post = accounts, endpoint, post
        self._waits = waits
        self._sent = Sent()
        self._dropped: set[str] = set()

    async def sent(self) -> Sent:
        endpoint, sent, retries = self._endpoint, self._sent, self._accounts.settings.retries
        failures, waited, answered = 0, 0.0, endpoint.answered
        while True:
            try:
                sent.reply = await self._attempt()
                break
            except Failure as failure:
                if failure.kind == "rejected" and self._fall_back(str(failure)):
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
                    sent.error = self._give_up(failure)
                    return sent
                sent.retried.append(str(failure))
                sent.retries += failure.kind != "limited"
                self._waits(failure.kind == "limited")
                await asyncio.sleep(wait)
                self._waits(True)
        served, counts = served_by(sent.reply), counts_of(sent.reply)
        sent.usage = self._accounts.meter(self._post.model, served, counts, True)
        return sent

    async def _attempt(self) -> Any:
        endpoint, post = self._endpoint, self._post
        await endpoint.limiter.acquire()
        try:
            if reason := endpoint.dead.get(None) or endpoint.dead.get(post.model):
                raise Failure("fatal", reason)
            self._accounts.before_paying(post.model)
            self._waits(False)
            reply = await endpoint.post(post.path, self._plainest())
            if post.path == "/chat/completions" and not _has_choice(reply):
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

    def _plainest(self) -> Body:
        post, body = self._post, self._post.body
        self._dropped = {f for model, f in self._endpoint.unsupported if model == post.model}
        for fallback in post.fallbacks:
            if fallback.feature in self._dropped:
                body = self._sent.body = fallback.form(body)
        return body

    def _fall_back(self, message: str) -> bool:
        for feature, words, _ in self._post.fallbacks:
            if feature not in self._dropped and any(word in message.lower() for word in words):
                self._endpoint.unsupported.add((self._post.model, feature))
                return True
        return False

    def _give_up(self, failure: Failure) -> str:
        endpoint, message = self._endpoint, str(failure)
        if failure.kind == "limited" and (failure.retry_after or 0) > MAX_WAIT:
            message += f", for another {failure.retry_after:.0f} s"
        if failure.kind in ("fatal", "unreachable", "limited"):
            endpoint.dead[None if failure.kind == "unreachable" else self._post.model] = message
            # When a judge gives out midway, the other metrics are still worth having.
            if not self._post.judging or not endpoint.answered:
                self._accounts.stop(message)
        return message


def _has_choice(reply: Any) -> bool:
    return isinstance(reply, dict) and bool(reply.get("choices"))

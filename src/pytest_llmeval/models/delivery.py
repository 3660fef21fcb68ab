"""One request of our own, sent until it is answered: the limiter, retries and plainer forms."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.files import excerpt
from pytest_llmeval.models.bodies import payload
from pytest_llmeval.models.endpoint import Endpoint
from pytest_llmeval.models.failures import Failure
from pytest_llmeval.models.limiter import STALL, Limiter
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import Body, Fallback, Post, Route, Sent
from pytest_llmeval.models.retries import MAX_WAIT, Backoff

_LACKING = re.compile(
    r"unsupported|(not|n't)( \w+){0,2} (support|allowed|permitted|enabled|implemented|available)"
    r"|unavailable|deprecated|unknown (name|field|param|variant)|unrecognized|must be (one of|')"
    r"|only the default|extra inputs",
    re.I,
)


class Run(Protocol):
    """What the dispatcher keeps for all calls."""

    settings: CallSettings
    notes: list[str]

    def before_paying(self, route: Route) -> None: ...
    def stop(self, reason: str) -> NoReturn: ...


class Delivery:
    def __init__(
        self,
        run: Run,
        endpoint: Endpoint,
        limiter: Limiter,
        post: Post,
        waits: Callable[[bool], None],
    ) -> None:
        self._run, self._endpoint, self._limiter = run, endpoint, limiter
        self._post, self._model, self._waits = post, post.route.model, waits
        self._sent = Sent()
        self._body = post.body  # as the last attempt had it
        self._plain: list[Fallback] = []  # and the features that it left out
        self._dropped: dict[str, str] = {}  # each feature, with the error that named it

    async def sent(self) -> Sent:
        sent, limiter = self._sent, self._limiter
        backoff = Backoff(self._run.settings.retries, limiter.answered)
        while True:
            try:
                sent.reply = await self._attempt()
                self._learn()
                return sent
            except Failure as failure:
                if failure.kind == "rejected" and self._fall_back(str(failure)):
                    sent.retried.append(str(failure))
                    continue
                if (wait := backoff.wait(failure, limiter.answered)) is None:
                    sent.error = self._give_up(failure)
                    return sent
                sent.retried.append(str(failure))
                sent.retries += failure.kind != "limited"
                self._waits(failure.kind == "limited")
                await asyncio.sleep(wait)
                self._waits(True)

    async def _attempt(self) -> Any:
        endpoint, limiter, post = self._endpoint, self._limiter, self._post
        try:
            while turn := limiter.enter(self):
                await asyncio.wait([asyncio.wrap_future(turn)], timeout=STALL / 2)
            while pause := limiter.pause():
                await asyncio.sleep(pause)
            if reason := endpoint.dead.get(None) or endpoint.dead.get(self._model):
                raise Failure("fatal", reason)
            self._run.before_paying(post.route)
            self._waits(False)
            reply = await self._exchange()
            endpoint.answered, endpoint.given_up = endpoint.answered + 1, 0
            limiter.succeeded()
            return reply
        except Failure as failure:
            if failure.kind == "limited" and (failure.retry_after or 0) <= MAX_WAIT:
                limiter.refused(failure.retry_after or 0.25)
            raise
        finally:
            limiter.leave(self)

    async def _exchange(self) -> Any:
        post, provider = self._post, PROVIDERS[self._post.target.provider]
        try:
            body = provider.encode(post.operation, self._plainest(), post.target.url)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Failure(
                "rejected", f"the request cannot be put in the form of {provider.title}: {error!r}"
            ) from None
        self._sent.body = None if body is post.body else body
        path = provider.path(post.operation, self._model, post.target.url)
        reply = await self._endpoint.post(post.target, path, body)
        try:
            provider.decode(post.operation, payload(reply))
        except (LookupError, TypeError, AttributeError):
            said = excerpt(reply.get("text", reply) if isinstance(reply, dict) else reply)
            raise Failure(
                "passing", f"{self._endpoint.name} sent a reply with no answer: {said}"
            ) from None
        return reply

    def _lacks(self, fallback: Fallback) -> bool:
        known = self._endpoint.supports.get((self._model, fallback.feature))
        return known is False or fallback.feature in self._dropped

    def _plainest(self) -> Body:
        self._body, self._plain = self._post.body, [*filter(self._lacks, self._post.fallbacks)]
        for fallback in self._plain:
            self._body = fallback.form(self._body)
        return self._body

    def _has(self, fallback: Fallback) -> bool:
        """Whether the last attempt had this feature."""
        return fallback not in self._plain and fallback.form(self._body) != self._body

    def _fall_back(self, message: str) -> bool:
        for fallback in self._post.fallbacks:
            if any(word in message.lower() for word in fallback.words) and self._has(fallback):
                self._dropped[fallback.feature] = message
                return True
        return False

    def _learn(self) -> None:
        """A feature is given up for the run only if it never worked, and was called unsupported."""
        supports = self._endpoint.supports
        for fallback in self._post.fallbacks:
            if (key := (self._model, fallback.feature)) in supports:
                continue
            if _LACKING.search(self._dropped.get(fallback.feature, "")):
                supports[key] = False
                self._run.notes += [f"{self._model} {fallback.note}"] * bool(fallback.note)
            elif fallback.note and self._has(fallback):
                supports[key] = True

    def _give_up(self, failure: Failure) -> str:
        endpoint, message = self._endpoint, str(failure)
        if failure.kind == "limited" and (failure.retry_after or 0) > MAX_WAIT:
            message += f", for another {failure.retry_after:.0f} s"
        endpoint.given_up += failure.kind == "passing"
        down = endpoint.given_up >= endpoint.most_given_up
        if down or failure.kind in ("fatal", "unreachable", "limited"):
            endpoint.dead[None if failure.kind == "unreachable" else self._model] = message
            # When a judge gives out midway, the other metrics are still worth having.
            if not self._post.judging or not endpoint.answered:
                self._run.stop(message)
        return message

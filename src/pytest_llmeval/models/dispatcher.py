"""What all model calls of a run share: the limiters, the stored replies, the spend and the stop.

It lives in pytest's own process. Workers call it there, so its methods take and give plain data.
"""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.errors import RunStopped
from pytest_llmeval.files import to_json
from pytest_llmeval.models.limiter import Limiter
from pytest_llmeval.models.request import (
    SERVICE,
    Asked,
    Entry,
    Post,
    Route,
    Sent,
    Slot,
    Storage,
    Tokens,
)
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import everyone
from pytest_llmeval.runtime.loops import model_loop

if TYPE_CHECKING:
    import asyncio

    from pytest_llmeval.models.endpoint import Endpoint
    from pytest_llmeval.models.spending import Spending
    from pytest_llmeval.models.store import Store


class Ticket(NamedTuple):
    """A request that the application's own client sends, as the limiter knows it."""

    pid: int
    number: int
    route: Route  # with no model for a request that costs nothing


class Dispatcher:
    def __init__(
        self, root: Path, settings: CallSettings, log: RunLog | None, storage: Storage
    ) -> None:
        self.settings = settings
        self.stopped: str | None = None  # why no more calls are made
        self.notes: list[str] = []
        self._root, self._log, self._storage = root, log, storage
        self._lock = threading.Lock()
        self._limiters: dict[str, Limiter] = {}
        self._exhausted: set[Route] = set()  # waiting has not ended their 429s
        self._endpoints: dict[object, Endpoint] = {}
        self._sending: set[asyncio.Task[Any]] = set()
        self._store: Store | None = None
        self._spending: Spending | None = None

    @property
    def store(self) -> "Store":
        with self._lock:
            if self._store is None:  # a run of rule checks alone needs neither this nor the next
                from pytest_llmeval.models.store import Store

                ignored = self.settings.replay_ignore
                self._store = Store(self._root, self._log, ignored, self._storage)
            return self._store

    @property
    def spending(self) -> "Spending":
        with self._lock:
            if self._spending is None:
                from pytest_llmeval.models.spending import Spending

                self._spending = Spending(self.settings)
            return self._spending

    def remarks(self) -> list[str]:
        """For the run's summary."""
        problem = self._store.cache.problem if self._store else None
        return [*self.notes, problem] if problem else self.notes

    def all_stored(self) -> bool:
        """Whether the application's replies may be stored, and no request has had to be sent."""
        return bool(self._storage.recordings or self.settings.cache == "all") and not self._limiters

    def note(self, remark: str) -> None:
        with self._lock:
            self.notes += [remark] * (remark not in self.notes)

    def find(self, slot: Slot, request: Asked | None) -> Any:
        self.check_running()
        return self.store.find(slot, request)

    def waited(self, key: str, seconds: dict[str, float] | None) -> dict[str, float]:
        """Cache these seconds or, given none, return those that are cached."""
        if seconds is not None:
            self.store.cache.put(key, to_json(seconds))
        return dict(json.loads(data)) if (data := self.store.cache.get(key)) else {}

    def difference(self, slot: Slot, request: Asked) -> str:
        return self.store.difference(slot, request)

    def keep(self, entry: Entry) -> None:
        self.store.keep(entry)

    def shut(self, reason: str) -> None:
        """Make no more calls. Those in flight finish, and their replies are kept."""
        self.stopped = self.stopped or reason

    def stop(self, reason: str) -> NoReturn:
        self.shut(reason)
        raise RunStopped(self.stopped)

    def check_running(self) -> None:
        if self.stopped:
            raise RunStopped(self.stopped)

    def before_paying(self, route: Route) -> None:
        self.check_running()
        if objection := self.spending.objection(route):
            self.stop(objection)

    def settle(
        self,
        route: Route,
        served: str | None,
        tokens: Tokens | None,
        live: bool,
        entry: Entry | None,
        ticket: Ticket | None,
    ) -> tuple[Usage, str]:
        """All that follows a reply, in one message: its usage, and the key of what priced it."""
        usage, model, problem = self.spending.meter(route, served, tokens, live=live)
        if problem:
            self.shut(problem)
        if ticket:
            self.leave(ticket, True, None)
        if entry:
            self.keep(entry)
        return usage, model.key

    def count(
        self, route: Route, tokens: Tokens, cost: float | None
    ) -> tuple[Usage, str, str | None]:
        """The same for a call that we did not see, and why the run has stopped, if it has."""
        usage, model, problem = self.spending.meter(route, None, tokens, live=True, cost=cost)
        if problem:
            self.stop(problem)
        if usage.spend and (overrun := self.spending.overrun()):
            self.shut(overrun)
        return usage, model.key, self.stopped

    def enter(self, ticket: Ticket, seconds: float) -> int | None:
        """How many requests its host has served, or None if its turn has not come in that time."""
        limiter = self._limiter(ticket.route)
        if turn := limiter.enter(ticket):
            with suppress(TimeoutError):
                turn.result(seconds)
            if not turn.done():
                return None
        if pause := limiter.pause():
            threading.Event().wait(min(pause, seconds))
            if limiter.pause():
                return None
        if ticket.route.model:
            self.before_paying(ticket.route)
        return limiter.answered

    def leave(self, ticket: Ticket, answered: bool, refused: float | None) -> int | None:
        """`refused` is the wait after a 429. Returns as `enter`, or None if waiting is no use."""
        limiter = self._limiter(ticket.route)
        if answered:
            limiter.succeeded()
            self._exhausted.discard(ticket.route)
        elif refused is not None and ticket.route not in self._exhausted:
            limiter.refused(refused)
        limiter.leave(ticket)
        return None if ticket.route in self._exhausted else limiter.answered

    def give_up(self, route: Route) -> None:
        self._exhausted.add(route)

    def process_ended(self, pid: int) -> None:
        for limiter in list(self._limiters.values()):
            for ticket in limiter.tickets():
                if isinstance(ticket, Ticket) and ticket.pid == pid:
                    limiter.leave(ticket)

    def _limiter(self, route: Route) -> Limiter:
        host = urlsplit(route.address).netloc.rpartition("@")[2].lower().removesuffix(":443")
        return self._limiters.get(host) or self._limiters.setdefault(host, Limiter())

    async def send(self, post: Post, waits: Callable[[bool], None]) -> Sent:
        """Run it on the model loop. `waits` hears when the call leaves our queue or rejoins it."""
        import asyncio

        from pytest_llmeval.models.delivery import Delivery

        task = asyncio.current_task()
        assert task is not None
        self._sending.add(task)
        try:
            endpoint = self._endpoint(post)
            return await Delivery(self, endpoint, self._limiter(post.route), post, waits).sent()
        finally:
            self._sending.discard(task)

    def _endpoint(self, post: Post) -> "Endpoint":
        """One for each address and key. Each worker may have been given a token of its own."""
        from pytest_llmeval.models.endpoint import Endpoint
        from pytest_llmeval.models.providers import PROVIDERS
        from pytest_llmeval.models.service_endpoint import ServiceEndpoint

        if (key := post.target._replace(credentials=())) not in self._endpoints:
            kind = ServiceEndpoint if post.route.provider == SERVICE else Endpoint
            try:
                with everyone:
                    self._endpoints[key] = kind(post.target, self.settings.timeout)
            except ValueError:  # its text could quote a password
                setting = PROVIDERS[post.route.provider].address_setting
                self.stop(
                    f"the address for {post.route.model} is no URL. Check {setting}, "
                    "and any proxy variable."
                )
        return self._endpoints[key]

    def close(self) -> None:
        if self._endpoints:
            model_loop.submit(self._disconnect()).result()
        if self._store:
            self._store.close()

    async def _disconnect(self) -> None:
        import asyncio

        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        for endpoint in self._endpoints.values():
            await endpoint.close()

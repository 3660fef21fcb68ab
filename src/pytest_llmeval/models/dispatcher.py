"""What all model calls of a run share: the endpoints, the stored replies, the spend and the stop.

It lives in pytest's own process. Workers call it there, so its methods take and give plain data.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.errors import RunStopped
from pytest_llmeval.models.prices import dollars, load_ahead, metered
from pytest_llmeval.models.request import Post, Sent, Slot, Target
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import everyone
from pytest_llmeval.runtime.loops import model_loop

if TYPE_CHECKING:
    import asyncio

    from pytest_llmeval.models.endpoint import Endpoint
    from pytest_llmeval.models.store import Store

_CAP_REACHED = "max_spend of ${:g} was reached. Raise it, or resume to spend as much again."


class Dispatcher:
    def __init__(
        self, root: Path, settings: CallSettings, log: RunLog | None, replay: bool, record: bool
    ) -> None:
        self.settings = settings
        self.stopped: str | None = None  # why no more calls are made
        self._root, self._log, self._replay, self._record = root, log, replay, record
        self._spent = 0.0
        self._lock = threading.Lock()
        self._endpoints: dict[Target, Endpoint] = {}
        self._sending: set[asyncio.Task[Any]] = set()
        self._store: Store | None = None

    @property
    def store(self) -> "Store":
        with self._lock:
            if self._store is None:  # a run of rule checks alone never needs one
                from pytest_llmeval.models.store import Store

                self._store = Store(self._root, self._log, replay=self._replay, record=self._record)
            return self._store

    def cache_problem(self) -> str | None:
        return self._store.cache.problem if self._store else None

    def find(self, slot: Slot) -> Any:
        self.check_running()
        return self.store.find(slot)

    def keep(self, slot: Slot, reply: bytes, reusable: bool) -> None:
        self.store.keep(slot, reply, reusable=reusable)

    def shut(self, reason: str) -> None:
        """Make no more calls. Those in flight finish, and their replies are kept."""
        self.stopped = self.stopped or reason

    def stop(self, reason: str) -> NoReturn:
        self.shut(reason)
        raise RunStopped(self.stopped)

    def check_running(self) -> None:
        if self.stopped:
            raise RunStopped(self.stopped)

    def before_paying(self, model: str) -> None:
        self.check_running()
        if (cap := self.settings.max_spend) is None:
            return load_ahead(model, self.settings.prices)
        if self._price(model) is None:
            self.stop(
                f"max_spend cannot be kept, because the price of {model!r} is unknown. Add "
                f"`prices: {{{model}: {{input: 0, output: 0}}}}` to {POLICY}, with its dollars "
                "per million tokens."
            )
        if self._spent >= cap and (self._spent or self._price(model)):
            self.stop(_CAP_REACHED.format(cap))
        return None

    def _price(self, model: str) -> float | None:
        return dollars((model,), self.settings.prices, 1, 1, 0)

    def meter(self, model: str, served: str | None, counts: Any, live: bool) -> Usage:
        """The usage of one reply. A live one is added to the run's spend."""
        names = (model, served) if served and served != model else (model,)
        usage = metered(counts, names, self.settings.prices)
        if not live:
            usage.cached, usage.spend = 1, 0.0
        elif usage.spend:
            self._add(usage.spend)
        elif usage.unmetered and self.settings.max_spend is not None and self._price(model):
            self.shut(f"max_spend cannot be kept: {model} reports no usage. Remove max_spend.")
        return usage

    def count(self, model: str, counts: Any, cost: float | None) -> tuple[Usage, str | None]:
        """The usage of a call that we did not see, and why the run has stopped, if it has."""
        usage = metered(counts, (model,), self.settings.prices)
        if cost is not None:
            usage.cost = usage.spend = cost
        self._add(usage.spend or 0.0)
        if (cap := self.settings.max_spend) is not None:
            if usage.spend is None:
                self.before_paying(model)
            if usage.spend and self._spent >= cap:
                self.shut(_CAP_REACHED.format(cap))
        return usage, self.stopped

    def _add(self, paid: float) -> None:
        with self._lock:
            self._spent += paid

    async def send(self, post: Post, waits: Callable[[bool], None]) -> Sent:
        """Run it on the model loop. `waits` hears when the call leaves our queue or rejoins it."""
        import asyncio

        from pytest_llmeval.models.retries import Delivery

        task = asyncio.current_task()
        assert task is not None
        self._sending.add(task)
        try:
            return await Delivery(self, self._endpoint(post), post, waits).sent()
        finally:
            self._sending.discard(task)

    def _endpoint(self, post: Post) -> "Endpoint":
        """One endpoint, and so one limiter, per address and key."""
        from pytest_llmeval.models.endpoint import Endpoint

        if post.target not in self._endpoints:
            try:
                with everyone:
                    self._endpoints[post.target] = Endpoint(post.target, self.settings.timeout)
            except ValueError:  # its text could quote a password
                self.stop(
                    f"the address for {post.model} is no URL. Check base_url or OPENAI_BASE_URL, "
                    "and any proxy variable."
                )
        return self._endpoints[post.target]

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

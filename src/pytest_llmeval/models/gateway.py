"""The one door to models in a run: it picks the endpoint, keeps the accounts and can be shut."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pytest_llmeval.errors import LlmevalError, ModelError, RunStopped
from pytest_llmeval.models.prices import dollars, metered
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.models.settings import CallSettings, ModelSettings
from pytest_llmeval.models.spending import Ledger
from pytest_llmeval.project import POLICY, PROMPTS
from pytest_llmeval.runs.context import current, everyone, judging, process
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.loops import model_loop
from pytest_llmeval.runs.masking import Masker
from pytest_llmeval.runs.records import Usage

if TYPE_CHECKING:
    import asyncio

    from pytest_llmeval.models.endpoint import Endpoint
    from pytest_llmeval.models.store import Store

_CAP_REACHED = "max_spend of ${:g} was reached. Raise it, or resume to spend as much again."
_open: list["Gateway"] = []


def active() -> "Gateway":
    if not _open:
        raise LlmevalError("Models can be called only while pytest runs an eval.")
    return _open[-1]


class Gateway:
    """Open it with `with`: `llm` and the judges then call through it."""

    def __init__(
        self,
        root: Path,
        settings: CallSettings,
        log: RunLog | None = None,
        *,
        replay: bool = False,
        record: bool = False,
        ledger: Ledger | None = None,
    ) -> None:
        self.root, self.settings = root, settings
        self.replay = replay and not record  # with both, only what is missing is asked for
        self.prompts = Prompts(root / PROMPTS)
        self.ledger = ledger or Ledger()
        self.masker = Masker(settings.mask)
        self.stopped: str | None = None  # why no more calls are made
        self.calls: set[asyncio.Task[Any]] = set()
        self._endpoints: dict[tuple[str, str | None], Endpoint] = {}
        self._log, self._record, self._recorded = log, record, replay
        self._store: Store | None = None
        for name in settings.models:
            if variable := self.model("app", name).api_key_env:
                self.masker.add(os.environ.get(variable, ""))

    def __enter__(self) -> "Gateway":
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.remove(self)
        if self._endpoints:
            model_loop.submit(self._disconnect()).result()
        if self._store:
            self._store.close()
        self.ledger.close()

    @property
    def store(self) -> "Store":
        if self._store is None:  # a run of rule checks alone never needs one
            from pytest_llmeval.models.store import Store

            place = (self.root, self.settings.cache, self.masker, self._log)
            self._store = Store(*place, replay=self._recorded, record=self._record)
        return self._store

    @property
    def cache_problem(self) -> str | None:
        return self._store.cache.problem if self._store else None

    def model(self, role: str, name: str | None = None) -> ModelSettings:
        return self.settings.model(role, name) or self.stop(
            f"no model is set. Add `models: {{{role}: {{name: MODEL}}}}` to {POLICY}."
        )

    def endpoint(self, model: ModelSettings) -> "Endpoint":
        """Call it on the model loop. One endpoint, and so one limiter, per address and key."""
        from pytest_llmeval.models.endpoint import Endpoint

        url, variable = model.url, model.api_key_env
        if (url, variable) not in self._endpoints:
            key = os.environ.get(variable, "").strip() if variable else "none"
            if not key:
                self.stop(
                    f"{variable} is not set. Export the key for {model.name} (any text, if the "
                    "server needs none), or use recordings with --llmeval-replay."
                )
            if not key.isascii() or not key.isprintable():
                self.stop(f"{variable} holds characters that no key has. Copy the key again.")
            self.masker.add(key)
            try:
                with everyone:
                    made = Endpoint(url, key, variable, self.settings.timeout)
            except ValueError:  # its text could quote a password
                self.stop(
                    f"the address for {model.name} is no URL. Check base_url or OPENAI_BASE_URL, "
                    "and any proxy variable."
                )
            self._endpoints[url, variable] = made
        return self._endpoints[url, variable]

    def shut(self, reason: str) -> None:
        """Make no more calls. Those in flight finish, and their replies are kept."""
        self.stopped = self.stopped or self.masker.text(reason)

    def stop(self, reason: str) -> NoReturn:
        """End the run: going on would only repeat `reason` for every case."""
        self.shut(reason)
        self._refuse()

    def check_running(self) -> None:
        trial = current()
        if self.stopped or (trial and trial.abandoned):
            self._refuse()

    def _refuse(self) -> NoReturn:
        if trial := current():
            trial.stopped = True  # `gather` and task groups swallow or wrap even this exception
        raise RunStopped(self.stopped or "the case has ended")

    def before_paying(self, model: str) -> None:
        self.check_running()
        if (cap := self.settings.max_spend) is None:
            return
        if dollars((model,), self.settings.prices, 1, 1, 0) is None:
            self.stop(
                f"max_spend cannot be kept, because the price of {model!r} is unknown. Add "
                f"`prices: {{{model}: {{input: 0, output: 0}}}}` to {POLICY}, with its dollars "
                "per million tokens."
            )
        if (spent := self.ledger.total()) >= cap and (spent or not self._is_free(model)):
            self.stop(_CAP_REACHED.format(cap))

    def _is_free(self, model: str) -> bool:
        return not dollars((model,), self.settings.prices, 1, 1, 0)

    def not_recorded(self, model: str) -> ModelError:
        return ModelError(
            f"no recording of this request to {model}: the prompt, case or settings have changed. "
            "Record again with --llmeval-record."
        )

    def meter(self, model: str, reply: Any, *, live: bool) -> Usage:
        """The usage of one reply. A live one is added to the run's spend."""
        reply = reply if isinstance(reply, dict) else {}
        served = reply.get("model") if isinstance(reply.get("model"), str) else None
        names = (model, served) if served and served != model else (model,)
        usage = metered(reply.get("usage"), names, self.settings.prices)
        if not live:
            usage.cached, usage.spend = 1, 0.0
        elif usage.spend:
            self.ledger.add(usage.spend)
        elif usage.unmetered and self.settings.max_spend is not None and not self._is_free(model):
            self.shut(f"max_spend cannot be kept: {model} reports no usage. Remove max_spend.")
        if served and (trial := current()):
            trial.models[model] = served
        return usage

    async def _disconnect(self) -> None:
        import asyncio

        for call in self.calls:
            call.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        for endpoint in self._endpoints.values():
            await endpoint.close()


def charge(usage: Usage) -> None:
    """Count `usage` against the current trial: its judges' or its application's."""
    if trial := current():
        (trial.judge_usage if judging.get() else trial.usage).append(usage)
    elif usage.calls and not judging.get():
        process.strays += 1


def record_usage(
    model: str,
    input_tokens: int,
    output_tokens: int,
    *,
    cached_tokens: int = 0,
    cost: float | None = None,
) -> None:
    """Count a call made through another SDK. Outside an eval it does nothing.

    `input_tokens` includes `cached_tokens`. `cost`, in dollars, replaces the known price.
    """
    if not _open:
        return
    gateway = active()
    counts = {
        "input_tokens": int(input_tokens),
        "output_tokens": int(output_tokens),
        "input_tokens_details": {"cached_tokens": int(cached_tokens)},
    }
    usage = metered(counts, (model,), gateway.settings.prices)
    if cost is not None:
        usage.cost = usage.spend = float(cost)
    charge(usage)
    gateway.ledger.add(usage.spend or 0.0)
    if (cap := gateway.settings.max_spend) is not None:
        if usage.spend is None:
            gateway.before_paying(model)
        if usage.spend and gateway.ledger.total() >= cap:
            gateway.shut(_CAP_REACHED.format(cap))

"""A process's one door to models. It knows the case that calls, and asks the run's dispatcher."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pytest_llmeval.config.models import CallSettings, ModelSettings
from pytest_llmeval.errors import LlmevalError, RunStopped
from pytest_llmeval.files import digest, to_json
from pytest_llmeval.masking import MASK, Masker
from pytest_llmeval.models.dispatcher import Dispatcher
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.models.request import Asked, Entry, Route, Slot, Storage, Tokens
from pytest_llmeval.project import POLICY, PROMPTS
from pytest_llmeval.runs.log import JOURNALS, RunLog
from pytest_llmeval.runs.records import Usage, total
from pytest_llmeval.runtime.context import Trial, current, is_judging, off_the_clock, process
from pytest_llmeval.runtime.shared import Shared

if TYPE_CHECKING:
    from pytest_llmeval.runtime.rpc import Client

_open: list["Gateway"] = []
_CACHE_ONLY = Storage()


def active() -> "Gateway":
    if not _open:
        raise LlmevalError("Models can be called only while pytest runs an eval.")
    return _open[-1]


class Gateway:
    """Open it with `with`: `llm` and the judges then call through it.

    Where the run has a `log`, its other processes reach this one's dispatcher through the server
    that the log names. One that does not `lead` the run is such a process from the start.
    """

    def __init__(
        self,
        root: Path,
        settings: CallSettings,
        log: RunLog | None = None,
        storage: Storage = _CACHE_ONLY,
        *,
        lead: bool = True,
    ) -> None:
        self.root, self.settings, self.record = root, settings, storage.record
        self.replay, self.storage = storage.only_those, storage
        self.prompts = Prompts(root / PROMPTS)
        self.masker = Masker(settings.mask)
        self._log = log
        self._has_replies = bool(storage.recordings or (log and any(log.folder.glob(JOURNALS))))
        self._stopped: str | None = None
        self._pid = self.owner = os.getpid()  # `owner` is the process that gathers the usage
        # A forked child must keep it too: collecting it there would close the parent's cache.
        self._own = Dispatcher(root, settings, log, storage) if lead else None
        self._shared = Shared()
        self._use(self._own)
        for name in settings.models:
            if variable := self.model(
                "app", name
            ).api_key_env:  # the usual names are masked in any case
                self.masker.add(os.environ.get(variable, ""))

    def __enter__(self) -> "Gateway":
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.remove(self)
        if self.client is None:
            self.dispatcher.close()

    def _use(self, own: Dispatcher | None) -> None:
        self._client: Client | None = None
        if own is None and self._log:
            from pytest_llmeval.runtime import rpc

            self._client = rpc.Client(self._log.server_file)
            own = self._client.proxy(Dispatcher)
        place = (self.root, self.settings, None)
        self._dispatcher = own or Dispatcher(*place, self.storage)

    @property
    def client(self) -> "Client | None":
        """The way to the process that leads the run, unless this is it."""
        if self._pid != os.getpid():  # connections and event loops do not survive a fork
            self._pid = os.getpid()
            self._use(None)
        return self._client

    @property
    def dispatcher(self) -> Dispatcher:
        _ = self.client
        return self._dispatcher

    @property
    def shared(self) -> Shared:
        return client.proxy(Shared) if (client := self.client) else self._shared

    def usage_of_children(self) -> list[tuple[Usage, bool]]:
        """Of the calls that forked processes have made since, and whether each was a judge's."""
        return self.shared.take(self.owner) if process.forked else []

    @property
    def stopped(self) -> str | None:
        """Why no more calls are made, as far as this process has heard."""
        reason = self._stopped if self.client else self.dispatcher.stopped
        return reason and self.masker.text(reason)

    def model(self, role: str, name: str | None = None) -> ModelSettings:
        return self.settings.model(role, name) or self.stop(
            f"no model is set. Add `models: {{{role}: {{name: MODEL}}}}` to {POLICY}."
        )

    def shut(self, reason: str, *, everywhere: bool = True) -> None:
        """Make no more calls. Those in flight finish, and their replies are kept."""
        self._stopped = self._stopped or self.masker.text(reason)
        if everywhere or self.client is None:
            self.dispatcher.shut(self._stopped)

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
        raise RunStopped(self.stopped or "the case has ended") from None

    @contextmanager
    def heeding_stop(self) -> Iterator[None]:
        """Around a call of the dispatcher."""
        try:
            yield
        except RunStopped as stop:
            self._stopped = self._stopped or str(stop)
            self._refuse()

    def slot(self, url: str, path: str, request: Any) -> Slot:
        trial, asked = current(), digest([path, request], 32)
        if trial is None:
            test, case, number, repeat = "", "", 0, 0
        else:
            test, case = trial.test, trial.case.id
            number, repeat = trial.case.trial, trial.repeats(asked)
        key, mode = f"{asked}-{number}-{repeat}", self.settings.cache
        # Outside a trial every repeat has the same key, and would get the first one's reply.
        cached = self.replay or (mode != "off" if is_judging() else mode == "all" and trial)
        return Slot(test, case, number, key, f"{key}-{digest(url.encode())}" if cached else None)

    def find(self, slot: Slot, request: Asked | None = None) -> Any:
        """The stored reply, if there is one."""
        if not (slot.cache_key or self._has_replies):
            return None
        with off_the_clock(), self.heeding_stop():
            reply = self.dispatcher.find(slot, request)
        if reply is not None and MASK.encode() in to_json(reply):
            if not self.replay:
                return None  # the model can be asked for the real text
            if trial := current():
                trial.masked = True
        return reply

    def saved_seconds(self, trial: Trial, seconds: float) -> dict[str, float]:
        """How long a trial that the cache served had waited for its models when it ran live.

        The whole trial is under "", and each stage under its name.
        """
        usage = total(trial.usage)
        if self.settings.cache != "all" or self.storage.recordings or not usage.calls:
            return {}
        key = digest(["waited", trial.test, trial.case.id, trial.case.trial, trial.requests], 32)
        if usage.cached:
            return self.dispatcher.waited(key, None) if usage.cached == usage.calls else {}
        waited = sum(span.seconds for span in trial.spans if span.kind == "model")
        parts = {"": seconds, **trial.stages}  # calls may overlap
        self.dispatcher.waited(key, {name: min(waited, took) for name, took in parts.items()})
        return {}

    def entry(
        self, slot: Slot, reply: Any, usable: bool, request: Asked | None = None
    ) -> Entry | None:
        """A reply in the form in which it is stored, unless it is not to be."""
        masked, data = self.masker.record(reply)
        if self.record and (trial := current()) and MASK.encode() in data:
            trial.masked = True
        # A masked reply is not what the model said, so it must not answer a later request. A
        # recording holds it all the same, and one of no use too, so that a replay goes alike.
        reusable = usable and masked == reply
        return Entry(slot, data, reusable, request) if reusable or self.record else None

    def count(self, model: str, tokens: Tokens, cost: float | None) -> None:
        trial = None if is_judging() else current()
        seen = trial.observed if trial else []
        # A call's input may be counted with or without what was cached, so its output tells.
        alike = (u for u in seen if u.output_tokens == tokens.output and not u.unmetered)
        if same := next(
            (u for u in alike if tokens.output or u.input_tokens == tokens.input), None
        ):
            seen[:] = (usage for usage in seen if usage is not same)
            if trial and cost is not None:
                same.cost, same.spend, trial.billed = cost, 0.0 if same.cached else cost, []
            return
        with off_the_clock(), self.heeding_stop():
            usage, billed, stopped = self.dispatcher.count(Route("openai", "", model), tokens, cost)
        self._stopped = self._stopped or stopped
        charge(usage)
        if trial:
            trial.reported += 1
            trial.billed += [(billed, usage)] * (cost is None)


def charge(usage: Usage) -> None:
    """Count `usage` against the current trial: its judges' or its application's."""
    if _open and (gateway := _open[-1]).owner != os.getpid():
        # The application forked this process, and the trial here is only a copy.
        gateway.shared.append(gateway.owner, (usage, is_judging()))
    elif trial := current():
        (trial.judge_usage if is_judging() else trial.usage).append(usage)
    elif usage.calls and not is_judging():
        process.strays += 1


def record_usage(
    model: str,
    input_tokens: int,
    output_tokens: int,
    *,
    cached_tokens: int = 0,
    cost: float | None = None,
) -> None:
    """Count a call that llmeval cannot see. One that it has just seen is not counted again.

    `input_tokens` includes `cached_tokens`. `cost`, in dollars, replaces the known price.
    Outside an eval it does nothing.
    """
    if _open:
        tokens = Tokens(int(input_tokens), int(output_tokens), int(cached_tokens))
        active().count(model, tokens, None if cost is None else float(cost))

"""The path of every model call, ours or the application's: look up, send, meter, trace, store.

Only the sending differs: `own_calls` and `service_calls` have the dispatcher do it, and `clients/`
the application's own client. All wait their turn at the same limiter.
"""

from contextlib import ExitStack
from typing import Any

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models import bodies
from pytest_llmeval.models.dispatcher import Ticket
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import SERVICE, Asked, Body, Entry, Route
from pytest_llmeval.outputs.store import referenced
from pytest_llmeval.runs.records import Span, Usage
from pytest_llmeval.runtime.context import current, current_deadline, is_judging, off_the_clock


class Call:
    def __init__(self, gateway: Gateway, route: Route, path: str, body: Body, step: Span) -> None:
        self.gateway, self.route, self.body, self.step = gateway, route, body, step
        self.provider, self.trial, self.judging = PROVIDERS[route.provider], current(), is_judging()
        self.slot = gateway.slot(route.address, path, body)
        self.billed = ""  # the key of what priced its last reply
        self._asked = None
        if gateway.storage.recordings or gateway.record:
            self._asked = Asked(route.provider, path, gateway.masker.value(referenced(body)))
        if route.provider != "openai":
            step.attributes["provider"] = route.provider

    def stored(self, former_path: str | None = None) -> Any:
        """The reply that stands in for a live one, if any does. A replay raises for lack of one."""
        gateway = self.gateway
        reply = gateway.find(self.slot, self._asked)
        if reply is None and gateway.replay and former_path:
            reply = gateway.find(gateway.slot(self.route.address, former_path, self.body))
        if reply is None and gateway.replay:
            assert self._asked is not None
            difference = gateway.dispatcher.difference(self.slot, self._asked)
            raise ModelError(
                f"no recording of this request to {self.route.model}. {difference} Record again "
                "with --llmeval-record, or name what varies under `replay_ignore` in the policy."
            )
        return reply

    def settle(
        self, reply: Any, *, live: bool, usable: bool | None = None, ticket: Ticket | None = None
    ) -> Usage:
        """Meter a reply, and store it unless `usable` is None."""
        gateway, self.step.output = self.gateway, reply
        served, tokens = self.provider.usage(bodies.events(reply))
        if self.trial and (served or self.route.provider not in ("openai", SERVICE)):
            self.trial.models[self.route.model] = served or self.route.model
        entry = None if usable is None else self.entry(reply, usable)
        with off_the_clock():
            usage, self.billed = gateway.dispatcher.settle(
                self.route, served, tokens, live, entry, ticket
            )
        return usage

    def entry(self, reply: Any, usable: bool) -> Entry | None:
        return self.gateway.entry(self.slot, reply, usable, self._asked)

    def note_billed(self, usage: Usage) -> None:
        if self.trial and usage.calls and not self.judging:
            self.trial.billed.append((self.billed, usage))


class Queue:
    """A wait that the eval's own pace caused is no latency, and brings no timeout nearer."""

    def __init__(self) -> None:
        self._clocks = [clock for clock in (off_the_clock(), current_deadline()) if clock]
        self._held = ExitStack()

    def __enter__(self) -> "Queue":
        self.waits(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._clocks = []  # a call that was cancelled may still be heard from
        self._held.close()

    def waits(self, waiting: bool) -> None:
        self._held.close()
        for clock in self._clocks if waiting else ():
            self._held.enter_context(clock)

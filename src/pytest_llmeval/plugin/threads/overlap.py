"""Overlaps the bodies of the cases that share their fixtures."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.plugin.attempt import Attempt, score
from pytest_llmeval.plugin.fixtures import Needs, has_phase_hooks, marks_of, needs_of
from pytest_llmeval.plugin.isolation import Isolation
from pytest_llmeval.plugin.progress import Progress
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.shared_fixtures import SharedFixtures
from pytest_llmeval.plugin.threads.batch import Batch
from pytest_llmeval.plugin.threads.capture import Capture
from pytest_llmeval.plugin.threads.patches import following_threads, refusing_patches
from pytest_llmeval.runs.records import Usage, total
from pytest_llmeval.runtime.context import process
from pytest_llmeval.runtime.deadlines import POLL, now, watchdog
from pytest_llmeval.runtime.loops import user_loop

_OWN_FIXTURES = {"llm": LLM(), "score": score}
_UNKNOWN = Usage(unmetered=1, cost=None, spend=None, doubtful=True)


class Overlap:
    def __init__(
        self,
        config: pytest.Config,
        isolation: Isolation,
        recorder: Recorder,
        gateway: Gateway,
        progress: Progress,
        fixtures: SharedFixtures,
    ) -> None:
        self._config, self._isolation, self._recorder = config, isolation, recorder
        self._gateway, self._progress, self._fixtures = gateway, progress, fixtures
        self._timeout = gateway.settings.timeout
        self._needs: dict[str, Needs] = {}
        self._batch: Batch | None = None
        self._capture = Capture(config)
        self._undo = ExitStack()
        self._strays, self._checked = 0, 0.0
        self._hooked = has_phase_hooks(config)

    def _needs_of(self, attempt: Attempt) -> Needs:
        test = attempt.job.test
        if test.id not in self._needs:
            needs = (
                Needs("a debugger is on") if self._isolation.debugging else needs_of(attempt.item)
            )
            test.info.serial = test.info.serial or needs.serial
            self._needs[test.id] = needs
        return self._needs[test.id]

    def _group(self, attempt: Attempt | None) -> Any:
        """Equal for cases that can run together, and None for one that runs alone."""
        if attempt is None or self._isolation.workers(attempt.item, attempt.job.test):
            return None
        if (width := self._isolation.width(attempt.job.test)) == 1:
            return None
        needs = self._needs_of(attempt)
        if needs.serial or attempt.item.get_closest_marker("xfail"):
            return None
        return needs.key, marks_of(attempt.item), width, attempt.number

    def stand_in(
        self, attempt: Attempt, from_it: Iterator[Attempt | None]
    ) -> Callable[[], None] | None:
        """What its call phase does in place of running its body, unless it runs alone."""
        if self._batch:
            return lambda: None
        if (group := self._group(attempt)) is None:
            return None
        self._capture.start()
        self._undo.callback(self._capture.stop)
        alike = itertools.takewhile(lambda other: self._group(other) == group, from_it)
        return lambda: self._start(list(filter(None, alike)))

    def needs_no_phases(self, attempt: Attempt, nextitem: pytest.Item | None) -> bool:
        """Whether its setup and teardown would do nothing, at more cost than most evals have."""
        if not (batch := self._batch) or self._hooked or attempt is batch.attempts[0]:
            return False
        before = batch.attempts[attempt.place - batch.attempts[0].place - 1].item
        return bool(nextitem and before.parent is attempt.item.parent is nextitem.parent)

    def _start(self, attempts: list[Attempt]) -> None:
        """The first one's fixtures are set up."""
        first = attempts[0]
        width = self._isolation.width(first.job.test)
        self._capture.route_streams()
        self._undo.enter_context(following_threads())
        self._undo.enter_context(refusing_patches(self._gateway))
        self._undo.callback(watchdog.rest)
        self._strays, self._checked = process.strays, 0.0
        self._watch()
        run = partial(self._run, dict(first.item.funcargs), threading.Lock())
        self._batch = Batch(attempts, run, width, width if self._config.option.maxfail else None)
        self.wait(first)

    def _run(self, fixtures: dict[str, Any], claim: threading.Lock, attempt: Attempt) -> None:
        if self._gateway.stopped:
            return
        item, needs, trial = attempt.item, self._needs[attempt.job.test.id], attempt.begin()
        trial.printed = attempt.printed
        trial.repeats_draw = self._fixtures.repeat_a_draw(item)
        values = fixtures | {name: _OWN_FIXTURES[name] for name in needs.ours}
        values |= {name: item.callspec.params[name] for name in needs.direct}
        values["case"] = trial.case
        with claim:  # pytest makes a test class's instance on first use
            body = partial(item.obj, **{name: values[name] for name in needs.arguments})
        try:
            result = attempt.run(partial(user_loop.call, body), self._timeout, threads=True)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            self._gateway.shut(f"a test raised {error!r}.")
        else:
            self._recorder.add(attempt, result)

    def wait(self, attempt: Attempt) -> None:
        """Return once it has ended, if it is in the running batch."""
        ended = False
        while not ended and (batch := self._batch):
            try:
                ended = batch.wait(attempt)
                self._watch()
            except pytest.fail.Exception as error:  # pytest-timeout's alarm rings in this thread
                self._abandon(batch, attempt, error)

    def _watch(self) -> None:
        if now() - self._checked < POLL:
            return
        self._checked = now()
        watchdog.expect(self._timeout)
        self._progress.draw()
        if batch := self._batch:
            for attempt in filter(_is_hung, batch.running()):
                self._abandon(batch, attempt, TimedOut())

    def _abandon(self, batch: Batch, hung: Attempt, error: BaseException) -> None:
        trial = hung.trial or hung.begin()
        trial.abandoned = True
        self._recorder.add(hung, hung.failed(error, self._timeout, []))
        if trial.deadline:
            trial.deadline.miss()
        batch.abandon(hung)

    def leave(self, attempt: Attempt) -> None:
        if self._batch is None or attempt.result is None or attempt is self._batch.attempts[-1]:
            self.drain()

    def drain(self, *, wait: bool = True) -> None:
        if batch := self._batch:
            batch.cancel()
            for attempt in batch.running() if wait else ():
                self.wait(attempt)
            self._batch = None
            if self._gateway.usage_of_children() or process.strays > self._strays:
                self._doubt_usage(batch)
        self._undo.close()

    def _doubt_usage(self, batch: Batch) -> None:
        """Calls that no case could be charged for make the cost of all unknown, not lower."""
        for attempt in batch.attempts:
            if attempt.started and attempt.result:
                usage = total([attempt.result.usage, _UNKNOWN])
                usage.calls = usage.calls or 1
                self._recorder.amend(attempt, usage=usage)


def _is_hung(attempt: Attempt) -> bool:
    """An async body and the metrics time out by themselves, and get a moment for that."""
    trial = attempt.trial
    return bool(trial and trial.deadline and not trial.scoring and trial.deadline.left() < -1)

"""Runs `@per_trial` functions, and records each as a test of its own that has no scores."""

import inspect
import pickle
import threading
import traceback
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import LlmevalError, RunStopped
from pytest_llmeval.files import digest, excerpt, plain
from pytest_llmeval.masking import names_a_secret
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.collect import EvalTest, Job, first_line
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.project import relative
from pytest_llmeval.runs.report import Eval, short_name
from pytest_llmeval.runtime.context import Trial, alone, process
from pytest_llmeval.runtime.loops import user_loop
from pytest_llmeval.runtime.stages import Stage, StageValue, stages
from pytest_llmeval.runtime.threads import helpers


def _name(stage: Stage, root: Path) -> str:
    function = inspect.unwrap(stage.function)
    return f"{relative(Path(function.__code__.co_filename), root)}::{function.__name__}"


def _info(stage: Stage) -> Eval:
    return Eval("", [], group=stage.group, description=first_line(stage.function), shared=True)


def declared_stages(root: Path) -> dict[str, Eval]:
    """The project's own, so that one that this run does not call is not taken for removed."""
    found = {_name(stage, root): _info(stage) for stage in stages}
    return {name: info for name, info in found.items() if not name.startswith("../")}


class _Published(NamedTuple):
    """How a stage ended, for the run's other processes."""

    pickled: bytes = b""
    error: str | None = None
    secrets: tuple[str, ...] = ()  # which its value may hold


class StageRunner:
    def __init__(self, gateway: Gateway, recorder: Recorder, locks: Path) -> None:
        self._gateway, self._recorder, self._locks = gateway, recorder, locks
        self._root = gateway.root
        self._values: dict[tuple[Stage, str, int], Future[StageValue]] = {}
        self._lock = threading.Lock()

    def __call__(self, stage: Stage, reader: Trial, args: Any, kwargs: Any) -> "Future[StageValue]":
        bound = inspect.signature(stage.function).bind(*args, **kwargs)
        # A variant may reach the stage by a patch, and not by an argument.
        choices = {"model": reader.model, "test's variant": reader.variant}
        given = plain(dict(bound.arguments) | {k: name for k, name in choices.items() if name})
        key = stage, digest(given), reader.case.trial
        with self._lock:
            if key not in self._values:
                info = _info(stage)
                info.cases, info.reader = [self._label(given)], reader.test
                test = EvalTest(
                    _name(stage, self._root), info, reader.model, variant=reader.variant
                )
                job = Job(test, Case(id=info.cases[0], input=given))
                work = partial(stage.function, *bound.args, **bound.kwargs)
                # A thread of its own, so that no one reader's timeout ends it for all.
                once = partial(self._once, Attempt(None, job, reader.case.trial), work)
                self._values[key] = Context().run(helpers.submit, once)
            return self._values[key]

    def _label(self, given: dict[str, Any]) -> str:
        """It becomes a case's id, which nothing masks."""
        if self._gateway.masker.value(given) != given or any(map(names_a_secret, given)):
            return digest(given)
        words = " ".join(map(str, given.values())) or "run"
        return words if len(words) <= 60 else f"{excerpt(words, 47)} {digest(given)}"

    def _once(self, attempt: Attempt, work: "partial[Any]") -> StageValue:
        """The first process to ask runs it. If that one dies, its lock passes to the next."""
        __tracebackhide__ = True
        from filelock import FileLock

        name, shared = short_name(attempt.job.test.id), self._gateway.shared
        line = inspect.unwrap(work.func).__code__.co_firstlineno  # two classes may share a name
        key = digest([attempt.key, attempt.job.case.input, line], 32)
        with FileLock(self._locks / key):
            if (published := shared.get(key)) is None:
                try:
                    value = self._run(attempt, work)
                except LlmevalError as error:
                    shared.put(key, _Published(error=str(error)))
                    raise
                secrets = tuple(self._gateway.masker.secrets())
                shared.put(key, _publish(name, value)._replace(secrets=secrets))
                return value
        if published.error:
            raise LlmevalError(published.error)
        for secret in published.secrets:
            self._gateway.masker.add(secret)
        try:
            return StageValue(*pickle.loads(published.pickled))
        except Exception as error:
            raise LlmevalError(_cannot_cross(name, error)) from None

    def _run(self, attempt: Attempt, work: "partial[Any]") -> StageValue:
        __tracebackhide__ = True
        trial, values = attempt.begin(), []

        def body() -> None:
            __tracebackhide__ = True
            values.append(user_loop.call(work))
            for usage, _ in self._gateway.usage_of_children() if process.trial else ():
                trial.usage.append(usage)

        # Where its reader runs alone, the threads that start meanwhile are the stage's.
        with alone(trial) if process.trial else nullcontext():
            result = attempt.run(body, self._gateway.settings.timeout, threads=True)
        self._recorder.add(attempt, result)
        if attempt.result is None:
            raise RunStopped
        if attempt.error:
            # One line for each reader, and not the same traceback for them all.
            frames = traceback.extract_tb(attempt.error.__traceback__)
            own = [frame for frame in frames if "site-packages" not in frame.filename]
            own = [frame for frame in own if Path(frame.filename).is_relative_to(self._root)]
            place = "".join(
                f" ({relative(Path(f.filename), self._root)}:{f.lineno})" for f in own[-1:]
            )
            name, error = short_name(attempt.result.test), attempt.result.error
            raise LlmevalError(f"{name}() did not finish: {error}{place}")
        calls = (*attempt.key[:2], "calls")
        repeated = trial.repeats_draw or self._gateway.shared.repeats(
            calls, attempt.number, bool(trial.usage)
        )
        return StageValue(values[0], trial.masked, repeated)


def _publish(name: str, value: StageValue) -> _Published:
    try:
        return _Published(pickle.dumps(tuple(value)))
    except Exception as error:  # which matters only if another process asks
        return _Published(error=_cannot_cross(name, error))


def _cannot_cross(name: str, error: Exception) -> str:
    return (
        f"{name}() ran in another worker, and its value cannot be pickled ({error}). Return plain "
        "data, or set `isolation: thread`."
    )

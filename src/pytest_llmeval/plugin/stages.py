"""Runs `@per_trial` functions, and records each as a test of its own that has no scores."""

import inspect
import threading
import traceback
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import LlmevalError, RunStopped
from pytest_llmeval.files import digest, excerpt, plain
from pytest_llmeval.plugin.collect import EvalTest, Job, first_line
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.trial import Attempt
from pytest_llmeval.project import relative
from pytest_llmeval.runs import context
from pytest_llmeval.runs.loops import user_loop
from pytest_llmeval.runs.masking import names_a_secret
from pytest_llmeval.runs.report import Eval, Report, short_name
from pytest_llmeval.runs.shared import Stage, stages
from pytest_llmeval.runs.threads import helpers


def _name(stage: Stage, root: Path) -> str:
    function = inspect.unwrap(stage.function)
    return f"{relative(Path(function.__code__.co_filename), root)}::{function.__name__}"


def _info(stage: Stage) -> Eval:
    return Eval("", [], group=stage.group, description=first_line(stage.function), shared=True)


def declared_stages(root: Path) -> dict[str, Eval]:
    """The project's own, so that one that this run does not call is not taken for removed."""
    found = {_name(stage, root): _info(stage) for stage in stages}
    return {name: info for name, info in found.items() if not name.startswith("../")}


class StageRunner:
    def __init__(self, root: Path, report: Report, recorder: Recorder) -> None:
        self._root, self._report, self._recorder = root, report, recorder
        self._values: dict[tuple[Stage, str, int], Future[Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, stage: Stage, reader: context.Trial, args: Any, kwargs: Any) -> Any:
        reader.read_stage = True
        bound = inspect.signature(stage.function).bind(*args, **kwargs)
        given = plain(dict(bound.arguments) | ({"model": reader.model} if reader.model else {}))
        words = " ".join(map(str, given.values())) or "run"
        label = words if len(words) <= 60 else f"{excerpt(words, 47)} {digest(given)}"
        # The label becomes a case's id, which nothing masks.
        if self._recorder.gateway.masker.text(words) != words or any(map(names_a_secret, given)):
            label = digest(given)
        key = stage, digest(given), reader.case.trial
        with self._lock:
            if key not in self._values:
                name = _name(stage, self._root)
                info = self._report.tests.setdefault(name, _info(stage))
                info.cases += [label] * (label not in info.cases)
                info.reader = info.reader or reader.test
                job = Job(EvalTest(name, info, reader.model, None), Case(id=label, input=given))
                attempt = Attempt(None, job, reader.case.trial)
                # A thread of its own, so that no one reader's timeout ends it for all.
                work = partial(self._run, attempt, stage, bound)
                self._values[key] = Context().run(helpers.submit, work)
            return self._values[key]

    def _run(self, attempt: Attempt, stage: Stage, bound: inspect.BoundArguments) -> Any:
        __tracebackhide__ = True
        context.overlapping.set(trial := attempt.begin())
        values = []

        def body() -> None:
            __tracebackhide__ = True
            work = partial(stage.function, *bound.args, **bound.kwargs)
            values.append(user_loop.call(work, trial.start_over))

        result = attempt.run(body, self._recorder.gateway.settings.timeout, threads=True)
        self._recorder.add(attempt, result)
        if result is None:
            raise RunStopped
        if attempt.error:
            # One line for each reader, and not the same traceback for them all.
            frames = traceback.extract_tb(attempt.error.__traceback__)
            own = [frame for frame in frames if "site-packages" not in frame.filename]
            own = [frame for frame in own if Path(frame.filename).is_relative_to(self._root)]
            place = "".join(
                f" ({relative(Path(f.filename), self._root)}:{f.lineno})" for f in own[-1:]
            )
            raise LlmevalError(f"{short_name(result.test)}() did not finish: {result.error}{place}")
        return values[0]

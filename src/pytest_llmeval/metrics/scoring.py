"""Runs a trial's metrics together. Whatever goes wrong in one becomes its `error` score."""

import inspect
import numbers
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, get_args

import msgspec

from pytest_llmeval.errors import LlmevalError, RunStopped, TimedOut, suggestion
from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import Metric, Sample, Score, loop_for
from pytest_llmeval.metrics.fingerprint import fingerprint
from pytest_llmeval.runs.records import MetricScore, Outcome, oriented, passes
from pytest_llmeval.runtime.context import judging
from pytest_llmeval.runtime.deadlines import Deadline, under, wait_for
from pytest_llmeval.runtime.loops import user_loop
from pytest_llmeval.runtime.threads import helpers
from pytest_llmeval.tracing.spans import span

GRACE = 1.0  # seconds that a metric gets however little of the case's time is left
Job = tuple[Metric, Sample]


def score_all(
    jobs: list[Job],
    deadline: Deadline,
    *,
    threads: bool,
    first: tuple[Metric, ...] = (),
    only: Collection[str] | None = None,
) -> list[MetricScore]:
    """Async metrics overlap. With `threads`, any that may wait has a thread to be left behind in.

    Every job needs the checks in `first`, which see the first output and are not recorded. With
    `only`, just those run, and the metrics that they need.
    """
    named = dict(zip(names_of(metric for metric, _ in jobs), jobs, strict=True))
    if only is not None:
        wanted = [name for name in only if name in named]
        for name in wanted:
            wanted += [
                need for need in named[name][0].needs if need in named and need not in wanted
            ]
        named = {name: job for name, job in named.items() if name in wanted}
    token = judging.set(True)
    try:
        checks = {check.name: (check, sample) for _, sample in jobs[:1] for check in first}
        unmet = checks and _unmet(tuple(checks), _in_order_of_need(checks, deadline, threads))
        if unmet:
            scores = {name: metric.held_back(unmet) for name, (metric, _) in named.items()}
        else:
            scores = _in_order_of_need(named, deadline, threads)
        return [_recorded(name, scores[name], *named[name]) for name in named]
    finally:
        judging.reset(token)


def names_of(metrics: Iterable[Metric]) -> list[str]:
    """A second metric of one name gets a number."""
    names: dict[str, None] = {}
    for metric in metrics:
        name, count = metric.name, 1
        while name in names:
            count += 1
            name = f"{metric.name}_{count}"
        names[name] = None
    return list(names)


def evaluate(metric: Metric, sample: Sample, name: str = "") -> Score:
    """One metric's checked score, where 1 is the best. It blocks, so no event loop may call it."""
    with nullcontext() if metric.only_computes() else span(name or metric.name, "metric"):
        try:
            measured = metric.measure(sample)
            if inspect.iscoroutine(pending := measured):
                # Only the tests' loop is replaced when a coroutine times out on it.
                loop = loop_for(metric.measure)
                measured = loop.call(lambda: pending) if loop is user_loop else loop.wait(pending)
            return _checked(measured, metric)
        except (RunStopped, TimedOut, KeyboardInterrupt, CancelledError):
            raise
        except BaseException as error:  # pytest.fail() and sys.exit() raise outside Exception
            if not isinstance(error, LlmevalError):
                return _error(f"{type(error).__name__}: {error}")
            raw = getattr(error, "raw", None)
            return Score(None, "error", str(error), details=None if raw is None else {"reply": raw})


def start(metric: Metric, sample: Sample, name: str = "") -> "Future[Score]":
    return helpers.submit(lambda: evaluate(metric, sample, name))


def _in_order_of_need(jobs: dict[str, Job], deadline: Deadline, threads: bool) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    while len(scores) < len(jobs):
        waiting = [name for name in jobs if name not in scores]
        ready = [name for name in waiting if all(need in scores for need in jobs[name][0].needs)]
        for name in [] if ready else waiting:
            need = next(need for need in jobs[name][0].needs if need not in scores)
            hint = "They need each other." if need in jobs else suggestion(need, jobs)
            return scores | dict.fromkeys(waiting, _error(f"{name} needs {need!r}. {hint}"))
        started, here = {}, []
        for name in ready:
            metric, sample = jobs[name]
            if metric.needs and (unmet := _unmet(metric.needs, scores)):
                scores[name] = metric.held_back(unmet)
            elif (threads and not metric.only_computes()) or (len(ready) > 1 and metric.is_async()):
                with under(limit := _own(deadline)):
                    started[name] = start(metric, sample, name), limit
            else:
                here.append(name)
        with ExitStack() as held:  # a metric that runs here may keep all others from running
            for _, limit in started.values() if here else ():
                held.enter_context(limit)
            for name in here:
                measure = partial(evaluate, *jobs[name], name)
                scores[name] = _in_time(measure, _own(deadline), deadline)
        for name, (pending, limit) in started.items():
            scores[name] = _in_time(partial(wait_for, pending, limit), limit, deadline)
    return scores


def _own(deadline: Deadline) -> Deadline:
    """Each metric has a deadline of its own, so that one that hangs takes no other with it."""
    return Deadline(max(deadline.left(), GRACE))


def _in_time(result: Callable[[], Score], limit: Deadline, whole: Deadline) -> Score:
    try:
        with under(limit):
            return result()
    except TimedOut:
        return _TIMED_OUT
    finally:  # what a metric waited for a rate limit is not taken from those that need it
        whole.end = max(whole.end, whole.read() + limit.left())


def _unmet(needs: Iterable[str], scores: dict[str, Score]) -> Score | None:
    for need in needs:
        score = scores[need]
        if score.outcome != "pass":
            cause = (score.details or {}).get("cause", need)
            ended = {"miss": "missed", "error": "gave an error"}.get(
                str(score.outcome), "was skipped"
            )
            value = 0.0 if score.outcome == "miss" else None
            reason = f"not run, because {cause} {ended}"
            return Score(value, score.outcome, reason, details={"cause": cause})
    return None


def _checked(measured: Any, metric: Metric) -> Score:
    rising = metric.higher_is_better
    if measured is True or measured is False:
        return _PASS if measured is rising else _MISS
    score = measured if isinstance(measured, Score) else Score(measured)
    if score.outcome not in (None, *get_args(Outcome)):
        return _error(f"the outcome {score.outcome!r} is none of pass, miss, error and skip")
    if score.outcome in ("error", "skip"):
        return msgspec.structs.replace(score, value=None)
    value: Any = score.value
    if value is None and score.outcome:
        value = (score.outcome == "pass") is rising
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if type(value) is not float and not issubclass(type(value), numbers.Real):
        return _error(f"returned {value!r:.80}. Return a bool, a number from 0 to 1, or a Score.")
    for what, number in (("value", value), ("confidence", score.confidence)):
        if number is not None and not 0 <= number <= 1:
            return _error(f"the {what} {number!r} is not a number from 0 to 1")
    outcome = score.outcome or ("pass" if passes(value, metric.threshold, rising) else "miss")
    return Score(
        oriented(float(value), rising), outcome, score.reason, score.confidence, score.details
    )


def _recorded(name: str, score: Score, metric: Metric, sample: Sample) -> MetricScore:
    details = plain(score.details)
    return MetricScore(
        name,
        None if score.value is None else oriented(score.value, metric.higher_is_better),
        score.outcome or "error",
        plain(str(score.reason or "")),
        None if score.confidence is None else float(score.confidence),
        details if isinstance(details, dict | None) else {"details": details},
        fingerprint(metric, sample),
        float(metric.threshold),
        higher_is_better=metric.higher_is_better,
    )


def _error(reason: str) -> Score:
    return Score(None, "error", reason)


_PASS, _MISS = Score(1.0, "pass"), Score(0.0, "miss")
_TIMED_OUT = _error("timed out. Raise `timeout` in the policy if it needs longer.")

"""Runs a trial's metrics together. Whatever goes wrong in one becomes its `error` score."""

import inspect
import numbers
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, get_args

import msgspec

from pytest_llmeval.errors import LlmevalError, RunStopped, TimedOut, suggestion
from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import Metric, Sample, Score
from pytest_llmeval.metrics.fingerprint import fingerprint
from pytest_llmeval.runs.context import judging
from pytest_llmeval.runs.records import MetricScore, Outcome
from pytest_llmeval.runs.threads import helpers, model_loop, time_limit, user_loop
from pytest_llmeval.runs.tracing import span

GRACE = 1.0  # seconds that a metric gets however little of the case's time is left
Job = tuple[Metric, Sample]


def score_all(
    jobs: list[Job], deadline: float, *, threads: bool, first: tuple[Metric, ...] = ()
) -> list[MetricScore]:
    """`deadline` is on the monotonic clock. Without `threads`, users' plain functions run here.

    Every job needs the checks in `first`, which see the first output and are not recorded.
    """
    named: dict[str, Job] = {}
    for job in jobs:
        name, count = job[0].name, 1
        while name in named:
            count += 1
            name = f"{job[0].name}_{count}"
        named[name] = job
    token = judging.set(True)
    try:
        checks = {check.name: (check, sample) for _, sample in jobs[:1] for check in first}
        unmet = checks and _unmet(tuple(checks), _in_order_of_need(checks, deadline, threads))
        scores = (
            dict.fromkeys(named, unmet) if unmet else _in_order_of_need(named, deadline, threads)
        )
        return [_recorded(name, scores[name], *named[name]) for name in named]
    finally:
        judging.reset(token)


async def evaluate(metric: Metric, sample: Sample) -> Score:
    """One metric's checked score, for metrics that are made of others."""
    import asyncio

    started = _start(metric, sample)
    return started if isinstance(started, Score) else await asyncio.wrap_future(started)


def _in_order_of_need(jobs: dict[str, Job], deadline: float, threads: bool) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    while len(scores) < len(jobs):
        waiting = [name for name in jobs if name not in scores]
        ready = [name for name in waiting if all(need in scores for need in jobs[name][0].needs)]
        for name in [] if ready else waiting:
            need = next(need for need in jobs[name][0].needs if need not in scores)
            hint = "They need each other." if need in jobs else suggestion(need, jobs)
            return scores | dict.fromkeys(waiting, _error(f"{name} needs {need!r}. {hint}"))
        started: dict[str, Score | Future[Score]] = {}
        here = []
        for name in ready:
            metric, sample = jobs[name]
            if metric.needs and (unmet := _unmet(metric.needs, scores)):
                started[name] = unmet
            elif threads or metric.is_ours() or metric.is_async():
                started[name] = _start(metric, sample)
            else:
                here.append(name)
        for name in here:
            try:
                with time_limit(_left(deadline)):
                    scores[name] = _measure_traced(*jobs[name])
            except TimedOut:
                scores[name] = _TIMED_OUT
        limit = time.monotonic() + _left(deadline)
        for name, outcome in started.items():
            scores[name] = outcome if isinstance(outcome, Score) else _wait(outcome, limit)
    return scores


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), GRACE)


def _wait(pending: "Future[Score]", limit: float) -> Score:
    try:
        return pending.result(max(limit - time.monotonic(), 0))
    except TimeoutError:
        return _TIMED_OUT
    finally:
        pending.cancel()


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


def _start(metric: Metric, sample: Sample) -> "Score | Future[Score]":
    if metric.is_async():
        loop = model_loop if metric.is_ours() else user_loop
        return loop.submit(_measure_async(metric, sample))
    if metric.is_ours():
        return _measure(metric, sample)
    return helpers.submit(lambda: _measure_traced(metric, sample))


def _measure(metric: Metric, sample: Sample) -> Score:
    try:
        measured: Any = metric.measure(sample)
        if inspect.iscoroutine(measured):  # from a lambda or a decorated function
            measured = user_loop.wait(measured)
        return _checked(measured, metric)
    except BaseException as error:
        return _failed(error)


def _measure_traced(metric: Metric, sample: Sample) -> Score:
    with span(metric.name, "metric"):
        return _measure(metric, sample)


async def _measure_async(metric: Metric, sample: Sample) -> Score:
    with span(metric.name, "metric"):
        try:
            pending: Any = metric.measure(sample)
            return _checked(await pending, metric)
        except BaseException as error:
            return _failed(error)


def _failed(error: BaseException) -> Score:
    # pytest.fail() and sys.exit() raise outside Exception, and are still the metric's failure.
    if isinstance(error, RunStopped | TimedOut | KeyboardInterrupt | GeneratorExit):
        raise error
    if type(error).__name__ == "CancelledError":
        raise error
    reason = str(error) if isinstance(error, LlmevalError) else f"{type(error).__name__}: {error}"
    raw = getattr(error, "raw", None) if isinstance(error, LlmevalError) else None
    return Score(None, "error", reason, details=None if raw is None else {"reply": raw})


def _checked(measured: Any, metric: Metric) -> Score:
    if measured is True or measured is False:
        return _PASS if measured else _MISS
    score = measured if isinstance(measured, Score) else Score(measured)
    if score.outcome not in (None, *get_args(Outcome)):
        return _error(f"the outcome {score.outcome!r} is none of pass, miss, error and skip")
    if score.outcome in ("error", "skip"):
        return msgspec.structs.replace(score, value=None)
    value: Any = score.value
    if value is None and score.outcome:
        value = score.outcome == "pass"
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if type(value) is not float and not issubclass(type(value), numbers.Real):
        return _error(f"returned {value!r:.80}. Return a bool, a number from 0 to 1, or a Score.")
    for what, number in (("value", value), ("confidence", score.confidence)):
        if number is not None and not 0 <= number <= 1:
            return _error(f"the {what} {number!r} is not a number from 0 to 1")
    outcome = score.outcome or ("pass" if value >= metric.threshold else "miss")
    return Score(float(value), outcome, score.reason, score.confidence, score.details)


def _recorded(name: str, score: Score, metric: Metric, sample: Sample) -> MetricScore:
    details = plain(score.details)
    return MetricScore(
        name,
        score.value,
        score.outcome or "error",
        plain(str(score.reason or "")),
        None if score.confidence is None else float(score.confidence),
        details if isinstance(details, dict | None) else {"details": details},
        fingerprint(metric, sample),
        float(metric.threshold),
    )


def _error(reason: str) -> Score:
    return Score(None, "error", reason)


_PASS, _MISS = Score(1.0, "pass"), Score(0.0, "miss")
_TIMED_OUT = _error("timed out. Raise `timeout` in the policy if it needs longer.")

"""One trial of one case: the test's body, then its metrics, then the record of both."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_llmeval.errors import LlmevalError, RunStopped, TimedOut
from pytest_llmeval.files import digest, excerpt, plain, snapshot
from pytest_llmeval.metrics.base import Sample
from pytest_llmeval.metrics.coercion import as_metric
from pytest_llmeval.metrics.scoring import names_of, score_all
from pytest_llmeval.models import accounts
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.masked_scores import as_recorded
from pytest_llmeval.models.outages import is_outage
from pytest_llmeval.outputs.attachments import attachments_in
from pytest_llmeval.outputs.reading import stored_form
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.plugin.collect import Job
from pytest_llmeval.runs.records import MetricScore, Result, Status, awaits_review, total
from pytest_llmeval.runs.traces import stored_trace
from pytest_llmeval.runtime.context import Trial, current, own_trial
from pytest_llmeval.runtime.deadlines import Deadline, now
from pytest_llmeval.tracing.otel_import import join


def score(output: Any, /, *metrics: Any, **fields: Any) -> None:
    """Record what to measure. `fields` add to the case's, or stand in for them."""
    __tracebackhide__ = True
    if (trial := current()) is None:
        pytest.fail(
            "score() needs a test marked with @pytest.mark.llmeval(DATASET).", pytrace=False
        )
    if inspect.isawaitable(output):
        raise TypeError("score() was given an awaitable. Await it first.")
    given = [m for item in metrics for m in (item if isinstance(item, list | tuple) else [item])]
    if inspect.isfunction(derive := fields.get("expected")):
        fields |= {"expected": derive(), "_expected": derive}
    # The metrics run later, and the test may go on to extend its list of messages.
    trial.to_score.append((snapshot(output), tuple(map(as_metric, given)), snapshot(fields)))


class NothingChecked(LlmevalError):
    pass


@dataclass(eq=False)
class Attempt:
    """A trial that is planned, running or finished."""

    item: Any
    job: Job
    number: int
    place: int = 0  # in the order of reporting
    only: list[str] | None = None  # the metrics to score, unless it is all
    trial: Trial | None = None
    started: float | None = None
    seconds: float = 0.0
    cpu: float = 0.0  # seconds of those in which its process computed, where it ran alone
    latency: float | None = None
    result: Result | None = None  # stays None if the run stops first
    error: BaseException | None = None
    printed: dict[str, list[str]] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.job.test.id, self.job.case.id, self.number

    def begin(self) -> Trial:
        test = self.job.test
        self.trial = Trial(test.id, self.job.case.for_trial(self.number), test.model, test.variant)
        return self.trial

    def run(self, body: Callable[[], Any], timeout: float, *, threads: bool) -> Result | None:
        """The result, or None where the run has stopped. An exception is kept in `error`."""
        __tracebackhide__ = True
        trial = self.trial
        assert trial is not None
        self.started, deadline = now(), Deadline(timeout)
        trial.deadline, began, scores, token = deadline, trial.clock(), [], own_trial.set(trial)
        try:
            body()
            trial.scoring = True
            accounts.add_unseen_calls(trial)
            if deadline.left() < 0:
                raise TimedOut
            # A body that only reads a stage's value has no latency of its own.
            live = not any(u.cached for u in trial.usage) and (trial.usage or not trial.read_stage)
            seconds = max(trial.clock() - began, 0)
            saved = active().saved_seconds(trial, seconds)
            trial.stages = {n: max(s, saved.get(n, 0)) for n, s in trial.stages.items()}
            self.latency = round(seconds + saved.get("", 0), 6) if live or saved else None
            scores = self._scores(trial, deadline, threads)
            if not (self.job.test.info.shared or self.only is not None) and all(
                map(_says_nothing, scores)
            ):
                cause = "every metric was skipped" if scores else "score() was given no metric"
                raise NothingChecked(f"nothing was checked: {cause}. Give it one that applies.")
            if trial.outages and any(score.outcome == "miss" for score in scores):
                scores = []  # the application has answered without its model
                raise LlmevalError(f"it missed after a call failed: {accounts.failed_call(trial)}")
        except RunStopped:
            return None
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            trial.scoring = True  # which also silences the alarm
            return None if self.result or trial.stopped else self.failed(error, timeout, scores)
        finally:
            own_trial.reset(token)
        return None if trial.stopped else self.record("ran", None, scores)

    def failed(self, error: BaseException, timeout: float, scores: list[MetricScore]) -> Result:
        trial = self.trial or self.begin()
        # The code may have wrapped the interruption in an error of its own.
        if (deadline := trial.deadline) and (isinstance(error, TimedOut) or deadline.missed):
            trial.abandoned = True
            deadline.miss()
            error = LlmevalError(timed_out(timeout))
        self.error = error
        status: Status
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            status, said = "skipped", str(error)
        elif isinstance(error, LlmevalError):
            status, said = "error", str(error)
        else:
            known = is_outage(error, active().settings.outages)
            met = accounts.failed_call(trial) or trial.unavailable
            status, said = "error" if known or met else "failed", f"{type(error).__name__}: {error}"
            said += f" (after: {met})" * bool(met and not known)
        return self.record(status, excerpt(plain(said), 2000), scores)

    def record(self, status: Status, error: str | None, scores: list[MetricScore]) -> Result:
        case, trial = self.job.case, self.trial or self.begin()
        trial.ended = not trial.abandoned
        if trial.imported:
            join(trial)
        self.seconds = now() - (self.started or now())
        store = Store(active().root)
        each = [plain(store.kept(output)) for output in _outputs(trial)]
        outputs = [output for n, output in enumerate(each) if output not in each[:n]]
        if len(outputs) > 1:
            calls = zip(each, trial.to_score, strict=False)
            scored = (outputs.index(output) for output, (_, metrics, _) in calls for _ in metrics)
            metrics = (metric for _, metrics, _ in trial.to_score for metric in metrics)
            parts = dict(zip(names_of(metrics), scored, strict=True))
            for score in scores:
                score.part = parts[score.metric]
        fields, given = {}, {}
        if trial.judge_usage or any(map(awaits_review, scores)):
            given = {name: value for *_, passed in trial.to_score for name, value in passed.items()}
            given.pop("_expected", None)
            fields = {name: case[name] for name in ("context", "criteria") if name in case} | given
        if case.files:
            columns = {"context": case.context} | case.columns | {"output": None}
            fields = {name: v for name, v in columns.items() if attachments_in(v)} | fields
        return Result(
            test=trial.test,
            case=case.id,
            trial=self.number,
            output=outputs[0] if len(outputs) == 1 else outputs or None,
            scores=scores,
            status=status,
            error=error,
            input=plain(store.kept(case.input)),
            expected=plain(store.kept(case.expected)),
            fields=plain(store.kept(fields)) if fields else {},
            given=sorted(given),
            metadata=case.labels(),
            must_pass=case.must_pass,
            line=case.line,
            fingerprint=case.fingerprint(),
            usage=total(trial.usage) if trial.usage else None,
            billed=accounts.billed(trial),
            judge_usage=total(trial.judge_usage) if trial.judge_usage else None,
            latency=self.latency,
            stages={n: None if self.latency is None else s for n, s in trial.stages.items()}
            or None,
            only=self.only,
            repeats_draw=trial.repeats_draw and not trial.usage,
            trace=stored_trace(trial.spans, store, active().masker),
        )

    def _scores(self, trial: Trial, deadline: Deadline, threads: bool) -> list[MetricScore]:
        usage, spans = total(trial.usage), list(trial.spans)
        several = len(trial.to_score) > 1 and len(set(map(digest, _outputs(trial)))) > 1
        jobs = [
            (metric, sample)
            for output, metrics, fields in trial.to_score
            for sample in [Sample(output, trial.case, fields, usage, self.latency, spans, several)]
            for metric in metrics
        ]
        test = self.job.test
        for metric, _ in jobs:
            if metric.needs or test.needs:
                test.info.needs[metric.name] = [*(need.name for need in test.needs), *metric.needs]
        scores = score_all(jobs, deadline, threads=threads, first=test.needs, only=self.only)
        return as_recorded(active(), trial, scores) if trial.masked and scores else scores


def _outputs(trial: Trial) -> list[Any]:
    return [stored_form(output) for output, *_ in trial.to_score]


def timed_out(timeout: float) -> str:
    return f"timed out after {timeout:g} s. Raise `timeout` in the policy."


def _says_nothing(score: MetricScore) -> bool:
    return score.outcome == "skip" and not awaits_review(score)

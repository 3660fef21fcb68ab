"""Runs a metric on labelled rows, as a test would."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_llmeval.calibration import bias
from pytest_llmeval.calibration.agreement import Options, calibrate
from pytest_llmeval.calibration.asking import judges_in
from pytest_llmeval.calibration.label_kinds import kind_of
from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.cases.case import to_case
from pytest_llmeval.cases.columns import Renamer
from pytest_llmeval.config.policy import Policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.metrics.base import Metric, Sample
from pytest_llmeval.metrics.fingerprint import fingerprint
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.runs.calibrations import Calibration
from pytest_llmeval.runs.labels import LABELS, first_verdict, on_scale
from pytest_llmeval.runs.records import MetricScore, Usage, oriented, total
from pytest_llmeval.runtime.context import Trial, own_trial
from pytest_llmeval.runtime.deadlines import Deadline

CONCURRENCY = 16  # unless the policy sets one: no test body runs, so none can share state


def calibrate_metric(
    root: Path, policy: Policy, metric: Metric, rows: list[Row], source: str, options: Options
) -> Calibration:
    """Raises InputError for rows that cannot be judged, before any call."""
    rows = [replace(row, verdict=None, confidence=None, first=None, reason="") for row in rows]
    try:
        kind = kind_of(rows, options.scale, options.pass_at, options.rising)
    except ValueError as error:
        raise InputError(str(error), source) from None
    against = getattr(metric, "against", None)  # the field of a metric that compares two outputs
    sides = bias.sides_of(rows) if against and not kind.scale else None
    if not (kind.binary or kind.scale or sides):
        problem = "a metric is held against labels of pass and fail, or ratings (give --scale)."
        raise InputError(problem, source)
    if kind.scale and not kind.bounded:  # the metric's 0 and 1 would land on the wrong ratings
        problem = "the labels run from {:g} to {:g}, which may not be their whole scale."
        raise InputError(f"{problem.format(*kind.scale)} Give it, as in --scale 1-5.", source)
    rename = Renamer((row.data for row in rows), None, source)
    samples = [_sample(row, rename, source, against if sides else None) for row in rows]
    tie = "tie" if sides == ("a", "b") or any(row.label == "tie" for row in rows) else 0.0

    threshold = oriented(metric.threshold, metric.higher_is_better)

    def in_labels_terms(value: float | None, passed: bool | None = None) -> Value:
        if value is None:
            return None
        if sides:
            return tie if value == 0.5 else sides[value < 0.5]
        if kind.scale:
            return on_scale(value, kind.scale, kind.rising)
        return float(value >= threshold if passed is None else passed)

    with Gateway(root, policy) as gateway:
        judged = _judge_all(gateway, metric, samples, policy.concurrency or CONCURRENCY)
    for row, (score, *_) in zip(rows, judged, strict=True):
        quality = None if score.value is None else score.quality
        row.verdict = in_labels_terms(quality, score.outcome == "pass")
        row.confidence, row.reason = score.confidence, gateway.masker.text(score.reason)
        if first := first_verdict(score):
            row.first = in_labels_terms(first[0]), first[1]
    # Our own labels decide pass or miss in the gate, so that is what they must agree on.
    if kind.scale and options.pass_at is None and (kind.scale == (0, 1) or source == LABELS):
        options = replace(options, pass_at=on_scale(threshold, kind.scale, kind.rising))
    elif kind.binary:
        options = replace(options, pass_at=None)
    found = calibrate(rows, metric.name, source, replace(options, scale=kind.scale))
    found.fingerprint = judged[0][0].fingerprint
    found.usage = total(usage for _, usage, _ in judged)
    found.judges = sorted({name for *_, names in judged for name in names})
    if failed := [row for row in rows if row.verdict is None]:
        found.notes.append(f"The first row with no verdict is {failed[0].id}: {failed[0].reason}")
    return found


def _sample(row: Row, rename: Renamer, source: str, against: str | None) -> Sample:
    data = rename(row.data)[0] | {"id": row.id}
    if against and (pair := bias.outputs(row)):
        data |= {"output": pair[0], against: pair[1]}
    if "output" not in data:
        problem = "the row has no 'output' to judge. Name its column with --output."
        raise InputError(problem, source, row.line)
    return Sample(data["output"], to_case(data, source, row.line or 0), row.given)


def _judge_all(
    gateway: Gateway, metric: Metric, samples: list[Sample], concurrency: int
) -> list[tuple[MetricScore, Usage, list[str]]]:
    def judge(sample: Sample) -> tuple[MetricScore, Usage, list[str]]:
        gateway.check_running()
        own_trial.set(trial := Trial("calibrate", sample.case))
        deadline = Deadline(gateway.settings.timeout)
        score = score_all([(alone, sample)], deadline, threads=True)[0]
        score.fingerprint = fingerprint(metric, Sample(None, sample.case))
        return score, total(trial.judge_usage), judges_in(trial.spans)

    alone = structs.replace(metric, needs=())  # the other metrics of its test are not here
    pool = ThreadPoolExecutor(concurrency)
    try:
        return list(pool.map(lambda sample: copy_context().run(judge, sample), samples))
    finally:
        gateway.shut("the calibration has ended")
        pool.shutdown(wait=False, cancel_futures=True)

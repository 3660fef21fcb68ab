"""Runs a metric on labelled rows, as a test would."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_llmeval.calibration.agreement import Options, calibrate
from pytest_llmeval.calibration.kinds import kind_of
from pytest_llmeval.calibration.rows import Row
from pytest_llmeval.cases.case import to_case
from pytest_llmeval.errors import InputError, LlmevalError, RunStopped
from pytest_llmeval.gate.policy import Policy
from pytest_llmeval.metrics.base import Metric, Sample
from pytest_llmeval.metrics.fingerprint import fingerprint
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.runs.calibrations import Calibration
from pytest_llmeval.runs.context import Trial, overlapping
from pytest_llmeval.runs.records import MetricScore, Usage, total

CONCURRENCY = 16  # unless the policy sets one: no test body runs, so none can share state


def calibrate_metric(
    root: Path, policy: Policy, metric: Metric, rows: list[Row], source: str, options: Options
) -> Calibration:
    """Raises InputError for rows that cannot be judged, before any call."""
    rows = [replace(row, verdict=None, confidence=None, reason="") for row in rows]
    samples = [_sample(row, source) for row in rows]
    if all(row.label is None for row in rows):
        raise InputError("no row has a label. Check --label.", source)
    try:
        kind = kind_of(rows, options.scale, options.pass_at)
    except ValueError as error:
        raise InputError(str(error), source) from None
    if not (kind.binary or kind.scale):
        problem = "a metric is held against labels of pass and fail, or ratings (give --scale)."
        raise InputError(problem, source)
    with Gateway(root, policy) as gateway:
        judged = _judge_all(gateway, metric, samples, policy.concurrency or CONCURRENCY)
    for row, (score, _) in zip(rows, judged, strict=True):
        row.confidence, row.reason = score.confidence, gateway.masker.text(score.reason)
        if score.value is not None and kind.scale:
            row.verdict = kind.scale[0] + score.value * (kind.scale[1] - kind.scale[0])
        elif score.value is not None:
            row.verdict = float(score.outcome == "pass")
    if kind.scale == (0, 1) and options.pass_at is None:
        options = replace(options, pass_at=metric.threshold)
    elif kind.binary:
        options = replace(options, pass_at=None)
    found = calibrate(rows, metric.name, source, replace(options, scale=kind.scale))
    found.fingerprint = judged[0][0].fingerprint
    found.usage = total(usage for _, usage in judged)
    if failed := [row for row in rows if row.verdict is None]:
        found.notes.append(f"The first row with no verdict is {failed[0].id}: {failed[0].reason}")
    return found


def _sample(row: Row, source: str) -> Sample:
    if "output" not in row.data:
        problem = "the row has no 'output' to judge. Name its column with --output."
        raise InputError(problem, source, row.line)
    case = to_case(row.data | {"id": row.id}, source, row.line or 0)
    return Sample(row.data["output"], case)


def _judge_all(
    gateway: Gateway, metric: Metric, samples: list[Sample], concurrency: int
) -> list[tuple[MetricScore, Usage]]:
    def judge(sample: Sample) -> tuple[MetricScore, Usage]:
        gateway.check_running()
        overlapping.set(trial := Trial("calibrate", sample.case))
        deadline = time.monotonic() + gateway.settings.timeout
        score = score_all([(alone, sample)], deadline, threads=True)[0]
        score.fingerprint = fingerprint(metric, sample)
        return score, total(trial.judge_usage)

    alone = structs.replace(metric, needs=())  # the other metrics of its test are not here
    pool = ThreadPoolExecutor(concurrency)
    try:
        return list(pool.map(lambda sample: copy_context().run(judge, sample), samples))
    except RunStopped as stop:
        raise LlmevalError(str(stop)) from None
    finally:
        gateway.shut("the calibration has ended")
        pool.shutdown(wait=False, cancel_futures=True)

"""What the gate asks of judges and labels: kappa earned, calibrations fresh, labels accepted."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pytest_llmeval.gate.alignment import Table
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.runs.calibrations import CALIBRATIONS, Calibration, of_judge, read_calibrations
from pytest_llmeval.runs.labels import Label, function_of, is_labelled
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.runs.wording import count, label, some

MIN_LABELS = 20  # on fewer, a high kappa is too easily luck
MAX_NO_VERDICT = 0.1  # a judge that fails on the hard rows would look better for it


def check_calibrations(
    tables: list[Table], reference: Reference, root: Path, verdict: Verdict
) -> Iterator[str]:
    """Yields the reasons to block, and adds notes and next steps to the verdict."""
    stored = read_calibrations(root)
    for table in tables:
        # One judge may do well in one eval and badly in another.
        own = [c for c in stored if c.test in ("", function_of(table.test))]
        newest = {of_judge(calibration.fingerprint): calibration for calibration in reversed(own)}
        for metric in table.columns:
            least = reference.limits(table.test, metric).min_kappa
            if least is None and not own:
                continue
            name, marks = label(table.test, metric), _fingerprints(table, metric)
            found = [newest[mark] for mark in marks if mark in newest]
            command = f"`llmeval calibrate --metric {function_of(table.test)}::{metric}`"
            age = max(map(_days_old, found), default=0)
            if age > (days := reference.gate.calibration_days):
                verdict.note_drift(
                    "calibration",
                    name,
                    f"The calibration of {name} is {count(age, 'day')} old (calibration_days: "
                    f"{days}). Renew it with {command}.",
                )
            if least is None:
                continue
            problems = [problem for c in found if (problem := shortfall(c, least))]
            if len(found) < len(marks):
                known = any(calibration.metric == metric for calibration in own)
                changed = "its judge or rubric has changed since it was calibrated"
                problems = [changed if known else "it has not been calibrated"]
            if problems:
                yield f"{name} needs a kappa of {least:g} against people, but {problems[0]}."
                verdict.next_steps.append(
                    f"Label outputs with `llmeval review --sample 50`, run {command}, and commit "
                    f"{CALIBRATIONS}/."
                )


def shortfall(calibration: Calibration, least: float) -> str | None:
    """Why a calibration does not show a kappa of `least`."""
    if calibration.compared < MIN_LABELS:
        return f"it was measured on {count(calibration.compared, 'label')}, under {MIN_LABELS}"
    labelled = calibration.compared + calibration.no_verdict
    if calibration.no_verdict > MAX_NO_VERDICT * labelled:
        return f"it gave no verdict on {calibration.no_verdict:,} of {count(labelled, 'label')}"
    if calibration.kappa is None:
        return "its labels are all alike, which leaves kappa undefined"
    if calibration.kappa < least - 1e-9:
        return f"it has {calibration.kappa:.3f} on {count(calibration.compared, 'label')}"
    return None


def _fingerprints(table: Table, metric: str) -> set[str]:
    scores = (score for results in table.rows for result in results for score in result.scores)
    return {of_judge(score.fingerprint) for score in scores if score.metric == metric}


def _days_old(calibration: Calibration) -> int:
    return (datetime.now(UTC) - calibration.created.astimezone(UTC)).days


def changed_labels(reference: Reference) -> Iterator[str]:
    """A label decides a score, so a branch cannot give, alter or drop one unseen."""
    base, own = reference.base_labels, reference.own_labels
    both = (key for key in own if key in base)
    for what, keys in {
        "added": [key for key in own if key not in base],
        "changed": [key for key in both if _effect(base[key]) != _effect(own[key])],
        "removed": [key for key in base if key not in own],
    }.items():
        if keys:
            named = some(dict.fromkeys(f"{metric} on {case}" for case, metric, *_ in keys))
            yield f"{count(len(keys), 'label')} {what}: {named}."


def _effect(given: Label) -> object:
    return given.value, given.input, given.expected


def review_notes(report: Report) -> Iterator[str]:
    labelled, waiting = set(), set()
    for result in report.results:
        for score in result.scores:
            if score.details and is_labelled(score):
                labelled.add((result.test, result.case, score.metric))
            elif score.details and "review" in score.details:
                waiting.add((result.test, result.case, score.metric))
    if labelled:
        yield f"A person's label decides {count(len(labelled), 'score')}."
    if waiting:
        yield f"Awaiting review: {count(len(waiting), 'score')}. Run `llmeval review`."

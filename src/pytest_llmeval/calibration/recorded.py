"""Each judge against the labels so far, from the verdicts on record. No model is called."""

from collections import defaultdict
from dataclasses import replace

from pytest_llmeval.calibration.agreement import Options, calibrate
from pytest_llmeval.calibration.golden import GoldenSet, newest
from pytest_llmeval.calibration.review import corrected_rates
from pytest_llmeval.runs.calibrations import Calibration, of_judge
from pytest_llmeval.runs.labels import LABELS, Label, metric_name, on_scale
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import count


def recorded(golden: GoldenSet, report: Report | None, options: Options) -> list[Calibration]:
    """One for each metric. With the last run's `report`, they have corrected pass rates."""
    groups, labels = defaultdict(list), golden.labels.values()
    for label in labels:
        groups[label.function, label.metric].append(label)
    rates = corrected_rates(report, {label.key: label for label in labels}) if report else {}
    found = []
    for (test, metric), group in sorted(groups.items()):
        own, current = _of_one_judge(group, golden.judges(test, metric))
        if all(label.judged is None for label in own):
            continue  # only people score it
        made = _calibrate(golden, own, options)
        made.current, made.corrected = current, rates.get((own[-1].test, metric))
        remedy = f"`llmeval calibrate --metric {made.metric}` runs today's judge on them all."
        if not any(label.fingerprint for label in own):
            made.notes.append(f"These labels do not say which judge gave the verdicts. {remedy}")
        if others := len(group) - len(own):
            left_out = f"Left out: {count(others, 'label')} with no verdict from this judge."
            made.notes.append(f"{left_out} {remedy}")
        if doubtful := sum(not label.sampled for label in own):
            made.notes.append(
                f"{doubtful:,} of these labels were not drawn at random. The review queue holds "
                "the hardest cases, so agreement on it is lower than on the rest."
            )
        found.append(made)
    return found


def _of_one_judge(group: list[Label], in_use: set[str]) -> tuple[list[Label], bool | None]:
    """The labels with a verdict from the judge in use, or else from the last judge that gave any.

    Also whether that is the judge in use, where this is known.
    """
    if own := [label for label in group if of_judge(label.fingerprint) in in_use]:
        return own, True
    # One judge has several fingerprints where its rubric is built from the case.
    last = newest(group)
    marks = {of_judge(label.fingerprint) for label in group if label.run == last.run}
    own = [label for label in group if of_judge(label.fingerprint) in marks]
    return own, False if in_use and last.fingerprint else None


def _calibrate(golden: GoldenSet, labels: list[Label], options: Options) -> Calibration:
    like, (rows, options) = newest(labels), golden.rows(labels, options)
    options = replace(
        options,
        pass_at=on_scale(like.threshold, like.scale or (0, 1), options.rising),
        target=options.target if any(row.confidence is not None for row in rows) else None,
    )
    made = calibrate(rows, metric_name(like.function, like.metric), LABELS, options)
    made.judges = sorted({name for label in labels for name in label.judges})
    return made

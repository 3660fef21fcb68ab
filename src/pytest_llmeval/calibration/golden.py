"""The golden set: labels.jsonl as rows to measure a judge on."""

from collections import defaultdict
from pathlib import Path

from pytest_llmeval.calibration.agreement import Options, calibrate
from pytest_llmeval.calibration.review import corrected_rates
from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.runs.calibrations import Calibration
from pytest_llmeval.runs.labels import LABELS, Label, LabelKey, every_label, function_of
from pytest_llmeval.runs.report import Report


def golden_rows(labels: list[Label]) -> list[Row]:
    """A row per output: its last label, beside what each person said."""
    people: dict[LabelKey, dict[str, Value]] = defaultdict(dict)
    last = {}
    for label in labels:
        key = label.key
        last[key], people[key][label.by or "unnamed"] = label, label.value
    return [_row(label, people[key]) for key, label in last.items()]


def _row(label: Label, people: dict[str, Value]) -> Row:
    output = label.output if label.part is None else label.output[label.part]
    data = {"input": label.input, "expected": label.expected, "context": label.context}
    data |= label.fields
    return Row(
        label.case,
        None,
        label.value,
        label.judged,
        confidence=label.confidence,
        first=label.first,
        people=people,
        data={key: data[key] for key in data if key not in label.given}
        | {"input": label.input, "output": output},
        given={name: data.get(name) for name in label.given},
    )


def recorded(
    root: Path, report: Report | None = None, target: float | None = None, worst: int = 5
) -> list[Calibration]:
    """For each metric, the labels against what its judge had said. No model is called."""
    labels, groups = every_label(root), defaultdict(list)
    for label in labels:
        groups[function_of(label.test), label.metric].append(label)
    rates = corrected_rates(report, {label.key: label for label in labels}) if report else {}
    found = []
    for (test, metric), group in sorted(groups.items()):
        rows = golden_rows(group)
        if all(row.verdict is None for row in rows):
            continue  # only people score it
        stated = any(row.confidence is not None for row in rows)
        options = Options(None, group[-1].threshold, target if stated else None, worst)
        made = calibrate(rows, f"{test}::{metric}" if test else metric, LABELS, options)
        made.corrected = rates.get((group[-1].test, metric))
        if doubtful := len({label.key for label in group if not label.sampled}):
            made.notes.append(
                f"{doubtful:,} of these labels were not drawn at random. The review queue holds "
                "the hardest cases, so agreement on it is lower than on the rest."
            )
        found.append(made)
    return found

"""The golden set: people's labels, each beside what the last run's judge made of its output."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_llmeval.calibration.agreement import Options
from pytest_llmeval.calibration.labelling import with_verdict
from pytest_llmeval.calibration.review import Item, items
from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.runs.calibrations import Calibration, of_judge
from pytest_llmeval.runs.labels import Label, find_label, function_of, on_scale
from pytest_llmeval.runs.records import Result


class GoldenSet:
    """`lines` are those of labels.jsonl, and `results` those of the last run, whose id is `run`."""

    def __init__(self, lines: list[Label], run: str = "", results: Sequence[Result] = ()) -> None:
        self.run = run
        self.labels: dict[str, Label] = {}  # by id, with the last one given at the end
        self.people: dict[str, dict[str, float]] = defaultdict(dict)  # what each one said
        self.items: dict[str, Item] = {}  # of the labels whose output the run has
        self._judges: dict[tuple[str, str], set[str]] = defaultdict(set)
        for line in lines:
            self.labels.pop(id := line.id, None)
            self.labels[id], self.people[id][line.by or "unnamed"] = line, line.value
        used = {(r.test, score.metric, score.fingerprint) for r in results for score in r.scores}
        for test, metric, fingerprint in used:
            self._judges[function_of(test), metric].add(of_judge(fingerprint))
        by_key, cases = {label.key: label for label in lines}, {label.case for label in lines}
        for item in items(result for result in results if result.case in cases):
            if label := find_label(by_key, item.result, item.score.metric):
                self.items.setdefault(label.id, item)
        for id, item in self.items.items():
            label = self.labels[id]
            if label.fingerprint != item.score.fingerprint and item.score.outcome != "error":
                self.labels[id] = with_verdict(label, item, run)

    def judges(self, test: str, metric: str | None = None) -> set[str]:
        """The run's fingerprints. An empty `test` is every test, and no `metric` every metric."""
        return {
            mark
            for (own_test, own_metric), marks in self._judges.items()
            if test in ("", own_test) and metric in (None, own_metric)
            for mark in marks
        }

    def is_current(self, stored: Calibration) -> bool | None:
        """Whether it measured a judge of the last run, or None where that lacks its metric."""
        if of_judge(stored.fingerprint) in self.judges(stored.test):
            return True
        return False if self.judges(stored.test, stored.metric) else None

    def rows(self, labels: list[Label], options: Options) -> tuple[list[Row], Options]:
        """One metric's labels as rows in the units of its scale, and how to read those."""
        like = newest(labels)

        def rating(value: float | None) -> Value:
            if value is None or not like.scale:
                return value
            return on_scale(value, like.scale, like.higher_is_better)

        rows = []
        for label in labels:
            data = {"input": label.input, "expected": label.expected, "context": label.context}
            data |= label.fields
            row = Row(
                label.case,
                None,
                rating(label.value),
                rating(label.judged),
                confidence=label.confidence,
                first=label.first and (rating(label.first[0]), label.first[1]),
                reason=label.reason,
                data={key: data[key] for key in data if key not in label.given}
                | {"input": label.input, "output": label.scored},
                given={name: data.get(name) for name in label.given},
                label_id=label.id,
            )
            row.people = {who: rating(value) for who, value in self.people[row.label_id].items()}
            rows.append(row)
        rising = like.higher_is_better or not like.scale
        return rows, replace(options, scale=like.scale, rising=rising)


def newest(labels: list[Label]) -> Label:
    """The one whose verdict is from the latest run. Runs' ids sort by time."""
    return max(reversed(labels), key=lambda label: label.run)

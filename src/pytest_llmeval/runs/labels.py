"""People's verdicts on outputs, kept in git. A label stands in for a judge on that output."""

from pathlib import Path
from typing import Any

from pytest_llmeval.documents import read_stored
from pytest_llmeval.files import digest, plain, read_bytes, to_json
from pytest_llmeval.runs.log import Appender
from pytest_llmeval.runs.records import Record

FORMAT = 1
LABELS = "labels.jsonl"
LabelKey = tuple[str, str, str]  # case, metric, and the output's hash


class Label(Record):
    format: int
    case: str
    metric: str
    output: Any
    value: float  # from 0 to 1
    by: str = ""
    created: str = ""  # ISO 8601
    note: str = ""
    test: str = ""
    input: Any = None
    expected: Any = None
    context: Any = None
    judged: float | None = None  # what the judge had said
    sampled: bool = False  # drawn at random, and not from the queue of doubtful cases

    @property
    def key(self) -> LabelKey:
        return label_key(self.case, self.metric, self.output)


def label_key(case: str, metric: str, output: Any) -> LabelKey:
    return case, metric, digest(plain(output), 32)


def parse_labels(data: bytes, path: Path | str) -> dict[LabelKey, Label]:
    """A later line replaces an earlier one for the same output."""
    labels = (
        read_stored(text, Label, FORMAT, path, "Correct the line, or delete it.", line)
        for line, text in enumerate(data.split(b"\n"), 1)
        if text.strip()
    )
    return {label.key: label for label in labels}


def read_labels(root: Path) -> dict[LabelKey, Label]:
    path = root / LABELS
    return parse_labels(read_bytes(path), path) if path.exists() else {}


def add_label(root: Path, label: Label) -> None:
    path = root / LABELS
    unended = path.exists() and read_bytes(path)[-1:] not in (b"", b"\n")
    file = Appender(path)
    file.append(b"\n" * unended + to_json(label))
    file.close()

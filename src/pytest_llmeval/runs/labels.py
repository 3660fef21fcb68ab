"""People's verdicts on outputs, kept in git. A label stands in for a judge on that output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pytest_llmeval.documents import read_stored
from pytest_llmeval.files import digest, plain, read_bytes, to_json, write_atomic
from pytest_llmeval.project import state_folder
from pytest_llmeval.runs.records import MetricScore, Record, Result, awaits_review, oriented, passes
from pytest_llmeval.runs.report import short_name

FORMAT = 1
LABELS = "labels.jsonl"
# Case, metric, the output's hash, the test's function, and the hash of what else the judge saw.
LabelKey = tuple[str, str, str, str, str]
_JUDGED = ("value", "outcome", "reason", "confidence")


class Label(Record):
    format: int
    case: str
    metric: str
    output: Any
    value: Annotated[float, Meta(ge=0, le=1)]  # 1 is the best, here and in the values below
    by: str = ""
    created: str = ""  # ISO 8601
    note: str = ""
    test: str = ""  # left out, the label holds in every test
    input: Any = None
    expected: Any = None
    context: Any = None
    judged: float | None = None  # what the judge had said
    sampled: bool = False  # drawn at random, and not from the queue of doubtful cases
    seed: int = 0  # of that draw
    confidence: float | None = None  # the judge's
    first: tuple[float | None, float | None] | None = None  # those two, before an arbiter
    threshold: float = 0.5  # the metric's
    fields: dict[str, Any] = {}  # what else the judge was shown
    given: list[str] = []  # which of those, and of the case's own, the test passed to score()
    part: int | None = None  # which of `output` was judged, where the test scored several
    question: str = ""  # that the judge and the person were asked
    scale: tuple[float, float] | None = None  # the lowest and highest rating; null for pass or fail
    higher_is_better: bool = True  # of those ratings, and of the metric's own values
    run: str = ""  # that the judge's verdict is from
    fingerprint: str = ""  # of the metric and its judge
    judges: list[str] = []  # their models
    reason: str = ""  # the judge's

    @property
    def id(self) -> str:
        """Its key in short, for an address."""
        return digest(self.key, 16)

    @property
    def function(self) -> str:
        return function_of(self.test)

    @property
    def scored(self) -> Any:
        return self.output if self.part is None else self.output[self.part]

    @property
    def is_disputed(self) -> bool:
        """Whether the judge passes what the person fails, or the other way round."""
        passed = self.value >= self.threshold
        return self.judged is not None and (self.judged >= self.threshold) != passed

    @property
    def key(self) -> LabelKey:
        shown = self.fields | {"context": self.context}
        return label_key(self.case, self.metric, self.output, self.test, shown)


Labels = dict[LabelKey, Label]


def label_key(
    case: str, metric: str, output: object, test: str = "", fields: dict[str, Any] | None = None
) -> LabelKey:
    shown = {name: value for name, value in (fields or {}).items() if value is not None}
    beside = digest(plain(shown), 32) if shown else ""
    return case, metric, digest(plain(output), 32), function_of(test), beside


def key_of(result: Result, metric: str) -> LabelKey:
    return label_key(result.case, metric, result.output, result.test, result.fields)


def function_of(test: str) -> str:
    """Two tests may each have a `rubric` of their own, but one test's parameters share it."""
    return short_name(test).partition("[")[0]


def metric_name(function: str, metric: str) -> str:
    """As `--metric` takes it."""
    return f"{function}::{metric}" if function else metric


def on_scale(value: float, scale: tuple[float, float], higher_is_better: bool) -> float:
    """The rating for a value where 1 is the best."""
    low, high = scale
    return round(float(low + oriented(value, higher_is_better) * (high - low)), 9)


def label_lines(data: bytes, path: Path | str) -> list[Label]:
    return [
        read_stored(text, Label, FORMAT, path, "Correct the line, or delete it.", line)
        for line, text in enumerate(data.split(b"\n"), 1)
        if text.strip()
    ]


def parse_labels(data: bytes, path: Path | str) -> Labels:
    """A later line replaces an earlier one for the same output."""
    return {label.key: label for label in label_lines(data, path)}


def every_label(root: Path) -> list[Label]:
    path = root / LABELS
    return label_lines(read_bytes(path), path) if path.exists() else []


def read_labels(root: Path) -> Labels:
    return {label.key: label for label in every_label(root)}


def add_label(root: Path, label: Label) -> None:
    with _editing(root) as (path, old):
        unended = old[-1:] not in (b"", b"\n")  # as an editor may leave it
        write_atomic(path, [old, b"\n" * unended, to_json(label), b"\n"])


def remove_label(root: Path, id: str) -> None:
    """With the earlier lines for its output, one of which would otherwise count again."""
    with _editing(root) as (path, old):
        lines = zip(filter(bytes.strip, old.split(b"\n")), label_lines(old, path), strict=True)
        write_atomic(path, [text + b"\n" for text, label in lines if label.id != id])


@contextmanager
def _editing(root: Path) -> Iterator[tuple[Path, bytes]]:
    """The file is replaced whole: another reviewer, or a run, could read half of a long line."""
    from filelock import FileLock

    path = (root / LABELS).resolve()
    with FileLock(state_folder(root) / "labels.lock"):
        yield path, read_bytes(path) if path.exists() else b""


def find_label(labels: Labels, result: Result, metric: str) -> Label | None:
    return _label_at(labels, result, metric, key_of(result, metric)) if labels else None


def _label_at(labels: Labels, result: Result, metric: str, key: LabelKey) -> Label | None:
    case, _, output, test, shown = key
    # A label that names no test holds in all, and one that holds no context with any.
    keys = ((case, metric, output, where, beside) for where in (test, "") for beside in (shown, ""))
    label = next(filter(None, map(labels.get, keys)), None)
    # "Yes" to an edited question is not the answer that the person saw.
    if label and label.input in (None, result.input) and label.expected in (None, result.expected):
        return label
    return None


def is_labelled(score: MetricScore) -> bool:
    label = score.details.get("label") if score.details else None
    return isinstance(label, dict) and "judge" in label


def as_judged(score: MetricScore) -> MetricScore:
    """The score as it was before any label."""
    if not is_labelled(score):
        return score
    details = dict(score.details or {})
    said = details.pop("label")["judge"]
    if "review" in said:
        details["review"] = said["review"]
    return replace(score, **{key: said[key] for key in _JUDGED}, details=details or None)


def first_verdict(score: MetricScore) -> tuple[float | None, float | None] | None:
    """The value and confidence that an arbiter was called in on, if one was."""
    match score.details:
        case {"arbiter": {"before": {"value": value, "confidence": confidence}}}:
            return None if value is None else oriented(value, score.higher_is_better), confidence
    return None


def can_label(score: MetricScore) -> bool:
    """Not a metric that did not apply, nor one that never ran because another missed."""
    applies = score.outcome != "skip" or awaits_review(score)
    return applies and "cause" not in (score.details or ())


def with_labels(result: Result, labels: Labels) -> Result:
    """The result under exactly these labels: the same object, if they change nothing."""
    if not labels and not any(score.details for score in result.scores):
        return result
    key = key_of(result, "") if labels else None  # hashed once for all its scores
    scores = [
        _overridden(judged, label)
        if key and can_label(judged) and (label := _label_at(labels, result, judged.metric, key))
        else judged
        for judged in map(as_judged, result.scores)
    ]
    return result if scores == result.scores else replace(result, scores=scores)


def is_pass(label: Label, score: MetricScore) -> bool:
    own = oriented(label.value, score.higher_is_better)
    return passes(own, score.threshold, score.higher_is_better)


def _overridden(score: MetricScore, label: Label) -> MetricScore:
    details = dict(score.details or {})
    said = {key: getattr(score, key) for key in _JUDGED}
    if "review" in details:
        said["review"] = details.pop("review")
    details["label"] = {"by": label.by, "note": label.note, "created": label.created, "judge": said}
    return replace(
        score,
        value=oriented(label.value, score.higher_is_better),
        outcome="pass" if is_pass(label, score) else "miss",
        reason=f"Labelled by {label.by or 'a person'}" + (f": {label.note}" if label.note else "."),
        confidence=None,
        details=details,
    )

"""How well a judge agreed with people, as `llmeval calibrate` stores it in calibrations/."""

from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.documents import read_stored
from pytest_llmeval.files import file_stem, read_bytes, to_json, write_atomic
from pytest_llmeval.runs.labels import metric_name
from pytest_llmeval.runs.records import Record, Usage

FORMAT = 1
CALIBRATIONS = "calibrations"
Interval = tuple[float, float]  # at 95%


class Estimate(Record):
    value: float
    interval: Interval | None


class Scale(Record):
    """Agreement on ordered values. A correlation is null where one side never varies."""

    low: float
    high: float
    pearson: Estimate | None
    spearman: Estimate | None
    weighted_kappa: float | None  # quadratic
    mean_difference: float  # the judge less the people, in points of the scale
    higher_is_better: bool = True


class Band(Record):
    """The verdicts whose stated confidence is from `low` up to `high`."""

    low: float
    high: float
    rows: int
    confidence: float  # the mean
    agreement: float


class Threshold(Record):
    """The lowest confidence from which verdicts reach the `target` agreement, if any does."""

    target: float
    value: float | None
    kept: float | None = None  # the share of verdicts from there up
    agreement: Estimate | None = None  # of those
    held_out: float | None = None  # the same, on rows that the threshold was not fitted on


class Position(Record):
    """Of a judge that picks one of two outputs. Ties are left out of the shares."""

    first: Estimate  # how often it picked the one shown first
    people_first: float  # how often the people's choice was shown first
    agreed: tuple[int, int] | None = None  # with the people, in the given order and swapped
    consistent: float | None = None  # the share with the same winner in both orders


class Length(Record):
    """`bias` is above 0 where the judge likes long outputs better than people do.

    For pairs it is `longer` less `people_longer`. Otherwise it is the correlation of the verdict
    with the rank of the output's length, among outputs with the same label.
    """

    bias: Estimate
    longer: float | None = None  # how often the judge picked the longer of two
    people_longer: float | None = None


class People(Record):
    """Two people, on the rows that both labelled."""

    pair: tuple[str, str]
    rows: int
    agreement: float
    kappa: float | None
    spearman: float | None = None


class Disagreement(Record):
    id: str
    label: Any
    verdict: Any
    line: int | None = None
    confidence: float | None = None
    input: str = ""
    output: str = ""
    reason: str = ""
    label_id: str = ""  # where the label is in labels.jsonl


class Corrected(Record):
    """The rate at which people would pass all `rows`, from a random sample that they labelled."""

    rate: float
    interval: Interval
    judge_rate: float
    labels_rate: float
    labels_interval: Interval  # from the labels alone
    labelled: int
    rows: int


class Calibration(Record, kw_only=True):
    format: int
    metric: str  # its name, or the column of recorded verdicts
    fingerprint: str = ""  # of the metric and its judge, where they were run
    test: str = ""  # the function whose labels it was measured on; left out, it holds for all
    judges: list[str] = []  # their models, where known
    current: bool | None = None  # whether the last run had this judge. No file holds it
    created: datetime
    source: str  # the file of labels
    rows: int
    unlabelled: int
    no_verdict: int  # labelled rows on which the judge failed
    compared: int
    agreed: int
    agreement: float
    agreement_interval: Interval
    kappa: float | None  # null where both sides only ever gave one and the same answer
    kappa_interval: Interval | None
    classes: list[str]
    confusion: list[list[int]]  # by label, then verdict
    scale: Scale | None = None
    confidence: list[Band] = []
    calibration_error: float | None = None  # the mean gap between confidence and agreement
    threshold: Threshold | None = None
    first_threshold: Threshold | None = None  # for the verdicts before an arbiter, if one spoke
    position: Position | None = None
    length: Length | None = None
    people: list[People] = []
    corrected: Corrected | None = None
    worst: list[Disagreement] = []
    notes: list[str] = []
    usage: Usage | None = None

    @property
    def name(self) -> str:
        return metric_name(self.test, self.metric)


def of_judge(fingerprint: str) -> str:
    """Less llmeval's revision and the answer that the test gave, which are no part of the judge."""
    return fingerprint.partition("-")[0].partition("r")[0]


def read_calibrations(root: Path) -> list[Calibration]:
    """The newest first."""
    remedy = "Restore it from git, or delete it and run `llmeval calibrate` again."
    found = (
        read_stored(read_bytes(path), Calibration, FORMAT, path, remedy)
        for path in (root / CALIBRATIONS).glob("*.json")
    )
    return sorted(found, key=lambda calibration: calibration.created.timestamp(), reverse=True)


def write_calibration(root: Path, calibration: Calibration) -> Path:
    """Each version of a judge has a file of its own, so going back to one needs no new run."""
    name = f"{file_stem(calibration.name)}.{calibration.fingerprint}.json"
    path = root / CALIBRATIONS / name
    write_atomic(path, msgspec.json.format(to_json(calibration)) + b"\n")
    return path

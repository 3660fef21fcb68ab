"""A comparison, as the views get it and `--format json` prints it."""

from typing import Literal

import msgspec

from pytest_llmeval.runs.records import Record
from pytest_llmeval.summary.score_columns import Totals

FORMAT = 1
Standing = Literal["", "worse", "better", "level", "undecided"]


class Move(Record):
    case: str
    before: float
    after: float
    fails: bool = False  # its test does


class Cell(Record, omit_defaults=False):
    """One side's score on one metric. From `paired` on, it is against the first side."""

    test: str  # its id in that side's run
    score: float | None  # over the cases that have a score on every side
    scored: int  # those of them that met no error
    cases: int
    trials: int
    paired: int = 0
    change: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    standing: Standing = ""
    why: str = ""
    broke: int = 0
    fixed: int = 0
    moves: list[Move] = []  # the largest losses, then the largest gains


class Row(Record):
    test: str
    metric: str
    cells: list[Cell | None]  # one for each side
    higher_is_better: bool = True  # as the last side has it


class SideSummary(Record):
    name: str
    run: str
    label: str
    totals: Totals = msgspec.field(name="figures")  # over the metrics and cases of every side


class Rival(Record):
    """Another side, against the best."""

    side: int
    standing: Literal["behind", "level", "undecided", "mixed"]
    why: str  # a sentence, less the side's name at its start


class Best(Record):
    """The side of the highest quality."""

    side: int
    ahead: bool  # whether every other is behind
    why: str  # a sentence, less the side's name at its start
    rivals: list[Rival]
    advice: str = ""  # where one is undecided


class GridCell(Record):
    scores: list[float | None]  # the case's mean on each of the grid's metrics
    quality: float | None  # the mean of those, where 1 is the best
    output: str = ""  # this and the next are excerpts of one trial
    reason: str = ""
    error: bool = False


class GridRow(Record):
    case: str
    input: str
    cells: list[GridCell | None]  # one for each side


class Grid(Record):
    """One eval's cases by side. Those on which the sides differ most come first."""

    test: str
    ids: list[str | None]  # the eval's id in each side's run
    metrics: list[str]
    higher_is_better: list[bool]  # of each of those
    cases: int  # of which `rows` may have only the first
    differing: int
    rows: list[GridRow]


class RunComparison(Record, omit_defaults=False):
    format: int
    rows: list[Row]
    usage: dict[str, list[Totals | None]]  # by test
    notes: list[str]
    sides: list[SideSummary]
    best: Best | None  # null where no metric is on every side
    grids: list[Grid]  # only of variants and models

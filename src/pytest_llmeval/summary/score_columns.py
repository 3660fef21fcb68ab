"""A run's scores as packed columns: all that comparing needs, and quick to store and load."""

import hashlib
import math
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.gate.alignment import Table, by_test_and_case
from pytest_llmeval.gate.budgets import figure, values_now
from pytest_llmeval.runs.labels import is_labelled
from pytest_llmeval.runs.records import Record, Result
from pytest_llmeval.runs.report import Eval, Report

USED = ("cost", "tokens", "latency")
UNCOUNTED = -1.0  # in place of what a trial used, where it did not finish


class Totals(Record):
    """Null is unknown. Cost and tokens are the application's, for one trial of one case."""

    quality: float | None = (
        None  # the mean of the metrics' means, each on a scale where 1 is the best
    )
    cost: float | None = None
    tokens: float | None = None
    latency: float | None = None  # each eval's median, averaged over the cases
    cases: int = 0


class ScoreColumns(Record):
    """One test. The columns have a row for each of `ids`."""

    test: str
    column: str | None = msgspec.field(name="model")  # its variant and model, if it ran
    shared: bool  # a stage that evals read: it has usage, and no scores
    trials: int
    ids: list[str]
    keys: bytes  # int64: equal for a case with the same id and content
    cells: dict[str, bytes]  # float64: a Table's cells
    marks: dict[str, bytes]  # uint32: equal where the metric and its judge are the same
    usage: Totals
    lower_is_better: list[str] = []  # the metrics whose cells are 1 minus their values
    fewer: dict[str, int] = {}  # the trials of each metric that had not all `trials`
    further: dict[str, dict[int, list[float]]] = {}  # a Table's, for the cases that ran again
    failed: list[int] = []  # the rows in which a body failed
    errors: list[int] = []  # and those in which one met an error
    outputs: bytes = b""  # uint32 for each trial: equal where a label would hold for both
    labelled: dict[str, list[tuple[int, int]]] = {}  # by metric, each label's row and trial
    # float64 for each trial, and NaN where unknown. The cost is only of what `billed` lacks.
    used: dict[str, bytes] = {}
    billed: dict[str, bytes] = {}  # by what priced them; int64: a row, calls, tokens in and out


def number_for(*names: str) -> int:
    """A signed 64-bit hash."""
    digest = hashlib.blake2b("\0".join(names).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def tables_of(report: Report) -> list[Table]:
    """In the order of collection, so that the first of a test's `models=` comes first."""
    cases = by_test_and_case(report)
    return [Table(test, cases[test], None) for test in dict.fromkeys([*report.tests, *cases])]


def columns_of(table: Table, report: Report) -> ScoreColumns:
    info = report.tests.get(table.test) or Eval("", [])
    marks = {metric: array("I", [0]) * len(table.rows) for metric in table.columns}
    labelled = defaultdict(list)
    for row, results in enumerate(table.rows):
        for trial, result in enumerate(results):
            for score in result.scores:
                marks[score.metric][row] = zlib.crc32(score.fingerprint.encode())
                if is_labelled(score):
                    labelled[score.metric].append((row, trial))

    def rows_with(status: str) -> list[int]:
        cases = {result.case for result in table.unfinished if result.status == status}
        return [row for row, case in enumerate(table.ids) if case in cases]

    def used(name: str) -> float | None:
        return figure(name, [values_now(name, results) for results in table.rows])

    keys = array("q", [number_for(rs[0].case, rs[0].fingerprint) for rs in table.rows])
    return ScoreColumns(
        table.test,
        info.column if table.rows else None,
        info.shared,
        table.trials,
        table.ids,
        keys.tobytes(),
        {name: array("d", column.cells).tobytes() for name, column in table.columns.items()},
        {name: column.tobytes() for name, column in marks.items()},
        Totals(None, used("cost"), used("tokens"), used("latency"), len(table.rows)),
        [name for name, column in table.columns.items() if not column.higher_is_better],
        {
            name: column.trials
            for name, column in table.columns.items()
            if column.trials < table.trials
        },
        {name: column.further for name, column in table.columns.items() if column.further},
        rows_with("failed"),
        rows_with("error"),
        array("I", (_output_mark(r) for results in table.rows for r in results)).tobytes(),
        dict(labelled),
        *_used_and_billed(table),
    )


def _output_mark(result: Result) -> int:
    return zlib.crc32(to_json([result.output, result.fields]))


def _used_and_billed(table: Table) -> tuple[dict[str, bytes], dict[str, bytes]]:
    used = {name: array("d") for name in USED}
    billed: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for row, results in enumerate(table.rows):
        for result in results:
            for name, cells in used.items():
                (value,) = values_now(name, [result]) or [UNCOUNTED]
                cells.append(math.nan if value is None else value)
            if result.billed and result.usage and result.status == "ran":
                used["cost"][-1] = 0
                for key, bills in result.billed.items():
                    for _, *counts in bills:
                        billed[key].extend([row, *counts])
    return (
        {name: cells.tobytes() for name, cells in used.items()},
        {key: bills.tobytes() for key, bills in billed.items()},
    )


def totals_of(tests: Sequence[ScoreColumns], means: Iterable[float | None]) -> Totals:
    """What shared stages use is spread over the evals' cases."""
    scored = [value for value in means if value is not None]
    usages = [test.usage for test in tests if test.usage.cases]
    cases = sum(test.usage.cases for test in tests if not test.shared)

    called = any(usage.tokens != 0 for usage in usages)  # no call seen is not a cost of 0

    def per_case(name: str) -> float | None:
        known = [usage for usage in usages if getattr(usage, name) is not None]
        if not known or (len(known) < len(usages) and name != "latency"):
            return None
        counted = sum(t.usage.cases for t in tests if t.usage in known and not t.shared)
        return math.fsum(getattr(u, name) * u.cases for u in known) / (counted or cases or 1)

    return Totals(
        math.fsum(scored) / len(scored) if scored else None,
        per_case("cost") if called else None,
        per_case("tokens") if called else None,
        per_case("latency"),
        cases,
    )

"""A run's scores as packed columns: all that comparing needs, and quick to store and load."""

import hashlib
import math
import zlib
from array import array
from collections.abc import Iterable, Sequence

from pytest_llmeval.gate.alignment import Table, by_test_and_case
from pytest_llmeval.gate.budgets import figure, values_now
from pytest_llmeval.runs.records import Record
from pytest_llmeval.runs.report import Eval, Report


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
    model: str | None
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
    for row, results in enumerate(table.rows):
        for score in (score for result in results for score in result.scores):
            marks[score.metric][row] = zlib.crc32(score.fingerprint.encode())

    def used(name: str) -> float | None:
        return figure(name, [values_now(name, results) for results in table.rows])

    keys = array("q", [number_for(rs[0].case, rs[0].fingerprint) for rs in table.rows])
    return ScoreColumns(
        table.test,
        info.model,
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

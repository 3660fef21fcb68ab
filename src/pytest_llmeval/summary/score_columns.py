"""A run's scores as packed columns: all that comparing needs, and quick to store and load."""

import hashlib
import math
import zlib
from array import array
from collections.abc import Sequence

from pytest_llmeval.gate.alignment import Table, by_test_and_case, mean
from pytest_llmeval.gate.budgets import figure, values_now
from pytest_llmeval.runs.records import Record
from pytest_llmeval.runs.report import Eval, Report


class Figures(Record):
    """Null is unknown. Cost and tokens are the application's, for one trial of one case."""

    quality: float | None = None  # the mean of the metrics' means
    cost: float | None = None
    tokens: float | None = None
    latency: float | None = None  # each eval's median, averaged over the cases
    cases: int = 0


class Sheet(Record):
    """One test. The columns have a row for each of `ids`."""

    test: str
    model: str | None
    shared: bool  # a stage that evals read: it has usage, and no scores
    trials: int
    ids: list[str]
    keys: bytes  # int64: equal for a case with the same id and content
    cells: dict[str, bytes]  # float64: a Table's cells
    marks: dict[str, bytes]  # uint32: equal where the metric and its judge are the same
    means: dict[str, float | None]
    usage: Figures


def number_for(*names: str) -> int:
    """A signed 64-bit hash."""
    digest = hashlib.blake2b("\0".join(names).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def sheets_of(report: Report) -> list[Sheet]:
    """In the order of collection, so that the first of a test's `models=` comes first."""
    cases = by_test_and_case(report)
    return [
        _sheet(Table(test, cases[test], None), report.tests.get(test) or Eval("", []))
        for test in dict.fromkeys([*report.tests, *cases])
    ]


def _sheet(table: Table, info: Eval) -> Sheet:
    marks = {metric: array("I", [0]) * len(table.rows) for metric in table.columns}
    for row, results in enumerate(table.rows):
        for score in (score for result in results for score in result.scores):
            marks[score.metric][row] = zlib.crc32(score.fingerprint.encode())

    def used(name: str) -> float | None:
        return figure(name, [values_now(name, results) for results in table.rows])

    keys = array("q", [number_for(rs[0].case, rs[0].fingerprint) for rs in table.rows])
    return Sheet(
        table.test,
        info.model,
        info.shared,
        table.trials,
        table.ids,
        keys.tobytes(),
        {name: array("d", column.cells).tobytes() for name, column in table.columns.items()},
        {name: column.tobytes() for name, column in marks.items()},
        {name: mean(column.cells) for name, column in table.columns.items()},
        Figures(None, used("cost"), used("tokens"), used("latency"), len(table.rows)),
    )


def overall(sheets: Sequence[Sheet], means: Sequence[float | None] | None = None) -> Figures:
    """Over several tests, and over all their metrics unless `means` picks some.

    What shared stages use is spread over the evals' cases.
    """
    if means is None:
        means = [value for sheet in sheets for value in sheet.means.values()]
    scored = [value for value in means if value is not None]
    usages = [sheet.usage for sheet in sheets if sheet.usage.cases]
    cases = sum(sheet.usage.cases for sheet in sheets if not sheet.shared)

    def per_case(name: str) -> float | None:
        known = [usage for usage in usages if getattr(usage, name) is not None]
        if not known or (len(known) < len(usages) and name != "latency"):
            return None
        counted = sum(s.usage.cases for s in sheets if s.usage in known and not s.shared)
        return math.fsum(getattr(u, name) * u.cases for u in known) / (counted or cases or 1)

    return Figures(
        math.fsum(scored) / len(scored) if scored else None,
        per_case("cost"),
        per_case("tokens"),
        per_case("latency"),
        cases,
    )

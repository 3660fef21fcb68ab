"""A comparison of runs, versions, variants or models: for a terminal, as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from pytest_llmeval.compare.records import Best, Cell, Grid, GridCell, RunComparison
from pytest_llmeval.runs.wording import amount, count, percent, some
from pytest_llmeval.summary.evals import test_names
from pytest_llmeval.summary.score_columns import Totals
from pytest_llmeval.views import markdown, terminal
from pytest_llmeval.views.tables import aligned, width_of
from pytest_llmeval.views.verdict_rows import USAGE, interval, rise, signed

_COLUMNS = ("score", "change", "95% interval", "scored", "broke", "fixed", "")
_COLOURS: dict[str, terminal.Colour] = {"worse": "red", "better": "green", "undecided": "yellow"}
SHOWN_CASES = 20  # of a grid
_CSV_COLUMNS = (
    *("test", "metric", "side", "run", "value", "change", "interval_low", "interval_high"),
    *("p_value", "standing", "scored", "cases", "paired", "trials", "broke", "fixed"),
)
# A spreadsheet would run it as a formula, or turn it into a number, date or truth value.
_NOT_TEXT = r"(?is)\s*[=+\-@＝＋－＠].*|[\t\r'].*|[\d\s.,/:%$e+-]*\d[\d\s.,/:%e+-]*|true|false"


def _totals(compared: RunComparison) -> list[list[str]]:
    first = compared.sides[0].totals
    rows = [["", "quality", *USAGE.values(), "cases"]]
    for side in compared.sides:
        totals = side.totals
        quality = "unknown" if totals.quality is None else percent(totals.quality)
        used = [_usage(name, totals, first) for name in USAGE]
        rows.append([side.name, quality, *used, f"{totals.cases:,}"])
    return rows


def _usage(name: str, totals: Totals, first: Totals) -> str:
    change = rise(getattr(totals, name), getattr(first, name))
    return amount(name, getattr(totals, name)) + (f" ({change})" if change else "")


def _figures(cell: Cell | None) -> list[str]:
    if cell is None:
        return ["not run", *[""] * 6]
    return [
        "skipped" if cell.score is None else percent(cell.score),
        "" if cell.change is None else signed(cell.change),
        interval(cell.interval),
        f"{cell.scored}/{cell.cases}",
        *(f"{number:,}" if cell.paired else "" for number in (cell.broke, cell.fixed)),
        cell.standing,
    ]


def _metrics(compared: RunComparison) -> Iterator[tuple[str, list[list[str]]]]:
    names = test_names(compared.usage)
    for row in compared.rows:
        pairs = zip(compared.sides, row.cells, strict=True)
        title = f"{names[row.test]}::{row.metric}" + " (lower is better)" * (
            not row.higher_is_better
        )
        yield title, [[s.name, *_figures(cell)] for s, cell in pairs]


def comparison_lines(compared: RunComparison, width: int = 100) -> list[terminal.Line]:
    lines: list[terminal.Line] = [(text, "") for text in terminal.table(_totals(compared))]
    metrics = list(_metrics(compared))
    header, *body = terminal.table([["", *_COLUMNS], *(r for _, rows in metrics for r in rows)])
    lines += [("", ""), (header, "")]
    for (title, _), row in zip(metrics, compared.rows, strict=True):
        lines.append((title, "bold"))
        lines += [(body.pop(0), _COLOURS.get(c.standing if c else "", "")) for c in row.cells]
        for side, cell in zip(compared.sides, row.cells, strict=True):
            if cell and cell.standing == "worse" and cell.broke:
                broke = some((move.case for move in cell.moves[: cell.broke]), 8)
                lines += terminal.wrapped(f"broke in {side.name}: {broke}", width, "    ")
    for grid in (grid for grid in compared.grids if grid.differing):
        lines += [
            ("", ""),
            (_grid_title(compared, grid), "bold"),
            *_grid_lines(compared, grid, width),
        ]
    lines.append(("", ""))
    for note in (_legend(compared), *compared.notes):
        lines += terminal.wrapped(note, width)
    if best := compared.best:
        headline, *rivals = _best(compared, best)
        colour: terminal.Colour = "green" if best.ahead else "yellow"
        lines += [("", ""), *((text, colour) for text, _ in terminal.wrapped(headline, width))]
        lines += (line for rival in rivals for line in terminal.wrapped(f"- {rival}", width))
    return lines


def _best(compared: RunComparison, best: Best) -> list[str]:
    """The verdict, and then how each other side stands."""
    said = [(best.side, best.why), *((rival.side, rival.why) for rival in best.rivals)]
    return [f"{compared.sides[side].name} {why}" for side, why in said] + [best.advice] * bool(
        best.advice
    )


def _grid_title(compared: RunComparison, grid: Grid) -> str:
    title = f"{test_names(compared.usage)[grid.test]}: the sides differ on {grid.differing:,} of "
    title += count(grid.cases, "case")
    return title + f", and most on these {SHOWN_CASES}" * (grid.differing > SHOWN_CASES)


def _grid_rows(grid: Grid) -> list[list[str]]:
    """A row for each case and metric on which the sides differ."""

    def text(cell: GridCell | None, metric: int) -> str:
        if cell is None or (score := cell.scores[metric]) is None:
            return "-"
        return percent(score).replace(".0%", "%") + " (error)" * cell.error

    return [
        [row.case, name, *(text(cell, n) for cell in row.cells)]
        for row in grid.rows[: min(grid.differing, SHOWN_CASES)]
        for n, name in enumerate(grid.metrics)
        if len({cell.scores[n] for cell in row.cells if cell} - {None}) > 1
    ]


def _grid_lines(compared: RunComparison, grid: Grid, width: int) -> list[terminal.Line]:
    """Where the sides' names would not fit, letters stand for them."""
    names, rows = [side.name for side in compared.sides], _grid_rows(grid)

    def table(heads: list[str]) -> list[terminal.Line]:
        texts = aligned([["case", "metric", *heads], *rows], range(2, 2 + len(heads)))
        return [(f"  {text}", "") for text in texts]

    if width_of((lines := table(names))[0][0]) <= width:
        return lines
    letters = list(ascii_uppercase[: len(names)])
    key: list[terminal.Line] = [
        (f"  {ascii_uppercase[n]}: {name}", "") for n, name in enumerate(names)
    ]
    return [*table(letters), *key]


def _legend(compared: RunComparison) -> str:
    return f"Changes are in points against {compared.sides[0].name}, over the cases that both have."


def comparison_markdown(compared: RunComparison) -> str:
    def table(header: list[str], rows: list[list[str]], names: int) -> str:
        rule = [":--"] * names + ["--:"] * (len(header) - names)
        texts = [header, rule, *([*map(markdown.text, row)] for row in rows)]
        return "".join(markdown.table_row(row) + "\n" for row in texts)

    header, *totals = _totals(compared)
    rows = [
        [title if n == 0 else "", *row]
        for title, group in _metrics(compared)
        for n, row in enumerate(group)
    ]
    notes = "".join(f"- {markdown.text(note)}\n" for note in (_legend(compared), *compared.notes))
    parts = [table(header, totals, 1), table(["metric", "", *_COLUMNS], rows, 2)]
    if compared.best:
        headline, *rivals = map(markdown.text, _best(compared, compared.best))
        parts[:0] = [f"**{headline}**\n", "".join(f"- {rival}\n" for rival in rivals)]
    heads = ["case", "metric", *(markdown.text(side.name) for side in compared.sides)]
    for grid in (grid for grid in compared.grids if grid.differing):
        title = markdown.text(_grid_title(compared, grid))
        parts += [f"{title}.\n", table(heads, _grid_rows(grid), 2)]
    return "\n".join([*parts, notes])


def comparison_csv(compared: RunComparison) -> bytes:
    """Rows for each metric, each test's usage and the totals. Scores are shares of 1."""
    rows: list[list[object]] = []
    for row in compared.rows:
        for side, c in zip(compared.sides, row.cells, strict=True):
            if c:
                change = [c.change, *(c.interval or (None, None)), c.p_value, c.standing]
                counts = [c.scored, c.cases, c.paired, c.trials, c.broke, c.fixed]
                rows.append([row.test, row.metric, side.name, side.run, c.score, *change, *counts])
    for test, usages in compared.usage.items():
        for name in USAGE:
            rows += ([test, name, *rest] for rest in _total_rows(compared, usages, name))
    totals = [side.totals for side in compared.sides]
    for name in ("quality", *USAGE):
        rows += (["", f"overall_{name}", *rest] for rest in _total_rows(compared, totals, name))
    out = io.StringIO()
    csv.writer(out).writerows([_CSV_COLUMNS, *(map(_spreadsheet, row) for row in rows)])
    return out.getvalue().encode()


def _total_rows(
    compared: RunComparison, totals: Sequence[Totals | None], name: str
) -> Iterator[list[object]]:
    before = getattr(totals[0], name, None)
    for n, (side, own) in enumerate(zip(compared.sides, totals, strict=True)):
        if own:
            now = getattr(own, name)
            moved = None if now is None or before is None or not n else now - before
            yield [side.name, side.run, now, moved, *[None] * 5, own.cases, *[None] * 4]


def _spreadsheet(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    return f"'{value}" if isinstance(value, str) and re.fullmatch(_NOT_TEXT, value) else value

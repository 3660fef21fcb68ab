"""A comparison of runs, versions or models: for a terminal, as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Iterator

from pytest_llmeval.compare.comparison import Cell, Versus
from pytest_llmeval.runs.wording import amount, percent, some
from pytest_llmeval.summary.score_columns import Figures
from pytest_llmeval.views import markdown, terminal, verdict_rows

USAGE = {"cost": "cost per case", "tokens": "tokens per case", "latency": "median latency"}
_COLUMNS = ("score", "change", "95% interval", "scored", "broke", "fixed", "")
_COLOURS: dict[str, terminal.Colour] = {"worse": "red", "better": "green", "unclear": "yellow"}
_CSV_COLUMNS = (
    *("test", "metric", "side", "run", "value", "change", "interval_low", "interval_high"),
    *("p_value", "standing", "scored", "cases", "paired", "trials", "broke", "fixed"),
)
# A spreadsheet would run it as a formula, or turn it into a number, date or truth value.
_NOT_TEXT = r"(?is)\s*[=+\-@＝＋－＠].*|[\t\r'].*|[\d\s.,/:%$e+-]*\d[\d\s.,/:%e+-]*|true|false"


def rise(now: float | None, before: float | None) -> str:
    if now is None or not before or not round(now / before - 1, 2):
        return ""
    return f"{now / before - 1:+.0%}"


def interval(bounds: tuple[float, float] | None) -> str:
    return (
        " to ".join(map(verdict_rows.signed, bounds)) if bounds and bounds[0] != bounds[1] else ""
    )


def _totals(versus: Versus) -> list[list[str]]:
    first = versus.sides[0].figures
    rows = [["", "quality", *USAGE.values(), "cases"]]
    for side in versus.sides:
        figures = side.figures
        quality = "unknown" if figures.quality is None else percent(figures.quality)
        used = [_usage(name, figures, first) for name in USAGE]
        rows.append([side.name, quality, *used, f"{figures.cases:,}"])
    return rows


def _usage(name: str, figures: Figures, first: Figures) -> str:
    change = rise(getattr(figures, name), getattr(first, name))
    return amount(name, getattr(figures, name)) + (f" ({change})" if change else "")


def _figures(cell: Cell | None) -> list[str]:
    if cell is None:
        return ["not run", *[""] * 6]
    return [
        "skipped" if cell.score is None else percent(cell.score),
        "" if cell.change is None else verdict_rows.signed(cell.change),
        interval(cell.interval),
        f"{cell.scored}/{cell.cases}",
        *(f"{number:,}" if cell.paired else "" for number in (cell.broke, cell.fixed)),
        cell.standing,
    ]


def _metrics(versus: Versus) -> Iterator[tuple[str, list[list[str]]]]:
    names = verdict_rows.test_names(versus.usage)
    for row in versus.rows:
        pairs = zip(versus.sides, row.cells, strict=True)
        yield f"{names[row.test]}::{row.metric}", [[s.name, *_figures(cell)] for s, cell in pairs]


def versus_lines(versus: Versus, width: int = 100) -> list[terminal.Line]:
    lines: list[terminal.Line] = [(text, "") for text in terminal.table(_totals(versus))]
    metrics = list(_metrics(versus))
    header, *body = terminal.table([["", *_COLUMNS], *(r for _, rows in metrics for r in rows)])
    lines += [("", ""), (header, "")]
    for (title, _), row in zip(metrics, versus.rows, strict=True):
        lines.append((title, "bold"))
        lines += [(body.pop(0), _COLOURS.get(c.standing if c else "", "")) for c in row.cells]
        for side, cell in zip(versus.sides, row.cells, strict=True):
            if cell and cell.standing == "worse" and cell.broke:
                broke = some((move.case for move in cell.moves[: cell.broke]), 8)
                lines += terminal.wrapped(f"broke in {side.name}: {broke}", width, "    ")
    lines.append(("", ""))
    for note in (_legend(versus), *versus.notes):
        lines += terminal.wrapped(note, width)
    return [(terminal.inert(text), colour) for text, colour in lines]


def _legend(versus: Versus) -> str:
    return f"Changes are in points against {versus.sides[0].name}, over the cases that both have."


def versus_markdown(versus: Versus) -> str:
    def table(header: list[str], rows: list[list[str]], names: int) -> str:
        rule = [":--"] * names + ["--:"] * (len(header) - names)
        texts = [header, rule, *([*map(markdown.text, row)] for row in rows)]
        return "".join(f"| {' | '.join(row)} |\n" for row in texts)

    header, *totals = _totals(versus)
    rows = [
        [title if n == 0 else "", *row]
        for title, group in _metrics(versus)
        for n, row in enumerate(group)
    ]
    notes = "".join(f"- {markdown.text(note)}\n" for note in (_legend(versus), *versus.notes))
    return "\n".join([table(header, totals, 1), table(["metric", "", *_COLUMNS], rows, 2), notes])


def versus_csv(versus: Versus) -> bytes:
    """A row for each metric and side, then for each test's usage. Scores are shares of 1."""
    rows: list[list[object]] = []
    for row in versus.rows:
        for side, c in zip(versus.sides, row.cells, strict=True):
            if c:
                change = [c.change, *(c.interval or (None, None)), c.p_value, c.standing]
                counts = [c.scored, c.cases, c.paired, c.trials, c.broke, c.fixed]
                rows.append([row.test, row.metric, side.name, side.run, c.score, *change, *counts])
    for test, usages in versus.usage.items():
        for name in USAGE:
            before = getattr(usages[0], name, None)
            for n, (side, usage) in enumerate(zip(versus.sides, usages, strict=True)):
                if usage:
                    now = getattr(usage, name)
                    moved = None if now is None or before is None or not n else now - before
                    rest = [*[None] * 5, usage.cases, *[None] * 4]
                    rows.append([test, name, side.name, side.run, now, moved, *rest])
    out = io.StringIO()
    csv.writer(out).writerows([_CSV_COLUMNS, *(map(_spreadsheet, row) for row in rows)])
    return out.getvalue().encode()


def _spreadsheet(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    return f"'{value}" if isinstance(value, str) and re.fullmatch(_NOT_TEXT, value) else value

"""A comparison of runs, versions or models: for a terminal, as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from pytest_llmeval.compare.comparison import Cell, RunComparison
from pytest_llmeval.runs.wording import amount, percent, some
from pytest_llmeval.summary.evals import test_names
from pytest_llmeval.summary.score_columns import Totals
from pytest_llmeval.views import markdown, terminal
from pytest_llmeval.views.verdict_rows import USAGE, interval, rise, signed

_COLUMNS = ("score", "change", "95% interval", "scored", "broke", "fixed", "")
_COLOURS: dict[str, terminal.Colour] = {"worse": "red", "better": "green", "unclear": "yellow"}
_CSV_COLUMNS = (
    *("test", "metric", "side", "run", "value", "change", "interval_low", "interval_high"),
    *("p_value", "standing", "scored", "cases", "paired", "trials", "broke", "fixed"),
)
# A spreadsheet would run it as a formula, or turn it into a number, date or truth value.
_NOT_TEXT = r"(?is)\s*[=+\-@＝＋－＠].*|[\t\r'].*|[\d\s.,/:%$e+-]*\d[\d\s.,/:%e+-]*|true|false"


def _totals(compared: RunComparison) -> list[list[str]]:
    first = compared.variants[0].totals
    rows = [["", "quality", *USAGE.values(), "cases"]]
    for variant in compared.variants:
        totals = variant.totals
        quality = "unknown" if totals.quality is None else percent(totals.quality)
        used = [_usage(name, totals, first) for name in USAGE]
        rows.append([variant.name, quality, *used, f"{totals.cases:,}"])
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
        pairs = zip(compared.variants, row.cells, strict=True)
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
        for variant, cell in zip(compared.variants, row.cells, strict=True):
            if cell and cell.standing == "worse" and cell.broke:
                broke = some((move.case for move in cell.moves[: cell.broke]), 8)
                lines += terminal.wrapped(f"broke in {variant.name}: {broke}", width, "    ")
    lines.append(("", ""))
    for note in (_legend(compared), *compared.notes):
        lines += terminal.wrapped(note, width)
    return lines


def _legend(compared: RunComparison) -> str:
    return (
        f"Changes are in points against {compared.variants[0].name}, over the cases that both have."
    )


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
    return "\n".join([table(header, totals, 1), table(["metric", "", *_COLUMNS], rows, 2), notes])


def comparison_csv(compared: RunComparison) -> bytes:
    """Rows for each metric, each test's usage and the totals. Scores are shares of 1."""
    rows: list[list[object]] = []
    for row in compared.rows:
        for variant, c in zip(compared.variants, row.cells, strict=True):
            if c:
                change = [c.change, *(c.interval or (None, None)), c.p_value, c.standing]
                counts = [c.scored, c.cases, c.paired, c.trials, c.broke, c.fixed]
                rows.append(
                    [row.test, row.metric, variant.name, variant.run, c.score, *change, *counts]
                )
    for test, usages in compared.usage.items():
        for name in USAGE:
            rows += ([test, name, *rest] for rest in _total_rows(compared, usages, name))
    totals = [variant.totals for variant in compared.variants]
    for name in ("quality", *USAGE):
        rows += (["", f"overall_{name}", *rest] for rest in _total_rows(compared, totals, name))
    out = io.StringIO()
    csv.writer(out).writerows([_CSV_COLUMNS, *(map(_spreadsheet, row) for row in rows)])
    return out.getvalue().encode()


def _total_rows(
    compared: RunComparison, totals: Sequence[Totals | None], name: str
) -> Iterator[list[object]]:
    before = getattr(totals[0], name, None)
    for n, (variant, own) in enumerate(zip(compared.variants, totals, strict=True)):
        if own:
            now = getattr(own, name)
            moved = None if now is None or before is None or not n else now - before
            yield [variant.name, variant.run, now, moved, *[None] * 5, own.cases, *[None] * 4]


def _spreadsheet(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    return f"'{value}" if isinstance(value, str) and re.fullmatch(_NOT_TEXT, value) else value

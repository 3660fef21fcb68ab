import codecs
import shlex
from contextlib import ExitStack
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli._history import Project, Url, opened
from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.history import location
from pytest_llmeval.project import REPORT


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    json = "json"
    csv = "csv"


def compare(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[A B [C]...]",
            help="Report files, run ids, `latest`, `previous`, versions, variants or models. "
            "[default: the variants and models of --run]",
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="REPORT", help=f"The run to take variants and models from. [default: {REPORT}]"
        ),
    ] = None,
    format: Annotated[Format, typer.Option(help="How to print it.")] = Format.text,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
    url: Url = None,
    project: Project = None,
) -> None:
    """Show quality, cost and latency side by side, and whether the best is really ahead."""
    from pytest_llmeval.compare import comparison
    from pytest_llmeval.compare.names import find_report, find_sides, report_side
    from pytest_llmeval.compare.sides import Side, column_groups
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.errors import InputError
    from pytest_llmeval.files import write_atomic
    from pytest_llmeval.views.comparison import (
        comparison_csv,
        comparison_lines,
        comparison_markdown,
    )

    root = project_root()
    reports = {Path(name).resolve() for name in (*(names or ()), run or root / REPORT)}
    for file in (csv, html):
        if file and file.resolve() in reports:
            raise InputError("is one of the reports. Write to another file.", file)
    stored = location.in_use(root, url or project, [*(names or ()), *filter(None, [run])])

    def find(name: str) -> Side | None:
        # A version's name comes before a part of a run's id, but not before a file.
        if stored and not Path(name).is_file():
            from pytest_llmeval.history.sides import find_side

            if (side := find_side(history(), name)) or project:
                return side
        report = find_report(root, name)
        return report_side(name, report) if report else None

    @cache
    def source() -> Side | None:
        side = find(run or str(root / REPORT))
        if run and side is None:
            raise InputError(f"no report file, run or version is named {run!r}. Check --run.")
        return side

    with ExitStack() as stack:
        history = cache(lambda: stack.enter_context(opened(url, project)))
        sides = find_sides(names or [], find, source, bool(run))
        found = comparison.compare(sides, load_policy(root).policy)
    for group in column_groups(whole)[1:] if not names and (whole := source()) else ():
        command = shlex.join(["llmeval", "compare", *group, *(["--run", run] if run else [])])
        found.notes.append(f"Another eval has other sides: `{command}`.")
    if csv:  # without the mark, Excel misreads UTF-8
        write_atomic(csv, codecs.BOM_UTF8 + comparison_csv(found))
    if html:
        from pytest_llmeval.views.html.standalone import comparison_page

        write_atomic(html, comparison_page(found))
    if format is Format.json:
        print_json(found)
    elif format is Format.text:
        print_lines(comparison_lines(found, width()))
    else:
        table = (
            comparison_csv(found) if format is Format.csv else comparison_markdown(found).encode()
        )
        typer.echo(table, nl=False)


def register(app: typer.Typer) -> None:
    app.command()(compare)

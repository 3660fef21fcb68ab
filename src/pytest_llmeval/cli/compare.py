import codecs
from enum import StrEnum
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
            help="Report files, run ids, `latest`, `previous`, versions or models. "
            "[default: the models of --run]",
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="REPORT", help=f"The run to take models from. [default: {REPORT}]"),
    ] = None,
    format: Annotated[Format, typer.Option(help="How to print it.")] = Format.text,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
    url: Url = None,
    project: Project = None,
) -> None:
    """Show quality, cost and latency variant by variant. Each is held against the first."""
    from pytest_llmeval.compare import comparison
    from pytest_llmeval.compare.names import find_report, find_variants, report_variant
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
    stored = location.in_use(root, url or project, names or [])

    def find(name: str) -> comparison.Variant | None:
        # A version's name comes before a part of a run's id, but not before a file.
        if stored and not Path(name).is_file():
            with opened(url, project) as history:
                if (variant := history.variant(name)) or project:
                    return variant
        report = find_report(root, name)
        return report_variant(name, report) if report else None

    def source() -> comparison.Variant | None:
        variant = find(run or str(root / REPORT))
        if run and variant is None:
            raise InputError(f"no report file, run or version is named {run!r}. Check --run.")
        return variant

    found = comparison.compare(
        find_variants(names or [], find, source), load_policy(root).policy.gate
    )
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

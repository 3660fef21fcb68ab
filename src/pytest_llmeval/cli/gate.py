from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.project import REPORT

EXIT_CODES = {"pass": 0, "blocked": 1, "unjudged": 3}


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    json = "json"


def gate(
    reports: Annotated[
        list[Path] | None, typer.Argument(help=f"Reports to merge. [default: {REPORT}]")
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Take baseline and policy from this git ref.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Use the branch's own baseline and policy.")
    ] = False,
    format: Annotated[Format, typer.Option(help="How to print the verdict.")] = Format.text,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the merged report here.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every case.")] = False,
) -> None:
    """Decide on a finished run, from files alone.

    Exits 0 for a pass, 1 when blocked, 2 for wrong usage or configuration, and 3 when the run
    could not be judged.
    """
    from pytest_llmeval.gate.report_files import judge_files
    from pytest_llmeval.runs.report import write_report
    from pytest_llmeval.views.markdown import verdict_markdown
    from pytest_llmeval.views.terminal import SHOWN_CASES, verdict_lines

    root = project_root()
    paths = reports or [root / REPORT]
    report = judge_files(root, paths, None if accept else base)
    # What stands in for a report that could not be read must not replace it.
    if output and (report.run or output.resolve() not in map(Path.resolve, paths)):
        write_report(report, output)
    if format is Format.json:
        print_json(report.gate)
    elif format is Format.markdown:
        typer.echo(verdict_markdown(report).encode(), nl=False)
    else:
        print_lines(verdict_lines(report, width(), None if verbose else SHOWN_CASES))
    raise typer.Exit(EXIT_CODES[report.gate.verdict])


def register(app: typer.Typer) -> None:
    app.command()(gate)

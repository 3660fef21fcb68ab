from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli._history import Project, Url, opened
from pytest_llmeval.cli.output import project_root
from pytest_llmeval.history import location
from pytest_llmeval.project import REPORT


def report(
    html: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[REPORT]", help=f"A report file, run or version. [default: {REPORT}]"
        ),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="REPORT", help="Show outputs as a diff against this run.")
    ] = None,
    max_cases: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many cases to include, the worst first.")
    ] = 2000,
    url: Url = None,
    project: Project = None,
) -> None:
    """Write a run as one self-contained page: the verdict, the changes and each case's evidence."""
    from pytest_llmeval.compare.names import find_report
    from pytest_llmeval.errors import InputError
    from pytest_llmeval.files import write_atomic
    from pytest_llmeval.runs.report import Report
    from pytest_llmeval.views.html.standalone import report_page

    root = project_root()

    def load(name: str) -> Report:
        if Path(name).resolve() == html.resolve():
            raise InputError("is the report itself. Give --html another file.", html)
        if not Path(name).is_file() and location.in_use(root, url or project, [name]):
            with opened(url, project) as history:
                from pytest_llmeval.history import cases

                # Another project's `latest` is never this checkout's.
                only_here = project or name == "baseline"
                if run := history.get(name) if only_here else history.find(name):
                    return cases.load(history, run)
        if (found := find_report(root, name)) is None:
            raise InputError("is no report file or run. Run pytest, or check the name.", Path(name))
        return found

    last = "latest" if project else str(root / REPORT)
    shown, other = load(source or last), load(against) if against else None
    write_atomic(html, report_page(shown, other, max_cases, root))
    typer.echo(f"Wrote {html}")


def register(app: typer.Typer) -> None:
    app.command()(report)

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.output import print_json, print_lines, project_root
from pytest_llmeval.errors import InputError
from pytest_llmeval.history import location

if TYPE_CHECKING:
    from pytest_llmeval.history.store import History

app = typer.Typer(help="Keep, name, search and back up past runs.", no_args_is_help=True)
Url = Annotated[
    str | None,
    typer.Option(
        "--history",
        metavar="URL",
        envvar=location.URL_VARIABLE,
        help=f"postgresql://… or sqlite:///… [default: {location.FILE}]",
    ),
]
Project = Annotated[
    str | None, typer.Option(metavar="NAME", help="Another project than this checkout's own.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many to show.")]
InRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Look in this run only.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, a version or `latest`.")]


@contextmanager
def opened(url: str | None, project: str | None, sync: bool = True) -> Iterator["History"]:
    location.require("The history")
    from pytest_llmeval.history.importing import open_history

    history, local = open_history(project_root(), url, project)
    try:
        if sync:
            local.sync()
        for problem in local.problems.values():
            typer.secho(problem, fg="yellow", err=True)
        yield history
    finally:
        history.database.close()


def _say(text: str) -> None:
    from pytest_llmeval.views.terminal import inert

    typer.echo(inert(text))


@app.command("list")
def list_runs(
    limit: Limit = 20, json: Json = False, url: Url = None, project: Project = None
) -> None:
    """List the runs, the newest first."""
    from pytest_llmeval.views.history import run_lines

    with opened(url, project) as history:
        runs = history.runs(limit=limit)
        print_json(runs) if json else print_lines(run_lines(runs))


@app.command("import")
def import_reports(reports: list[Path], url: Url = None, project: Project = None) -> None:
    """Add reports, such as those of CI. Importing one again changes nothing."""
    with opened(url, project, sync=False) as history:
        from pytest_llmeval.history.importing import add_report
        from pytest_llmeval.runs.log import load_report

        for path in reports:
            report = load_report(path, history.root)
            try:
                run, action = add_report(history, report)
            except InputError as error:
                raise InputError(str(error), path) from None
            _say(f"{path}: {action}, as {run}")


@app.command()
def export(run: RunName, file: Path, url: Url = None, project: Project = None) -> None:
    """Write a run as a report again."""
    with opened(url, project) as history:
        from pytest_llmeval.history.cases import load
        from pytest_llmeval.runs.report import write_report

        write_report(load(history, history.get(run)), file)
        _say(f"Wrote {file}")


@app.command()
def tag(
    name: str,
    run: RunName = "latest",
    description: Annotated[str, typer.Option("--description", "-m", help="What changed.")] = "",
    commit: Annotated[str | None, typer.Option(help="[default: the run's]")] = None,
    protect: Annotated[bool, typer.Option("--protect", help="Keep it from deletion.")] = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Name a run as a version."""
    with opened(url, project) as history:
        from pytest_llmeval.history.versions import add_version

        found = history.get(run)
        add_version(history, name, found, description, commit, protect)
        _say(f"{name} is the run {found.run}.")


@app.command()
def versions(json: Json = False, url: Url = None, project: Project = None) -> None:
    """List the versions."""
    with opened(url, project) as history:
        from pytest_llmeval.history.versions import list_versions
        from pytest_llmeval.views.history import version_lines

        found = list_versions(history)
        print_json(found) if json else print_lines(version_lines(found))


@app.command()
def protect(
    name: str,
    off: Annotated[bool, typer.Option("--off", help="Unprotect it.")] = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Keep a version and its run from deletion."""
    with opened(url, project) as history:
        from pytest_llmeval.history import versions

        versions.protect(history, name, not off)
        _say(f"{name} is {'no longer marked as ' if off else ''}protected.")


@app.command()
def delete(name: str, url: Url = None, project: Project = None) -> None:
    """Delete a version's name, or a run by its id. The baseline is always protected."""
    with opened(url, project) as history:
        from pytest_llmeval.history.versions import delete_run, delete_version

        run = history.get(name)
        if name in run.versions:
            delete_version(history, name)
            _say(f"Deleted the version {name}. Its run, {run.run}, stays.")
        else:
            delete_run(history, run)
            _say(f"Deleted the run {run.run}.")


@app.command()
def projects(url: Url = None) -> None:
    """List the projects."""
    with opened(url, None) as history:
        for name in history.projects():
            _say(name)


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="All must be in the reason.")] = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="Only this metric.")] = "",
    outcome: Annotated[str, typer.Option(metavar="pass|miss|error|skip")] = "",
    run: InRun = None,
    limit: Limit = 50,
    json: Json = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Find scores across runs."""
    if outcome not in ("", "pass", "miss", "error", "skip"):
        raise InputError(f"--outcome is pass, miss, error or skip, not {outcome!r}.")
    with opened(url, project) as history:
        from pytest_llmeval.history.search import find_scores
        from pytest_llmeval.views.history import score_lines

        only = history.get(run) if run else None
        found = find_scores(history, " ".join(words or ()), metric, outcome, only, size=limit)
        print_json(found) if json else print_lines(score_lines(found))


@app.command()
def spans(
    name: Annotated[str, typer.Argument(help="A function, model or metric.")] = "",
    slower_than: Annotated[float, typer.Option(min=0, metavar="SECONDS")] = 0,
    failed: Annotated[bool, typer.Option("--failed", help="Only those with an error.")] = False,
    run: InRun = None,
    limit: Limit = 50,
    json: Json = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Find steps of traces across runs, archived ones too."""
    with opened(url, project) as history:
        from pytest_llmeval.history.search import find_spans
        from pytest_llmeval.views.history import span_lines

        only = history.get(run) if run else None
        found = find_spans(history, name, slower_than, failed, only, size=limit)
        print_json(found) if json else print_lines(span_lines(found))


@app.command()
def archive(
    older_than: Annotated[float, typer.Option(min=0, max=36_500, metavar="DAYS")] = 30,
    to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Or an fsspec URL. [default: .llmeval/archive]"),
    ] = None,
    url: Url = None,
    project: Project = None,
) -> None:
    """Move old runs' traces to compressed files. They still open from the dashboard."""
    from datetime import UTC, datetime, timedelta

    from pytest_llmeval.gate.wording import count

    with opened(url, project) as history:
        from pytest_llmeval.history.archive import archive_before

        before = datetime.now(UTC) - timedelta(days=older_than)
        moved = archive_before(history, before.isoformat(timespec="milliseconds"), to)
        _say(f"Archived the traces of {count(len(moved), 'run')}.")


@app.command()
def backup(file: Path, url: Url = None) -> None:
    """Write every project, with its archived traces, to one .jsonl.gz file."""
    with opened(url, None) as history:
        from pytest_llmeval.history.backup import back_up
        from pytest_llmeval.views.history import contents_line

        _say(f"Wrote {file}: {contents_line(back_up(history, file))}.")


@app.command()
def restore(file: Path, url: Url = None, project: Project = None) -> None:
    """Add a backup's runs and versions. Nothing in the history is removed."""
    # Local runs come second: the backup knows which of them were deleted.
    with opened(url, project, sync=False) as history:
        from pytest_llmeval.history import backup
        from pytest_llmeval.views.history import contents_line

        contents, notes = backup.restore(history, file)
        for line in (f"Restored {contents_line(contents)}.", *notes):
            _say(line)


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="history")

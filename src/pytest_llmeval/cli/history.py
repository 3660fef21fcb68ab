"""`llmeval history`. Its modules need an extra, so each is imported once that has been checked."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli._history import Project, Url, opened
from pytest_llmeval.cli.output import print_json, print_lines, say
from pytest_llmeval.cli.selecting import Json, MetricName
from pytest_llmeval.errors import InputError, suggestion

app = typer.Typer(help="Keep, name, search and back up past runs.", no_args_is_help=True)
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many to show.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, a version or `latest`.")]
InRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Look in this run only.")]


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
def import_reports(
    reports: Annotated[list[str], typer.Argument(help="Report files, or local runs by id.")],
    url: Url = None,
    project: Project = None,
) -> None:
    """Add reports, such as those of CI. Importing one again changes nothing."""
    with opened(url, project, sync=False) as history:
        from pytest_llmeval.compare.names import find_report
        from pytest_llmeval.history.importing import add_report

        for name in reports:
            if (report := find_report(history.root, name)) is None:
                raise InputError("is no report file or local run. Check the name.", name)
            try:
                run, action = add_report(history, report)
            except InputError as error:
                raise InputError(str(error), name) from None
            say(f"{name}: {action}, as {run}")


@app.command()
def export(run: RunName, file: Path, url: Url = None, project: Project = None) -> None:
    """Write a run as a report again."""
    with opened(url, project) as history:
        from pytest_llmeval.history.cases import load
        from pytest_llmeval.runs.report import write_report

        history.database.refuse_own_file(file)
        write_report(load(history, history.get(run)), file)
        say(f"Wrote {file}")


@app.command()
def projects(url: Url = None) -> None:
    """List the projects."""
    with opened(url, None) as history:
        for name in history.projects():
            say(name)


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
        say(f"{name} is the run {found.run}.")


@app.command()
def rename(
    name: str,
    new_name: str,
    description: Annotated[
        str | None, typer.Option("--description", "-m", help="A new one.")
    ] = None,
    url: Url = None,
    project: Project = None,
) -> None:
    """Give a version another name."""
    with opened(url, project) as history:
        from pytest_llmeval.history.versions import edit_version

        edit_version(history, name, new_name, description)
        say(f"{name} is now {new_name}.")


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
        say(f"{name} is {'no longer marked as ' if off else ''}protected.")


@app.command()
def delete(name: str, url: Url = None, project: Project = None) -> None:
    """Delete a version's name, or a run by its whole id. The baseline is always protected."""
    with opened(url, project) as history:
        from pytest_llmeval.history.versions import delete_run, delete_version

        run = history.get(name)
        if name in run.versions:
            delete_version(history, name)
            say(f"Deleted the version {name}. Its run, {run.run}, stays.")
        elif name not in (run.run, "baseline"):  # a second try must not delete something else
            raise InputError(f"{name} stands for the run {run.run}. To delete it, give that id.")
        else:
            delete_run(history, run)
            say(f"Deleted the run {run.run}.")


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="All must be in the reason.")] = None,
    metric: MetricName = None,
    outcome: Annotated[str, typer.Option(metavar="pass|miss|error|skip|failed")] = "",
    run: InRun = None,
    limit: Limit = 50,
    json: Json = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Find scores, and trials that did not end well, across runs."""
    with opened(url, project) as history:
        from pytest_llmeval.config.policy import applies
        from pytest_llmeval.history.search import find_scores, metrics
        from pytest_llmeval.views.history import score_lines

        only = history.get(run) if run else None
        found = find_scores(history, " ".join(words or ()), metric or "", outcome, only, size=limit)
        known = metrics(history, None) if metric and not found.items else ()
        if metric and known and not any(applies(metric, *pair) for pair in known):
            hint = suggestion(metric, (name for _, name in known))
            raise InputError(f"no run has the metric {metric!r}. {hint}")
        print_json(found) if json else print_lines(score_lines(found))


@app.command()
def spans(
    name: Annotated[
        str, typer.Argument(help="Part of a function's, model's or metric's name.")
    ] = "",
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
    from pytest_llmeval.runs.wording import count

    with opened(url, project) as history:
        from pytest_llmeval.history.archive import archive_before

        before = datetime.now(UTC) - timedelta(days=older_than)
        moved = archive_before(history, before.isoformat(timespec="milliseconds"), to)
        say(f"Archived the traces of {count(len(moved), 'run')}.")


@app.command()
def backup(file: Path, url: Url = None) -> None:
    """Write every project, with its archived traces, to one .jsonl.gz file."""
    with opened(url, None) as history:
        from pytest_llmeval.history.backup import back_up
        from pytest_llmeval.views.history import contents_line

        say(f"Wrote {file}: {contents_line(back_up(history, file))}.")


@app.command()
def restore(file: Path, url: Url = None, project: Project = None) -> None:
    """Add a backup's runs and versions. Nothing in the history is removed."""
    # Local runs come second: the backup knows which of them were deleted.
    with opened(url, project, sync=False) as history:
        from pytest_llmeval.history import backup
        from pytest_llmeval.views.history import contents_line

        contents, notes = backup.restore(history, file)
        for line in (f"Restored {contents_line(contents)}.", *notes):
            say(line)


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="history")

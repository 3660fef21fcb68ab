"""`llmeval history`: listing, adding and deleting runs and versions."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli.history import Limit, Project, RunName, Url, app, opened, say
from pytest_llmeval.cli.output import print_json, print_lines
from pytest_llmeval.cli.selecting import Json
from pytest_llmeval.errors import InputError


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

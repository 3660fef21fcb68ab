"""`llmeval history`: archives and backups."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli.history import Project, Url, app, opened, say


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

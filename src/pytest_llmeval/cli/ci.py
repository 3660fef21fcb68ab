from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.gate import EXIT_CODES
from pytest_llmeval.cli.output import project_root
from pytest_llmeval.errors import InputError

if TYPE_CHECKING:
    from pytest_llmeval.ci.event import Event

app = typer.Typer(help="The steps of the GitHub action.", no_args_is_help=True)
Folder = Annotated[Path, typer.Argument(help="Where the shards' reports are.")]
Name = Annotated[str, typer.Option(help="Tells this gate's comment from another project's.")]


@app.command()
def run(
    folder: Folder,
    shard: Annotated[int, typer.Option(min=1, help="Which part of the suite to run.")] = 1,
    shards: Annotated[int, typer.Option(min=1, help="How many parts there are.")] = 1,
) -> None:
    """Run one shard of the evals, if the event calls for it."""
    from pytest_llmeval.ci.run_pytest import run_shard

    if shard > shards:
        raise InputError(f"there is no shard {shard} of {shards}. Number the matrix from 1 up.")
    event = _event_to_judge()
    raise typer.Exit(int(run_shard(project_root(), event, folder, shard, shards) != 0))


@app.command()
def gate(
    folder: Folder,
    needs: Annotated[str, typer.Option(help="The earlier jobs' results: toJSON(needs).")],
    name: Name = "llmeval",
    comment: Annotated[bool, typer.Option(help="Comment on the pull request.")] = True,
) -> None:
    """Merge the shards, run any further trials, decide and report. Exits as `llmeval gate` does."""
    from pytest_llmeval.ci.check import check

    event = _event_to_judge()
    report = check(project_root(), event, folder, needs, name, comment)
    raise typer.Exit(EXIT_CODES[report.gate.verdict])


@app.command()
def comment(
    report: Annotated[Path, typer.Argument(help="The report of the fork's run.")],
    name: Name = "llmeval",
) -> None:
    """Comment on a fork's pull request, from a workflow_run."""
    from pytest_llmeval.ci.comment import tell_fork
    from pytest_llmeval.ci.event import read_event

    tell_fork(read_event(), report, name)


def _event_to_judge() -> "Event":
    """After a merge the checkout is the base branch, and there is nothing left to decide."""
    from pytest_llmeval.ci.event import read_event

    if (event := read_event()).pull and event.pull.merged:
        typer.echo("The pull request is already merged, so nothing is done.")
        raise typer.Exit
    return event


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="ci")

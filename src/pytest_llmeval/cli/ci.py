from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli.gate import EXIT_CODES
from pytest_llmeval.cli.output import project_root
from pytest_llmeval.errors import InputError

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
    from pytest_llmeval.ci.event import read_event
    from pytest_llmeval.ci.run_pytest import run_shard

    if shard > shards:
        raise InputError(f"there is no shard {shard} of {shards}. Number the matrix from 1 up.")
    raise typer.Exit(int(run_shard(project_root(), read_event(), folder, shard, shards) != 0))


@app.command()
def gate(
    folder: Folder,
    needs: Annotated[str, typer.Option(help="The earlier jobs' results: toJSON(needs).")],
    name: Name = "llmeval",
    comment: Annotated[bool, typer.Option(help="Comment on the pull request.")] = True,
) -> None:
    """Merge the shards, run any further trials, decide and report. Exits as `llmeval gate` does."""
    from pytest_llmeval.ci.check import check
    from pytest_llmeval.ci.event import read_event

    report = check(project_root(), read_event(), folder, needs, name, comment)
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


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="ci")

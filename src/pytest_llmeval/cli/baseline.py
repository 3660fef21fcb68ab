import signal
import subprocess
import sys
from typing import Annotated

import typer

from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.errors import InputError

app = typer.Typer(help="Write the baselines, or learn from them.", no_args_is_help=True)
PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@app.command(context_settings=PASS_ON, options_metavar="[PYTEST ARGS]...")
def update(
    context: typer.Context,
    every: Annotated[
        bool, typer.Option("--all", help="Run every case, even if a dataset has changed.")
    ] = False,
) -> None:
    """Run all trials with pytest, and write baselines/. An incomplete run writes nothing.

    If cases were added, edited or removed, only those are run and written.
    """
    from pytest_llmeval.gate.dataset_changes import NEEDS_ALL

    code = NEEDS_ALL if every else _pytest(context.args)
    if code == NEEDS_ALL:
        code = _pytest(["--llmeval-update-all", *context.args])
    raise typer.Exit(2 if code == 4 else int(code != 0))


def _pytest(arguments: list[str]) -> int:
    command = [sys.executable, "-m", "pytest", "--llmeval-update", *arguments]
    with subprocess.Popen(command) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            return process.wait()
        except KeyboardInterrupt:  # pytest gets the same Ctrl-C, and saves what it has
            process.wait()
            return 1


@app.command()
def advise(json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List flaky cases, cases that never pass, detectable drops and suggested floors."""
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.gate import advice
    from pytest_llmeval.gate.reference import load_reference
    from pytest_llmeval.views.forecasts import advice_lines

    root = project_root()
    found = advice.advise(load_reference(root, load_policy(root)))
    if not found:
        raise InputError("there is no baseline yet. Run `llmeval baseline update`.")
    if json:
        print_json(found)
    else:
        print_lines(advice_lines(found, width()))


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="baseline")

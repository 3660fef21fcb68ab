"""The `llmeval` command. Each command imports what it needs, so that --help stays quick."""

import sys

import typer

from pytest_llmeval.cli import baseline, gate, schema
from pytest_llmeval.errors import LlmevalError

app = typer.Typer(
    help="The quality gate for LLM applications. Evals run with plain `pytest`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(gate.gate)
app.add_typer(baseline.app, name="baseline")
app.command()(schema.schema)


def main() -> None:
    try:
        app()
    except LlmevalError as error:
        typer.secho(f"error: {error}", fg="red", err=True)
        sys.exit(2)

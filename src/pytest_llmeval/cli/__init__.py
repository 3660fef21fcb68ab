"""The `llmeval` command. A module here adds its commands by having `register(app)`.

Commands import what they need when they run, so that --help stays quick.
"""

import importlib
import io
import pkgutil
import sys

import typer

from pytest_llmeval.errors import LlmevalError, RunStopped


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # outputs hold any script, and a console may not
        sys.stdout.reconfigure(errors="replace")
    app = typer.Typer(
        help="The quality gate for LLM applications. Evals run with plain `pytest`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            getattr(module, "register", lambda _: None)(app)
    try:
        app()
    except (LlmevalError, RunStopped) as error:
        typer.secho(f"error: {error}", fg="red", err=True)
        sys.exit(2)

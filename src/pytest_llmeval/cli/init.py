from pathlib import Path
from typing import Annotated, cast

import typer

from pytest_llmeval.errors import InputError, suggestion


def init(
    provider: Annotated[
        str, typer.Option(help="openai (or a compatible one), azure, anthropic, google or bedrock.")
    ] = "openai",
    model: Annotated[
        str | None, typer.Option(help="The model for the policy to name. [default: a small one]")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL_OR_PATH",
            help="From where CI installs llmeval. [default: where this copy came from]",
        ),
    ] = None,
) -> None:
    """Set up this folder: an example eval, the policy and the GitHub workflows.

    It asks nothing and overwrites nothing.
    """
    from pytest_llmeval.config.models import ModelSettings, ProviderName
    from pytest_llmeval.scaffold.project import scaffold
    from pytest_llmeval.scaffold.starters import STARTERS

    if (provider := provider.lower()) not in STARTERS:
        raise InputError(f"there is no provider {provider!r}. {suggestion(provider, STARTERS)}")
    if model is not None and not model.strip():
        raise InputError("--model is empty. Give a model's name.")
    chosen = ModelSettings(model or STARTERS[provider].model, provider=cast(ProviderName, provider))
    for line in scaffold(Path.cwd(), chosen, source):
        typer.echo(line)


def register(app: typer.Typer) -> None:
    app.command()(init)

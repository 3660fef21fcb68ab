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
    secret: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A secret that your application needs in CI. Can be repeated."
        ),
    ] = None,
    nightly: Annotated[
        bool | None,
        typer.Option(
            "--nightly/--no-nightly", help="The workflow that runs each night and alerts."
        ),
    ] = None,
    forks: Annotated[
        bool | None,
        typer.Option("--forks/--no-forks", help="The workflow that comments for forks."),
    ] = None,
    github: Annotated[
        bool, typer.Option(help="Write .github/. Leave it out for another CI system.")
    ] = True,
) -> None:
    """Set up this folder: an example eval, the policy and the GitHub workflows.

    It asks nothing and overwrites nothing. Run it again to add a secret or a workflow.
    """
    from pytest_llmeval.config.models import ModelSettings, ProviderName
    from pytest_llmeval.scaffold.project import Wanted, scaffold
    from pytest_llmeval.scaffold.starters import STARTERS

    if (provider := provider.lower()) not in STARTERS:
        raise InputError(f"there is no provider {provider!r}. {suggestion(provider, STARTERS)}")
    if model is not None and not model.strip():
        raise InputError("--model is empty. Give a model's name.")
    if not github and (nightly or forks or source):
        raise InputError("--nightly, --forks and --source are for GitHub. Leave out --no-github.")
    chosen = ModelSettings(model or STARTERS[provider].model, provider=cast(ProviderName, provider))
    wanted = Wanted(github, nightly, forks, secret or ())
    for line in scaffold(Path.cwd(), chosen, source, wanted):
        typer.echo(line)


def register(app: typer.Typer) -> None:
    app.command()(init)

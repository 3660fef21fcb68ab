import os
from typing import Annotated

import typer

from pytest_llmeval.cli.output import project_root
from pytest_llmeval.cli.selecting import ReportFile, last_report
from pytest_llmeval.errors import InputError

_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def traces(
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help=f"An OTLP/HTTP collector. [default: ${_VARIABLES[0]}]"),
    ] = None,
    content: Annotated[
        bool, typer.Option("--content", help="Send prompts, outputs and reasons too.")
    ] = False,
    service: Annotated[str, typer.Option(envvar="OTEL_SERVICE_NAME", metavar="NAME")] = "llmeval",
    report: ReportFile = None,
) -> None:
    """Send the last run's traces and scores to an OpenTelemetry collector.

    Exits 1 if the collector does not take them all.
    """
    from pytest_llmeval.runs.wording import count

    if endpoint is None and not any(map(os.environ.get, _VARIABLES)):
        raise InputError(f"no collector is named. Give --endpoint URL, or set {_VARIABLES[0]}.")
    if endpoint is not None and not endpoint.startswith(("http://", "https://")):
        raise InputError("--endpoint is no URL. Write it as in http://localhost:4318.")
    if endpoint and endpoint.rstrip("/").count("/") == 2:  # it has no path
        endpoint = f"{endpoint.rstrip('/')}/v1/traces"
    run = last_report(project_root(), report)
    try:
        from pytest_llmeval.tracing import otel
    except ModuleNotFoundError:
        raise InputError(
            'this needs the `otel` extra: pip install "PATH_TO_LLMEVAL[otel]".'
        ) from None
    try:
        sent = otel.export(run, endpoint, service=service, content=content)
    except otel.ExportFailed as error:
        typer.secho(f"error: {error} Check its address and headers.", fg="red", err=True)
        raise typer.Exit(1) from None
    typer.echo(f"Sent {count(sent, 'span')} of {count(len(run.results), 'result')}.")


def register(app: typer.Typer) -> None:
    app.command()(traces)

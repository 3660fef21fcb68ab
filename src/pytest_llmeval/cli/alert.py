from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.cli.output import project_root
from pytest_llmeval.errors import InputError
from pytest_llmeval.project import REPORT, STATE, state_folder


def alert(
    report: Annotated[
        Path | None, typer.Argument(help=f"A report with its verdict. [default: {REPORT}]")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Keep it between runs. [default: {STATE}/alerts.json]"),
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Send a test message instead.")] = False,
) -> None:
    """Send the alerts that a run calls for. Exits 1 if one was not delivered."""
    from pytest_llmeval.alerts import delivery, events
    from pytest_llmeval.alerts.message import Message
    from pytest_llmeval.ci.workflow_commands import annotate, log
    from pytest_llmeval.config.ci import AlertSettings
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.runs.report import read_report, unjudged_report

    root, settings = project_root(), AlertSettings()
    try:
        settings = load_policy(root).policy.alerts
        run = unjudged_report("") if test else read_report(report or root / REPORT)
    except InputError as error:  # which is itself something to be told of
        if test or not (settings.to or delivery.targets(settings)):
            raise
        run = unjudged_report(str(error))
    if not (targets := delivery.targets(settings)):
        nobody = f"nobody is alerted. Set {delivery.URLS}, or `alerts.to` in the policy."
        if test or settings != AlertSettings():
            raise InputError(nobody)
        annotate("notice", nobody)
    if not test:
        path = state or state_folder(root) / "alerts.json"
        raise typer.Exit(int(not events.alert(run, settings, targets, path)))
    message = Message("llmeval: a test", ["Alerts will arrive here."], good=True)
    failures = [target.send(message) for target in targets]
    for target, failure in zip(targets, failures, strict=True):
        log(f"{target.name}: {failure or 'delivered.'}")
    raise typer.Exit(int(any(failures)))


def register(app: typer.Typer) -> None:
    app.command()(alert)

"""`llmeval history`: questions across runs."""

from typing import Annotated

import typer

from pytest_llmeval.cli.history import Limit, Project, Url, app, opened
from pytest_llmeval.cli.output import print_json, print_lines
from pytest_llmeval.cli.selecting import Json, MetricName
from pytest_llmeval.errors import InputError, suggestion

InRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Look in this run only.")]


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="All must be in the reason.")] = None,
    metric: MetricName = None,
    outcome: Annotated[str, typer.Option(metavar="pass|miss|error|skip")] = "",
    run: InRun = None,
    limit: Limit = 50,
    json: Json = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Find scores across runs."""
    if outcome not in ("", "pass", "miss", "error", "skip"):
        raise InputError(f"--outcome is pass, miss, error or skip, not {outcome!r}.")
    with opened(url, project) as history:
        from pytest_llmeval.config.policy import applies
        from pytest_llmeval.history.search import find_scores, metrics
        from pytest_llmeval.views.history import score_lines

        only = history.get(run) if run else None
        found = find_scores(history, " ".join(words or ()), metric or "", outcome, only, size=limit)
        known = metrics(history, None) if metric and not found.items else ()
        if metric and known and not any(applies(metric, *pair) for pair in known):
            hint = suggestion(metric, (name for _, name in known))
            raise InputError(f"no run has the metric {metric!r}. {hint}")
        print_json(found) if json else print_lines(score_lines(found))


@app.command()
def spans(
    name: Annotated[str, typer.Argument(help="A function, model or metric.")] = "",
    slower_than: Annotated[float, typer.Option(min=0, metavar="SECONDS")] = 0,
    failed: Annotated[bool, typer.Option("--failed", help="Only those with an error.")] = False,
    run: InRun = None,
    limit: Limit = 50,
    json: Json = False,
    url: Url = None,
    project: Project = None,
) -> None:
    """Find steps of traces across runs, archived ones too."""
    with opened(url, project) as history:
        from pytest_llmeval.history.search import find_spans
        from pytest_llmeval.views.history import span_lines

        only = history.get(run) if run else None
        found = find_spans(history, name, slower_than, failed, only, size=limit)
        print_json(found) if json else print_lines(span_lines(found))

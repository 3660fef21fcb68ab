from functools import partial
from typing import Annotated

import typer

from pytest_llmeval.cli import selecting
from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.errors import InputError, suggestion


def search(
    words: Annotated[list[str] | None, typer.Argument(help="All must be in the reason.")] = None,
    metric: selecting.MetricName = None,
    outcome: Annotated[
        str | None, typer.Option(help="pass, miss, error, skip, failed, review or labelled.")
    ] = None,
    where: selecting.Where = None,
    test: selecting.TestName = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to show. JSON has all.")] = 50,
    report: selecting.ReportFile = None,
    json: selecting.Json = False,
) -> None:
    """Find the last run's scores by metric, outcome, metadata or words in the reason."""
    from pytest_llmeval.config.policy import applies, names_test
    from pytest_llmeval.runs import search as searching
    from pytest_llmeval.views.search import hit_lines, hit_row

    searching.check_outcome(outcome, (*searching.OUTCOMES, *searching.LABEL_STATES))
    run, wanted = selecting.last_report(project_root(), report), selecting.conditions(where)
    selecting.check_names(run, metric, test)
    keys = {key for result in run.results if wanted for key in result.metadata}
    for key in wanted.keys() - keys:
        raise InputError(f"no case has the metadata {key!r}. {suggestion(key, keys)}")
    tests = {name for name in run.tests if not test or names_test(test, name)}
    hits = searching.search(
        (result for result in run.results if result.test in tests),
        " ".join(words or ()),
        metric=partial(applies, metric) if metric else None,
        outcome=outcome,
        where=wanted,
    )
    if json:
        print_json([hit_row(*hit) for hit in hits])
    else:
        print_lines(hit_lines(list(hits), limit, width()))


def register(app: typer.Typer) -> None:
    app.command()(search)

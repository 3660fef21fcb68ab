from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.output import print_lines, project_root, width
from pytest_llmeval.cli.selecting import MetricName, ReportFile, check_names, last_report
from pytest_llmeval.errors import InputError, suggestion

if TYPE_CHECKING:
    from pytest_llmeval.calibration.review import Item
    from pytest_llmeval.runs.labels import Label
    from pytest_llmeval.runs.report import Report


def review(
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Label N random outputs per judged metric instead."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of that sample.")] = 0,
    again: Annotated[
        bool, typer.Option("--again", help="Label what others have labelled, to compare with them.")
    ] = False,
    labelled: Annotated[
        bool, typer.Option("--labelled", help="Correct earlier labels, the newest first.")
    ] = False,
    metric: MetricName = None,
    case: Annotated[str | None, typer.Option(metavar="ID", help="Only this case.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who labels. [default: git's user.name]")
    ] = None,
    report: ReportFile = None,
    only_list: Annotated[bool, typer.Option("--list", help="Show them, and ask nothing.")] = False,
) -> None:
    """Label the last run's doubtful scores, or a random sample. Labels go to labels.jsonl."""
    from pytest_llmeval.calibration import review as reviews
    from pytest_llmeval.calibration.labelling import reviewer
    from pytest_llmeval.cli._labelling import ReviewSession
    from pytest_llmeval.runs.labels import every_label, read_labels

    if bool(sample) + again + labelled > 1:
        raise InputError("--sample, --again and --labelled are different lists. Choose one.")
    root = project_root()
    by, run = by or reviewer(root), None
    entries: list[Item | Label]
    if labelled:
        entries = [*_earlier(root, report, metric, case)]
    else:
        check_names(run := last_report(root, report), metric)
        if case:
            _check_case(case, {result.case for result in run.results})
        if again:
            items = reviews.second_opinions(run, every_label(root), by, metric)
        elif sample:
            items = reviews.sample(run, read_labels(root), sample, seed, metric)
        else:
            items = reviews.queue(run, read_labels(root), metric)
        entries = [item for item in items if case in (None, item.result.case)]
    if entries:
        session = ReviewSession(root, by, run, blind=bool(sample or again), removes=labelled)
        session.show(entries) if only_list else session.ask(entries)
    else:
        hint = "" if sample or again else " `llmeval review --sample 50` draws outputs at random."
        typer.echo(("There is no such label." if labelled else "Nothing awaits review.") + hint)
    if sample and run:
        _print_rates(root, run)


def _earlier(
    root: Path, report: Path | None, metric: str | None, case: str | None
) -> list["Label"]:
    from pytest_llmeval.calibration.labelling import find_labels
    from pytest_llmeval.cli._labelling import golden_set

    labels = golden_set(root, report)[0].labels.values()
    found = find_labels(labels, metric)
    if metric and labels and not found:
        hint = suggestion(metric, {label.metric for label in labels})
        raise InputError(f"no label is for the metric {metric!r}. {hint}")
    return [label for label in found if case in (None, label.case)]


def _check_case(case: str, known: set[str]) -> None:
    if case not in known:
        raise InputError(f"the run has no case {case!r}. {suggestion(case, known)}")


def _print_rates(root: Path, run: "Report") -> None:
    from pytest_llmeval.calibration.review import corrected_rates
    from pytest_llmeval.runs.labels import read_labels
    from pytest_llmeval.runs.wording import label
    from pytest_llmeval.views.calibration import rate_sentence
    from pytest_llmeval.views.values import value_lines

    for key, rate in corrected_rates(run, read_labels(root)).items():
        print_lines(value_lines(label(*key), rate_sentence(rate), width()))


def register(app: typer.Typer) -> None:
    app.command()(review)

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.output import print_lines, project_root, width
from pytest_llmeval.cli.selecting import MetricName, ReportFile, check_names, last_report
from pytest_llmeval.errors import InputError

if TYPE_CHECKING:
    from pytest_llmeval.calibration.review import Item
    from pytest_llmeval.runs.report import Report

_PASS, _FAIL = ("p", "pass", "y", "yes"), ("f", "fail", "n", "no")


def review(
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Label N random outputs per judged metric instead."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of that sample.")] = 0,
    again: Annotated[
        bool, typer.Option("--again", help="Label what others have labelled, to compare with them.")
    ] = False,
    metric: MetricName = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who labels. [default: git's user.name]")
    ] = None,
    report: ReportFile = None,
    only_list: Annotated[bool, typer.Option("--list", help="Show them, and ask nothing.")] = False,
) -> None:
    """Label the last run's doubtful scores, or a random sample. Labels go to labels.jsonl."""
    from pytest_llmeval.calibration import review as reviews
    from pytest_llmeval.runs.labels import LABELS, every_label, read_labels
    from pytest_llmeval.runs.wording import count
    from pytest_llmeval.views.review import item_lines

    if sample and again:
        raise InputError("--sample and --again are two different lists. Choose one.")
    root = project_root()
    run, by, saved = last_report(root, report), by or reviews.reviewer(root), 0
    check_names(run, metric)
    if again:
        items = reviews.second_opinions(run, every_label(root), by, metric)
    elif sample:
        items = reviews.sample(run, read_labels(root), sample, seed, metric)
    else:
        items = reviews.queue(run, read_labels(root), metric)
    if not items:
        hint = "" if sample or again else " `llmeval review --sample 50` draws outputs at random."
        typer.echo(f"Nothing awaits review.{hint}")
    try:
        for place, item in enumerate(items, 1):
            blind = bool(sample or again)
            print_lines(item_lines(item, run, f"[{place}/{len(items)}]", width(), blind))
            if not only_list and (answer := _ask(item)):
                reviews.save_label(root, item, answer[0], by, answer[1])
                saved += 1
    except typer.Abort:  # quit, Ctrl-C or the end of the input: every label so far is on disk
        pass
    if items and not only_list:
        typer.echo(f"\nSaved {count(saved, 'label')} in {LABELS}.", nl=not saved)
    if saved:
        typer.echo(" Commit it; `llmeval gate` and the next run use it.")
        typer.echo("If a label overrules the judge, run `llmeval baseline update` too.")
    if sample:
        _print_rates(root, run)


def _ask(item: "Item") -> tuple[float, str] | None:
    """A value and a note, or None to pass this output over."""
    wanted = "A rating from {:g} to {:g}".format(*item.scale) if item.scale else "[p]ass or [f]ail"
    while True:
        typed = typer.prompt(f"{wanted}, then any note; [s]kip; [q]uit")
        word, _, note = typed.strip().partition(" ")
        word = word.lower().rstrip(",:;")
        if word in ("q", "quit"):
            raise typer.Abort
        if word in ("s", "skip"):
            return None
        if word in _PASS + _FAIL:
            return float(word in _PASS), note.strip()
        try:
            return item.value_of(float(word)), note.strip()
        except InputError as error:
            typer.echo(error)
        except ValueError:
            typer.echo(f"{word!r} is none of these.")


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

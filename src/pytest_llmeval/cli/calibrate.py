import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.cli.selecting import Json, Where, conditions
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.project import relative

if TYPE_CHECKING:
    from pytest_llmeval.calibration.golden import GoldenSet
    from pytest_llmeval.runs.labels import Label


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def calibrate(
    file: Annotated[
        Path | None, typer.Argument(help="Labelled rows. Left out: those of `llmeval review`.")
    ] = None,
    label: Annotated[str | None, _column("People's labels. Dots reach into objects.")] = None,
    verdict: Annotated[str | None, _column("The judge's recorded verdicts.")] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run this judge: NAME or TEST::NAME from your evals, module:attribute, or an "
            "entry such as 'rubric: Is polite.'",
        ),
    ] = None,
    where: Where = None,
    confidence: Annotated[str | None, _column("The judge's confidence, from 0 to 1.")] = None,
    swapped: Annotated[str | None, _column("The winner of a pair in the other order.")] = None,
    annotators: Annotated[str | None, _column("A list of each person's own label.")] = None,
    output: Annotated[str | None, _column("The output that was judged.")] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="LOW-HIGH", help="The labels are ratings, as in 1-5.")
    ] = None,
    pass_at: Annotated[float | None, typer.Option(help="The worst rating that passes.")] = None,
    target: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Fit a confidence threshold to this agreement."),
    ] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many disagreements to list.")] = 5,
    save: Annotated[bool, typer.Option(help="With --metric, write calibrations/.")] = True,
    json: Json = False,
) -> None:
    """Measure a judge against people's labels."""
    from pytest_llmeval.calibration import agreement
    from pytest_llmeval.calibration.recorded import recorded
    from pytest_llmeval.calibration.rows import Columns, read_rows
    from pytest_llmeval.cli._labelling import golden_set
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.masking import Masker
    from pytest_llmeval.runs.calibrations import write_calibration
    from pytest_llmeval.views.calibration import calibration_lines

    root, rows, source = project_root(), [], "labels.jsonl"
    policy = load_policy(root).policy
    options = agreement.Options(_ends(scale), pass_at, target, worst)
    if file is not None:
        if not label or bool(verdict) == bool(metric):
            raise InputError("give --label COLUMN, and either --verdict COLUMN or --metric NAME.")
        columns = Columns(label, verdict, swapped, confidence, annotators, output)
        rows = read_rows(file, columns, conditions(where))
        source = relative(file, root) if file.absolute().is_relative_to(root) else file.name
    elif any((label, verdict, where, confidence, swapped, annotators, output, scale)):
        raise InputError("columns are those of a FILE. Give one.")
    elif pass_at is not None and not metric:
        raise InputError("each label keeps its metric's threshold. Leave out --pass-at.")

    if metric:
        from pytest_llmeval.calibration.metric_lookup import find_metric
        from pytest_llmeval.calibration.run_metric import calibrate_metric

        judge, tests = find_metric(metric, root)
        if rows:  # a file's ratings run as the metric's values do
            options = replace(options, rising=judge.higher_is_better)
        else:
            golden = golden_set(root)[0]
            labels = _labels_for(golden, metric.rpartition("::")[2], judge.name, tests)
            rows, options = golden.rows(labels, options)
        found = [calibrate_metric(root, policy, judge, rows, source, options)]
        if tests:  # it goes by its scores' name, which may have a number
            found[0].test, _, found[0].metric = metric.rpartition("::")
    elif verdict:
        found = [agreement.calibrate(rows, verdict, source, options)]
    elif not (found := recorded(*golden_set(root), options)):
        raise InputError("no judge's output has a label. Run `llmeval review --sample 50`.")

    masker = Masker(policy.mask)
    for calibration in found:
        calibration.worst = [masker.record(row)[0] for row in calibration.worst]
    saved = write_calibration(root, found[0]) if metric and save else None
    if json:
        return print_json(found[0] if file or metric else found)
    for place, calibration in enumerate(found):
        print_lines([("", "")] * bool(place) + [*calibration_lines(calibration, width())])
    if saved:
        typer.echo(f"Wrote {relative(saved, Path.cwd())}. Commit it for `min_kappa` to count it.")
    return None


def _ends(scale: str | None) -> tuple[float, float] | None:
    if scale is None:
        return None
    found = re.fullmatch(r"(-?\d+(?:\.\d+)?)(?:-|\.\.|:|,)(-?\d+(?:\.\d+)?)", scale.strip())
    if not found or float(found[1]) >= float(found[2]):
        raise InputError(f"--scale {scale} is not LOW-HIGH. Write it as in 1-5.")
    return float(found[1]), float(found[2])


def _labels_for(golden: "GoldenSet", given: str, name: str, tests: set[str]) -> list["Label"]:
    from pytest_llmeval.runs.labels import LABELS

    labels = golden.labels.values()
    name = given if any(label.metric == given for label in labels) else name
    own = [
        label
        for label in labels
        if label.metric == name and (not tests or label.function in {*tests, ""})
    ]
    if not own:
        hint = suggestion(name, {label.metric for label in labels})
        raise InputError(
            f"has no label for {name!r}. {hint} Run `llmeval review --sample 50`, or give a FILE.",
            LABELS,
        )
    return own


def register(app: typer.Typer) -> None:
    app.command()(calibrate)

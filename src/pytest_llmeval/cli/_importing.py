"""`llmeval dataset import`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli._dataset_options import Column, Name, mapped_columns
from pytest_llmeval.cli.output import print_lines, project_root
from pytest_llmeval.errors import InputError
from pytest_llmeval.project import relative

if TYPE_CHECKING:
    from pytest_llmeval.trace_import.importer import Outcome


def import_traces(
    name: Name,
    files: Annotated[
        list[Path], typer.Argument(help="Exports of OTLP, Langfuse or LangSmith, or their folders.")
    ],
    errors: Annotated[bool, typer.Option("--errors", help="Only traces with an error.")] = False,
    feedback: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Only traces with this feedback: NAME, thumbs=down or 'helpful<0.5'. Repeatable.",
        ),
    ] = None,
    corrected: Annotated[
        bool, typer.Option("--corrected", help="Only traces whose answer a person corrected.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From 2025-03-01 (UTC), or from 7d ago.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Before this time, or to the end of this day."),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Pick N cases that differ most.")
    ] = None,
    keep_personal_data: Annotated[
        bool, typer.Option("--keep-personal-data", help="Mask only keys.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="Do not mask this address or number. Repeatable."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and write nothing.")] = False,
    column: Column = None,
) -> None:
    """Turn exported traces into cases, in the next version. Keys and personal data are masked.

    A case has what the user said as its input, the old answer as its output, and a person's
    correction as its expected answer. A trace must meet every filter.
    """
    from pytest_llmeval.cases.case import UnmappedColumn
    from pytest_llmeval.cases.editing import newest
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.trace_import.filters import Condition, Filters, moment
    from pytest_llmeval.trace_import.importer import Importer
    from pytest_llmeval.trace_import.redaction import Redactor

    root, conditions = project_root(), list(map(Condition.parse, feedback or ()))
    period = moment("--since", since), moment("--until", until, end_of_day=True)
    filters = Filters(errors, corrected, conditions, *period)
    patterns = load_policy(root).policy.mask
    redactor = Redactor(patterns, personal=not keep_personal_data, allow=allow or ())
    before = newest(name, root)
    importer = Importer(name, root, filters, redactor, sample, mapped_columns(column), dry_run)
    try:
        outcome = importer.run(files)
    except UnmappedColumn as error:
        raise error.for_command from None
    print_lines(_summary(outcome, name, root))
    if before and outcome.path and not before.exists():
        typer.echo(
            f"Moved {relative(before, root)} to v1 in {relative(outcome.path.parent, root)}."
        )
    if outcome.unusable == outcome.traces:
        raise InputError(
            "no trace shows what a user said. Have the instrumentation record messages, as with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and export inputs and logs too."
        )


def _summary(outcome: "Outcome", name: str, root: Path) -> Iterator[tuple[str, str]]:
    from pytest_llmeval.runs.wording import count, some

    yield f"Read {count(outcome.traces, 'trace')} from {count(outcome.files, 'file')}.", ""
    if left_out := +outcome.left_out:
        yield f"Left out {left_out.total():,}:", ""
        width = len(f"{max(left_out.values()):,}")
        yield from ((f"  {n:>{width},} {reason}", "") for reason, n in left_out.most_common())
    cases = count(outcome.added, "case")
    if not outcome.added:
        yield f"Added nothing to {name}.", "bold"
    else:
        done = f"Added {cases} to {relative(outcome.path, root)}" if outcome.path else None
        expected = f"{outcome.corrected:,} with a person's correction as the expected answer"
        yield f"{done or f'Would add {cases} to {name}'}, {expected}.", "bold"
        kinds = ", ".join(f"{kind} ({n:,})" for kind, n in outcome.masked.most_common())
        unmasked = "Names and street addresses are not masked: read the cases before you commit."
        yield f"Masked {kinds or 'nothing'}. {unmasked}", ""
    for condition, values in outcome.unmet.items():
        yield f"note: no trace has {condition}. Its values include: {', '.join(values)}.", "yellow"
    if number := outcome.stray_feedback:
        yield f"note: passed over {count(number, 'piece')} of feedback on no trace here.", "yellow"
    if number := outcome.step_corrections:
        about = "of a step that did not give the answer"
        yield f"note: passed over {count(number, 'correction')} {about}.", "yellow"
    if late := outcome.late_corrections:
        remedy = "To take the correction, remove the case and import again."
        yield f"note: corrected since it was added: {some(late)}. {remedy}", "yellow"

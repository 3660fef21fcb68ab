from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli._dataset_options import Column, Name, mapped_columns
from pytest_llmeval.cli._importing import import_traces
from pytest_llmeval.cli.output import print_json, print_lines, project_root
from pytest_llmeval.errors import InputError
from pytest_llmeval.project import DATASETS, REPORT, relative

if TYPE_CHECKING:
    from pytest_llmeval.cases.datasets import Dataset

app = typer.Typer(help="Check, compare and grow datasets.", no_args_is_help=True)
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SHOWN = 20  # cases of each kind in a diff


def _load(source: str, column: list[str] | None) -> "Dataset":
    from pytest_llmeval.cases.case import UnmappedColumn
    from pytest_llmeval.cases.datasets import load

    try:
        return load(source, project_root(), Path.cwd(), mapped_columns(column))
    except UnmappedColumn as error:
        raise error.for_command from None


def _held(name: str, column: list[str] | None) -> set[str]:
    """The ids in a dataset that may not exist yet."""
    from pytest_llmeval.cases.editing import newest

    return (
        {case.id for case in _load(name, column).cases} if newest(name, project_root()) else set()
    )


@app.command()
def validate(
    datasets: Annotated[
        list[str] | None, typer.Argument(help=f"Names or paths. [default: all in {DATASETS}/]")
    ] = None,
    column: Column = None,
    json: Annotated[bool, typer.Option("--json", help="Print the cases as they are read.")] = False,
) -> None:
    """Read datasets as a run would, and say how their columns are understood.

    Exits 2 if any cannot be read.
    """
    from pytest_llmeval.cases.readers import READERS
    from pytest_llmeval.runs.wording import count

    home = project_root() / DATASETS
    files = (p for p in sorted(home.rglob("[!.~]*")) if p.suffix.lower() in READERS and p.is_file())
    if not (sources := datasets or list(map(str, files))):
        raise InputError("holds no dataset. Add NAME.jsonl, or give a file's path.", home)
    failed, rows = False, []
    for source in sources:
        try:
            dataset = _load(source, column)
        except InputError as error:
            typer.secho(f"error: {error}", fg="red", err=True)
            failed = True
            continue
        if json:
            rows += [case.row() for case in dataset.cases]
            continue
        own = {field: name for case in dataset.cases for name, field in case.aliases.items()}
        names = dict.fromkeys(name for case in dataset.cases for name in case.row() if name != "id")
        said = ", ".join(f"{name} (from {own[name]})" if name in own else name for name in names)
        name = source if dataset.name.startswith("../") else dataset.name
        typer.echo(f"{name}: {count(len(dataset.cases), 'case')} with {said}")
        for note in dataset.notes():
            typer.secho(f"note: {note}", fg="yellow", err=True)
    if json and not failed:
        print_json(rows)
    raise typer.Exit(2 if failed else 0)


@app.command()
def diff(
    old: Annotated[str, typer.Argument(help="A version such as support@v1, or a path.")],
    new: Annotated[str | None, typer.Argument(help="[default: the newest version]")] = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """List the cases that were added, removed and changed. A bare name compares its last two."""
    from pytest_llmeval.cases.datasets import versions
    from pytest_llmeval.cases.editing import difference
    from pytest_llmeval.files import excerpt

    if new is None:
        new = old.partition("@")[0]
        if new == old:
            _load(new, column)
            if len(numbers := sorted(versions(project_root() / DATASETS / old))) < 2:
                raise InputError(f"{old} has one version only. Name another to compare it with.")
            old = f"{old}@v{numbers[-2]}"
    before, after = _load(old, column), _load(new, column)
    found = difference(before.cases, after.cases)
    if json:
        return print_json(found)
    totals = f"{len(found.added):,} added, {len(found.removed):,} removed, "
    totals += f"{len(found.changed):,} changed, {found.unchanged:,} unchanged"
    lines = [(f"{before.name} -> {after.name}: {totals}", "bold")]
    inputs = {case.id: case.input for case in before.cases + after.cases}
    for sign, colour, names in (
        ("+", "green", found.added),
        ("-", "red", found.removed),
        ("~", "yellow", list(found.changed)),
    ):
        for name in names[:SHOWN]:
            lines.append((f"{sign} {name}  {excerpt(inputs[name], 70)!r}", colour))
            for field, pair in found.changed.get(name, {}).items():
                lines.append((f"    {field}: {_edit(*pair)}", ""))
        if len(names) > SHOWN:
            lines.append((f"{sign} and {len(names) - SHOWN:,} more (--json lists all)", colour))
    return print_lines(lines)


def _edit(*pair: object) -> str:
    """Both values, from just before the place at which they differ."""
    from pytest_llmeval.files import to_json

    texts = [to_json(value).decode() for value in pair]
    differ = (at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b)
    start = max(next(differ, min(map(len, texts))) - 20, 0)
    parts = ("…" * bool(start) + t[start : start + 60] + "…" * (len(t) > start + 60) for t in texts)
    return " -> ".join(parts)


@app.command("next")
def next_version(name: Name) -> None:
    """Copy the newest version as the next, for you to edit. A single file becomes v1 first."""
    from pytest_llmeval.cases.datasets import locate
    from pytest_llmeval.cases.editing import newest, one_at_a_time, write_next
    from pytest_llmeval.files import read_bytes

    root = project_root()
    with one_at_a_time(root):
        current = newest(name, root) or locate(name, root)[1]
        path = write_next(name, root, read_bytes(current), current.suffix)
    if not current.exists():
        typer.echo(f"Moved {relative(current, root)} to v1 in {relative(path.parent, root)}.")
    typer.echo(f"Wrote {relative(path, root)}. Tests that name {name!r} now read it.")


@app.command()
def freeze(
    name: Name,
    database: Annotated[str, typer.Option(help="A SQLite file, or a postgresql:// URL.")],
    query: Annotated[str, typer.Option(metavar="SQL", help="One SELECT.")],
    column: Column = None,
) -> None:
    """Save a query's rows as the next version. The database is opened read-only."""
    from pytest_llmeval.cases.datasets import cases_of
    from pytest_llmeval.cases.editing import as_jsonl, one_at_a_time, write_next
    from pytest_llmeval.cases.query import Query
    from pytest_llmeval.runs.wording import count

    root, rows = project_root(), Query(database, query).rows(Path.cwd())
    cases_of(enumerate(rows, 1), "the query's rows", mapped_columns(column))
    with one_at_a_time(root):
        path = write_next(name, root, as_jsonl(rows))
    typer.echo(f"Wrote {count(len(rows), 'case')} to {relative(path, root)}.")


@app.command()
def add(
    name: Name,
    cases: Annotated[
        list[str] | None, typer.Argument(help="Case ids. [default: all that missed or failed]")
    ] = None,
    report: Annotated[Path | None, typer.Option(help=f"[default: {REPORT}]")] = None,
    test: Annotated[str | None, typer.Option(help="Only this test's cases.")] = None,
    expected: Annotated[str | None, typer.Option(help="The right answer, for one case.")] = None,
    must_pass: Annotated[bool, typer.Option("--must-pass", help="Any miss blocks.")] = False,
    column: Column = None,
) -> None:
    """Add cases from a report to a dataset, which is made if it is new."""
    from pytest_llmeval.cases.editing import extend, one_at_a_time
    from pytest_llmeval.cli._reported import reported
    from pytest_llmeval.runs.report import read_report
    from pytest_llmeval.runs.wording import count, some

    root = project_root()
    rows = reported(read_report(report or root / REPORT), root, cases or [], test)
    if expected is not None and len(rows) > 1:
        raise InputError("--expected is for one case. Name it.")
    given = {"expected": expected, "must_pass": must_pass or None}
    held = _held(name, column)
    there = [row["id"] for row in rows if row["id"] in held]
    rows = [
        row | {key: value for key, value in given.items() if value is not None}
        for row in rows
        if row["id"] not in held
    ]
    if not rows:
        raise InputError(
            f"{name} already has {some(there)}. Edit it there, or name another dataset."
        )
    with one_at_a_time(root):
        path = extend(name, root, rows, mapped_columns(column), in_place=True)
    said = f"Added {count(len(rows), 'case')} to {relative(path, root)}: "
    typer.echo(said + some(row["id"] for row in rows) + ".")
    if there:
        typer.echo(f"It already had {some(there)}.")


@app.command()
def draft(
    name: Name,
    documents: Annotated[list[Path], typer.Argument(help="Text files, or folders of them.")],
    count: Annotated[int, typer.Option(min=1, help="How many passages to ask about.")] = 10,
    model: Annotated[str | None, typer.Option(help="[default: the policy's judge]")] = None,
    column: Column = None,
) -> None:
    """Have a model draft cases from documents, into the next version, marked as model-written."""
    from pytest_llmeval.cases.editing import extend, one_at_a_time
    from pytest_llmeval.cli import _drafting
    from pytest_llmeval.files import digest
    from pytest_llmeval.runs import wording

    root = project_root()
    held = _held(name, column)
    places = _drafting.passages(documents, root)
    if not (fresh := [text for text in places if f"draft-{digest(text, 8)}" not in held]):
        raise InputError(f"{name} has a case from every passage. Give other documents.")
    drafts = _drafting.draft(root, {text: places[text] for text in fresh[:count]}, model)
    for reason in (found for found in drafts if isinstance(found, str)):
        typer.secho(f"No case from {reason}", fg="yellow", err=True)
    if not (rows := [found for found in drafts if isinstance(found, dict)]):
        raise InputError("the model wrote no usable case. Choose a stronger one with --model.")
    with one_at_a_time(root):
        path = extend(name, root, rows, mapped_columns(column), in_place=False)
    written = wording.count(len(rows), "model-written case")
    typer.echo(f"Added {written} to {relative(path, root)}. Read them before you rely on them.")


app.command("import")(import_traces)


def register(parent: typer.Typer) -> None:
    parent.add_typer(app, name="dataset")

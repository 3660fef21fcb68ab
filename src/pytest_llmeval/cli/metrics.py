import textwrap
from typing import Annotated

import typer

from pytest_llmeval.cli.output import print_json, print_lines, width
from pytest_llmeval.errors import InputError, suggestion


def metrics(
    name: Annotated[str | None, typer.Argument(help="Show only this one, in full.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the metrics, with what each needs."""
    from pytest_llmeval.metrics.reference import entries, page

    listed = everything = entries()
    if name and not (listed := [entry for entry in everything if name in (entry.name, entry.cls)]):
        names = (entry.name for entry in everything)
        raise InputError(f"no metric is named {name!r}. {suggestion(name, names)}")
    if as_json:
        print_json(listed)
        return
    if markdown:
        typer.echo(page(listed))
        return
    needs = [", ".join(["judge"] * entry.judged + list(entry.requires)) or "-" for entry in listed]
    if name:
        (entry,) = listed
        print_lines([(entry.signature, "bold"), (f"Needs: {needs[0]}\n\n{entry.description}", "")])
        return
    first, second = max(len(entry.name) for entry in listed), max(map(len, needs))
    print_lines([(f"{'metric':{first}}  {'needs':{second}}  measures", "bold")])
    for entry, needed in zip(listed, needs, strict=True):
        start = f"{entry.name:{first}}  {needed:{second}}  "
        lines = textwrap.wrap(entry.summary.replace("`", ""), max(width() - len(start), 30))
        typer.echo(start + f"\n{' ' * len(start)}".join(lines))


def register(app: typer.Typer) -> None:
    app.command()(metrics)

"""What the `llmeval dataset` commands share."""

from typing import Annotated

import typer

from pytest_llmeval.errors import InputError
from pytest_llmeval.project import DATASETS

Name = Annotated[str, typer.Argument(help=f"A dataset in {DATASETS}/, such as support.")]
Column = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=COLUMN", help="Map a column, as in input=body. Repeatable."),
]


def mapped_columns(pairs: list[str] | None) -> dict[str, str]:
    for pair in (pair for pair in pairs or () if "=" not in pair):
        raise InputError(f"--column {pair} must be FIELD=COLUMN, as in input=body.")
    return dict(pair.split("=", 1) for pair in pairs or ())

from enum import StrEnum
from typing import Annotated

import typer

from pytest_llmeval.cli.output import print_json


class Kind(StrEnum):
    policy = "policy"
    report = "report"
    baseline = "baseline"


def schema(kind: Annotated[Kind, typer.Argument(help="Which kind of file.")]) -> None:
    """Print the JSON Schema of the policy, a report or a baseline."""
    from pytest_llmeval.config.policy import Policy
    from pytest_llmeval.documents import json_schema
    from pytest_llmeval.gate.baseline import Baseline
    from pytest_llmeval.runs.report import Report

    kinds: dict[str, type] = {"policy": Policy, "report": Report, "baseline": Baseline}
    print_json(json_schema(kinds[kind]))


def register(app: typer.Typer) -> None:
    app.command()(schema)

"""Prices a run and its baselines by one table at one instant, so that only usage can differ."""

from dataclasses import replace
from datetime import datetime

from msgspec import structs

from pytest_llmeval.gate.baseline import Baseline, BaselineCase
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.prices import Model, PriceTable
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.runs.records import Billed, Result
from pytest_llmeval.runs.report import Report


def dollars_for(table: PriceTable, key: str, calls: int, given: int, written: int) -> float | None:
    """The price of one row of a result's `billed`."""
    return table.dollars(Model(*key.split("|")[:3]), Tokens(given, written), calls)


def repriced(report: Report, reference: Reference) -> tuple[Report, Reference]:
    """What does not say which model had its tokens keeps the cost that it was stored with."""
    if not any(case.billed for baseline in reference.baselines.values() for case in baseline.cases):
        return report, reference
    table = PriceTable(reference.own.policy.prices, datetime.fromisoformat(report.created))

    def cost(billed: Billed, trial: int) -> float | None:
        amounts = [
            dollars_for(table, key, calls, given, written)
            for key, rows in billed.items()
            for number, calls, given, written in rows
            if number == trial
        ]
        return None if None in amounts else sum(filter(None, amounts))

    def result(one: Result) -> Result:
        if not (one.billed and one.usage):
            return one
        return structs.replace(
            one, usage=structs.replace(one.usage, cost=cost(one.billed, one.trial))
        )

    def case(one: BaselineCase) -> BaselineCase:
        if not one.billed:
            return one
        return structs.replace(
            one, cost=[cost(one.billed, trial) for trial in range(len(one.cost))]
        )

    def baselines(given: dict[str, Baseline]) -> dict[str, Baseline]:
        return {
            test: structs.replace(b, cases=list(map(case, b.cases))) for test, b in given.items()
        }

    return structs.replace(report, results=list(map(result, report.results))), replace(
        reference,
        baselines=baselines(reference.baselines),
        base_baselines=baselines(reference.base_baselines),
        own_baselines=baselines(reference.own_baselines),
    )

"""The checks that a case brings with it."""

from contextlib import suppress

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.promptfoo import checks as assertions
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score, never_blocks
from pytest_llmeval.metrics.fingerprint import settings_digest
from pytest_llmeval.metrics.rules.combine import AllOf
from pytest_llmeval.metrics.scoring import start
from pytest_llmeval.metrics.yaml_evals import build_metric
from pytest_llmeval.runtime.context import current


class CaseChecks(Metric, frozen=True):
    """Passes when the output meets all of the case's own promptfoo assertions.

    They stand in its `__expected` columns, or under `assert`. A case with none is skipped. Those
    that are graded by a model, such as `llm-rubric`, call the policy's judge.
    """

    requires = ("__expected",)

    @never_blocks
    async def measure(self, sample: Sample) -> Score:
        import asyncio

        if (checks := _checks(sample.case)) is None:
            return Score(None, "skip", "the case has no assertion")
        return await asyncio.wrap_future(start(checks, sample))

    def identity(self) -> object:
        # That of the case's own checks, so that a new judge changes only the cases that it grades.
        with suppress(CannotScore):  # the score is an error then
            if (trial := current()) and (checks := _checks(trial.case)):
                return settings_digest(checks)
        return None


def _checks(case: Case) -> AllOf | None:
    try:
        entries = assertions(case.row() | {name: case[name] for name in case.aliases})
        return AllOf(tuple(map(build_metric, entries))) if entries else None
    except (ValueError, TypeError) as error:
        raise CannotScore(str(error)) from None

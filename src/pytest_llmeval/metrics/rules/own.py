"""The checks that a case brings with it."""

from typing import Any

from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score
from pytest_llmeval.metrics.rules.combine import AllOf
from pytest_llmeval.models.gateway import active


class CaseChecks(Metric, frozen=True):
    """Passes when the output meets all of the case's own promptfoo assertions.

    They stand in its `__expected` columns, or under `assert`. A case with none is skipped. Those
    that are graded by a model, such as `llm-rubric`, call the policy's judge.
    """

    requires = ("__expected",)

    async def measure(self, sample: Sample) -> Score:
        from pytest_llmeval.cases.promptfoo import checks
        from pytest_llmeval.metrics.declared import build_metric

        case = sample.case
        try:
            entries = checks(case.row() | {name: case[name] for name in case.aliases})
        except ValueError as error:
            raise CannotScore(str(error)) from None
        if not entries:
            return Score(None, "skip", "the case has no assertion")
        return await AllOf(tuple(map(build_metric, entries))).measure(sample)

    def identity(self) -> Any:
        # A judge that merely defaults to the application's model is left out: most assertions
        # need none, and changing the application must not count as changing the metric.
        settings = active().settings
        named = (settings.model(role) for role in ("judge", "embedding") if role in settings.models)
        return [[model.name, model.params] for model in named if model]

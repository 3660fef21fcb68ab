"""Metrics that ask a judge model."""

from pytest_llmeval.metrics.judged.rubric import Rubric

__all__ = ["Rubric"]

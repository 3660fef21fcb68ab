"""The public names, which `pytest_llmeval` hands out on first use."""

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import ModelError
from pytest_llmeval.metrics.base import Metric, Sample, Score, metric
from pytest_llmeval.metrics.judged.rubric import Rubric
from pytest_llmeval.metrics.rules.structure import IsJson, JsonSchema
from pytest_llmeval.metrics.rules.text import Contains, Equals, Matches
from pytest_llmeval.models.gateway import record_usage
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.models.reply import Reply, ToolCall
from pytest_llmeval.runs.tracing import traceable

__all__ = [
    "LLM",
    "Case",
    "Contains",
    "Equals",
    "IsJson",
    "JsonSchema",
    "Matches",
    "Metric",
    "ModelError",
    "Reply",
    "Rubric",
    "Sample",
    "Score",
    "ToolCall",
    "metric",
    "record_usage",
    "traceable",
]

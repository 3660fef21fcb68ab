"""The public names, which `pytest_llmeval` hands out on first use."""

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.query import Query
from pytest_llmeval.errors import ModelError
from pytest_llmeval.metrics import judged, rules
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score, metric
from pytest_llmeval.metrics.human import HumanRating
from pytest_llmeval.metrics.judged import *  # noqa: F403
from pytest_llmeval.metrics.rules import *  # noqa: F403
from pytest_llmeval.models.gateway import record_usage
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.models.reply import Reply, ToolCall
from pytest_llmeval.runs.shared import per_trial
from pytest_llmeval.runs.tracing import traceable

__all__ = [
    "LLM",
    "CannotScore",
    "Case",
    "HumanRating",
    "Metric",
    "ModelError",
    "Query",
    "Reply",
    "Sample",
    "Score",
    "ToolCall",
    "metric",
    "per_trial",
    "record_usage",
    "traceable",
]
__all__ += rules.__all__
__all__ += judged.__all__

"""Metrics that ask a judge model, and the specialists that work beside them."""

from pytest_llmeval.metrics.bridge import DeepEval
from pytest_llmeval.metrics.judge import Judged, on_scale, pass_or_fail
from pytest_llmeval.metrics.judged.agents import (
    Retention,
    RoleAdherence,
    TaskCompletion,
    Trajectory,
)
from pytest_llmeval.metrics.judged.answers import (
    AnswerRelevance,
    Correctness,
    Criteria,
    InstructionFollowing,
    SummaryQuality,
)
from pytest_llmeval.metrics.judged.code import CodeQuality, CodeTests
from pytest_llmeval.metrics.judged.facts import FactCheck
from pytest_llmeval.metrics.judged.logic import Logic
from pytest_llmeval.metrics.judged.pairwise import Pairwise
from pytest_llmeval.metrics.judged.panel import Panel
from pytest_llmeval.metrics.judged.rag import (
    ContextPrecision,
    ContextRecall,
    ContextRelevance,
    Faithfulness,
)
from pytest_llmeval.metrics.judged.rubric import Rubric
from pytest_llmeval.metrics.judged.safety import Safety
from pytest_llmeval.metrics.judged.simulated_user import SimulatedUser
from pytest_llmeval.metrics.jury import Jury

__all__ = [
    "AnswerRelevance",
    "CodeQuality",
    "CodeTests",
    "ContextPrecision",
    "ContextRecall",
    "ContextRelevance",
    "Correctness",
    "Criteria",
    "DeepEval",
    "FactCheck",
    "Faithfulness",
    "InstructionFollowing",
    "Judged",
    "Jury",
    "Logic",
    "Pairwise",
    "Panel",
    "Retention",
    "RoleAdherence",
    "Rubric",
    "Safety",
    "SimulatedUser",
    "SummaryQuality",
    "TaskCompletion",
    "Trajectory",
    "on_scale",
    "pass_or_fail",
]

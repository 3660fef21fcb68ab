"""The public names. `pytest_llmeval` hands each out on first use."""

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.query import Query
from pytest_llmeval.errors import ModelError
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score, metric
from pytest_llmeval.metrics.code.checks import CodeQuality, CodeTests
from pytest_llmeval.metrics.deepeval_metric import DeepEval
from pytest_llmeval.metrics.human import HumanRating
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
from pytest_llmeval.metrics.judging.judge import Judged, on_scale, pass_or_fail
from pytest_llmeval.metrics.judging.jury import Jury
from pytest_llmeval.metrics.rules.case_checks import CaseChecks
from pytest_llmeval.metrics.rules.combine import AllOf, AnyOf, At, Each, Extract, Not, Weighted
from pytest_llmeval.metrics.rules.labels import Choice, Label
from pytest_llmeval.metrics.rules.lists import Counts, Covers, NoDuplicates, Ranked
from pytest_llmeval.metrics.rules.number import Number
from pytest_llmeval.metrics.rules.overlap import Bleu, Chrf, EditDistance, Rouge, Similar, TokenF1
from pytest_llmeval.metrics.rules.quotes import QuotesInSource
from pytest_llmeval.metrics.rules.retrieval import Mrr, Ndcg, RetrievalPrecision, RetrievalRecall
from pytest_llmeval.metrics.rules.safety import IsRefusal, NoPersonalData, NoSecrets
from pytest_llmeval.metrics.rules.structure import (
    ContainsJson,
    IsJson,
    JsonPath,
    JsonSchema,
    JsonSubset,
)
from pytest_llmeval.metrics.rules.syntax import IsPython, IsSql, IsXml, IsYaml
from pytest_llmeval.metrics.rules.text import (
    Contains,
    ContainsAny,
    ContainsNone,
    EndsWith,
    Equals,
    EqualsAny,
    Length,
    Matches,
    StartsWith,
    WordCount,
)
from pytest_llmeval.metrics.rules.tools import ToolCalls, ValidToolCalls
from pytest_llmeval.metrics.rules.usage import MaxCost, MaxLatency
from pytest_llmeval.models.gateway import record_usage
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.models.reply import Reply, ToolCall
from pytest_llmeval.runtime.stages import per_trial
from pytest_llmeval.tracing.spans import traceable

__all__ = [
    "LLM",
    "AllOf",
    "AnswerRelevance",
    "AnyOf",
    "At",
    "Bleu",
    "CannotScore",
    "Case",
    "CaseChecks",
    "Choice",
    "Chrf",
    "CodeQuality",
    "CodeTests",
    "Contains",
    "ContainsAny",
    "ContainsJson",
    "ContainsNone",
    "ContextPrecision",
    "ContextRecall",
    "ContextRelevance",
    "Correctness",
    "Counts",
    "Covers",
    "Criteria",
    "DeepEval",
    "Each",
    "EditDistance",
    "EndsWith",
    "Equals",
    "EqualsAny",
    "Extract",
    "FactCheck",
    "Faithfulness",
    "HumanRating",
    "InstructionFollowing",
    "IsJson",
    "IsPython",
    "IsRefusal",
    "IsSql",
    "IsXml",
    "IsYaml",
    "JsonPath",
    "JsonSchema",
    "JsonSubset",
    "Judged",
    "Jury",
    "Label",
    "Length",
    "Logic",
    "Matches",
    "MaxCost",
    "MaxLatency",
    "Metric",
    "ModelError",
    "Mrr",
    "Ndcg",
    "NoDuplicates",
    "NoPersonalData",
    "NoSecrets",
    "Not",
    "Number",
    "Pairwise",
    "Panel",
    "Query",
    "QuotesInSource",
    "Ranked",
    "Reply",
    "Retention",
    "RetrievalPrecision",
    "RetrievalRecall",
    "RoleAdherence",
    "Rouge",
    "Rubric",
    "Safety",
    "Sample",
    "Score",
    "Similar",
    "SimulatedUser",
    "StartsWith",
    "SummaryQuality",
    "TaskCompletion",
    "TokenF1",
    "ToolCall",
    "ToolCalls",
    "Trajectory",
    "ValidToolCalls",
    "Weighted",
    "WordCount",
    "metric",
    "on_scale",
    "pass_or_fail",
    "per_trial",
    "record_usage",
    "traceable",
]

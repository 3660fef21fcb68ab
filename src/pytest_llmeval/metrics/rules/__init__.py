"""Checks that need no judge."""

from pytest_llmeval.metrics.rules.combine import AllOf, AnyOf, At, Each, Extract, Not, Weighted
from pytest_llmeval.metrics.rules.labels import Choice, Label
from pytest_llmeval.metrics.rules.limits import MaxCost, MaxLatency
from pytest_llmeval.metrics.rules.lists import Counts, Covers, NoDuplicates, Ranked
from pytest_llmeval.metrics.rules.number import Number
from pytest_llmeval.metrics.rules.overlap import Bleu, Chrf, EditDistance, Rouge, Similar, TokenF1
from pytest_llmeval.metrics.rules.own import CaseChecks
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

__all__ = [
    "AllOf",
    "AnyOf",
    "At",
    "Bleu",
    "CaseChecks",
    "Choice",
    "Chrf",
    "Contains",
    "ContainsAny",
    "ContainsJson",
    "ContainsNone",
    "Counts",
    "Covers",
    "Each",
    "EditDistance",
    "EndsWith",
    "Equals",
    "EqualsAny",
    "Extract",
    "IsJson",
    "IsPython",
    "IsRefusal",
    "IsSql",
    "IsXml",
    "IsYaml",
    "JsonPath",
    "JsonSchema",
    "JsonSubset",
    "Label",
    "Length",
    "Matches",
    "MaxCost",
    "MaxLatency",
    "Mrr",
    "Ndcg",
    "NoDuplicates",
    "NoPersonalData",
    "NoSecrets",
    "Not",
    "Number",
    "QuotesInSource",
    "Ranked",
    "RetrievalPrecision",
    "RetrievalRecall",
    "Rouge",
    "Similar",
    "StartsWith",
    "TokenF1",
    "ToolCalls",
    "ValidToolCalls",
    "Weighted",
    "WordCount",
]

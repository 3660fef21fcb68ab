"""Checks that need no judge."""

from pytest_llmeval.metrics.rules.structure import IsJson, JsonSchema
from pytest_llmeval.metrics.rules.text import Contains, Equals, Matches

__all__ = ["Contains", "Equals", "IsJson", "JsonSchema", "Matches"]

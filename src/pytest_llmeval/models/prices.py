"""Tokens to dollars."""

import importlib
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from pytest_llmeval.config.models import Price
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import everyone
from pytest_llmeval.runtime.threads import helpers


def metered(counts: Any, names: tuple[str, ...], prices: Mapping[str, Price]) -> Usage:
    """One call's usage, from a reply's `usage` object. The first of `names` with a price counts."""
    counts = counts if isinstance(counts, dict) else {}
    given = counts.get("prompt_tokens", counts.get("input_tokens"))
    if not isinstance(given, int):
        return Usage(calls=1, unmetered=1, cost=None, spend=None)
    written = counts.get("completion_tokens") or counts.get("output_tokens") or 0
    # Some providers count reasoning in the total alone.
    written = max(written, (counts.get("total_tokens") or 0) - given)
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    reused = min(details.get("cached_tokens") or 0, given)
    cost = dollars(names, prices, given, written, 0)
    spend = dollars(names, prices, given, written, reused) if reused else cost
    return Usage(calls=1, input_tokens=given, output_tokens=written, cost=cost, spend=spend)


def dollars(
    names: tuple[str, ...], prices: Mapping[str, Price], given: int, written: int, reused: int
) -> float | None:
    for name in names:
        if price := prices.get(name):
            rate = price.input if price.cached_input is None else price.cached_input
            return ((given - reused) * price.input + reused * rate + written * price.output) / 1e6
    for name in names:
        if (amount := _published(name, given, written, reused)) is not None:
            return amount
    return None


def load_ahead(name: str, prices: Mapping[str, Price]) -> None:
    """The published prices take about as long to load as a reply takes to come."""
    if name not in prices and "genai_prices" not in sys.modules:
        _start_loading()


@cache
def _start_loading() -> None:
    helpers.submit(lambda: importlib.import_module("genai_prices"))


@lru_cache(maxsize=4096)
def _published(name: str, given: int, written: int, reused: int) -> float | None:
    if not _is_published(name):
        return None
    from genai_prices import Usage as Tokens
    from genai_prices import calc_price

    tokens = Tokens(input_tokens=given, output_tokens=written, cache_read_tokens=reused)
    return float(calc_price(tokens, model_ref=name).total_price)


@cache
def _is_published(name: str) -> bool:
    with everyone:
        import genai_prices

        try:
            genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model_ref=name)
        except (LookupError, ValueError):
            return False
        return True

"""Tokens to dollars."""

import importlib
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from pytest_llmeval.config.models import Price
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.runtime.context import everyone
from pytest_llmeval.runtime.threads import helpers

SHORT = 32_000  # input tokens: no published price has a tier below this
_PROBE = 1000


class Model(NamedTuple):
    """What decides a call's price."""

    asked: str
    served: str = ""
    seller: str = ""  # a provider's id in genai-prices

    @property
    def key(self) -> str:
        return "|".join(self)


class PriceTable:
    """The policy's prices, and under those the published ones as they stood at one instant."""

    def __init__(self, prices: Mapping[str, Price], instant: datetime | None = None) -> None:
        self._prices, self._instant = prices, instant or datetime.now(UTC)
        self._rates = cache(self._rates_of)

    def has_own(self, *names: str) -> bool:
        return any(name in self._prices for name in names)

    def dollars(self, model: Model, tokens: Tokens, calls: int = 1) -> float | None:
        """The price of `calls` calls that had these tokens between them."""
        if (rates := self._rates(model)) is None:
            return None
        if tokens.input > SHORT * calls and not self.has_own(*model[:2]):
            return self._published(model, tokens)
        read = min(tokens.cache_read, tokens.input)
        kept = min(tokens.cache_write, tokens.input - read)
        long = min(tokens.cache_write_1h, kept)
        counts = calls, tokens.input - read - kept, tokens.output, read, kept - long, long
        return sum(count * rate for count, rate in zip(counts, rates, strict=True))

    def _rates_of(self, model: Model) -> list[float] | None:
        """For a call, and for a token of each kind. Asking genai-prices each time is slow."""
        if price := self._prices.get(model.asked) or self._prices.get(model.served):
            read = price.input if price.cached_input is None else price.cached_input
            kept = price.input if price.cache_write is None else price.cache_write
            return [0, *(rate / 1e6 for rate in (price.input, price.output, read, kept, kept))]
        if (call := self._published(model, Tokens(0, 0))) is None:
            return None
        n = _PROBE
        kinds = (n, 0), (0, n), (n, 0, n), (n, 0, 0, n), (n, 0, 0, n, n)
        return [
            call,
            *(((self._published(model, Tokens(*kind)) or 0) - call) / n for kind in kinds),
        ]

    def _published(self, model: Model, tokens: Tokens) -> float | None:
        with everyone:
            from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
        )
        for name in filter(None, (model.served, model.asked)):
            for seller in (model.seller or None, None):  # None goes by the model's name
                try:
                    found = calc_price(
                        usage, name, provider_id=seller, genai_request_timestamp=self._instant
                    )
                except (LookupError, ValueError):
                    continue
                return float(found.total_price)
        return None


@cache
def seller_at(address: str) -> str | None:
    """The provider whose own address this is."""
    with everyone:
        from genai_prices.data_snapshot import get_snapshot

        try:
            return get_snapshot().find_provider(None, None, address).id
        except LookupError:
            return None


def load_ahead() -> None:
    """The published prices take about as long to load as a reply takes to come."""
    if "genai_prices" not in sys.modules:
        _start_loading()


@cache
def _start_loading() -> None:
    helpers.submit(lambda: importlib.import_module("genai_prices"))

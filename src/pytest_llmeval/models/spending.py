"""What a run's calls cost, held against `max_spend`."""

import threading

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.models.prices import Model, PriceTable, load_ahead, seller_at
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import SERVICE, Route, Tokens
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.records import Usage


class Spending:
    def __init__(self, settings: CallSettings) -> None:
        self._cap, self._table = settings.max_spend, PriceTable(settings.prices)
        self._spent = 0.0
        self._lock = threading.Lock()

    def objection(self, route: Route) -> str | None:
        """Why this call must not be made."""
        if route.provider == SERVICE:  # what it spends is not ours to see, or to cap
            return None
        if self._cap is None:
            if not self._table.has_own(route.model):
                load_ahead()
            return None
        if (price := self._table.dollars(self._model(route, None), Tokens(1, 1))) is None:
            # Only a reply tells which model stands behind a deployment's name.
            return self.overrun() if route.provider == "azure" else _unpriced(route.model)
        return self.overrun(paying=bool(price))

    def overrun(self, *, paying: bool = False) -> str | None:
        if self._cap is not None and self._spent >= self._cap and (self._spent or paying):
            remedy = "Raise it, or resume to spend as much again."
            return f"max_spend of ${self._cap:g} was reached. {remedy}"
        return None

    def meter(
        self,
        route: Route,
        served: str | None,
        tokens: Tokens | None,
        *,
        live: bool,
        cost: float | None = None,
    ) -> tuple[Usage, Model, str | None]:
        """A reply's usage, what priced it, and why the cap can no longer be kept.

        `cost` replaces the known price. A live reply is added to the spend.
        """
        model, table = self._model(route, served), self._table
        usage, problem = Usage(calls=1, unmetered=1, cost=None, spend=None), None
        capped = self._cap is not None and route.provider != SERVICE
        if tokens:
            listed = table.dollars(model, Tokens(*tokens[:2])) if cost is None else cost
            paid = table.dollars(model, tokens) if cost is None else cost
            usage = Usage(
                calls=1,
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cost=listed,
                spend=paid,
            )
        if not live:
            usage.cached, usage.spend = 1, 0.0
        elif usage.spend is not None:
            with self._lock:
                self._spent += usage.spend
        elif capped and (price := table.dollars(model, Tokens(1, 1))) != 0:
            silent = f"max_spend cannot be kept: {route.model} reports no usage. Remove max_spend."
            problem = _unpriced(route.model) if price is None else silent
        return usage, model, problem

    def _model(self, route: Route, served: str | None) -> Model:
        served = served if served and served != route.model else ""
        looked_up = route.address and not self._table.has_own(route.model, served)
        known = seller_at(route.address) if looked_up else None
        return Model(route.model, served, known or PROVIDERS[route.provider].price_list)


def _unpriced(model: str) -> str:
    return (
        f"max_spend cannot be kept, because the price of {model!r} is unknown. Add "
        f"`prices: {{{model}: {{input: 0, output: 0}}}}` to {POLICY}, with its dollars "
        "per million tokens."
    )

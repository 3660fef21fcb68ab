"""What a plan will roughly cost, from the length of its cases and prompts."""

from statistics import fmean

from pytest_llmeval.files import as_text
from pytest_llmeval.metrics.base import Metric
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.prices import Model, PriceTable
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.planner.offers import prompted
from pytest_llmeval.planner.plan import Brief, Cost

CHARACTERS_PER_TOKEN = 4
OUTPUT_TOKENS = 200  # of an output that does not exist yet
VERDICT_TOKENS = 120
FRAME_TOKENS = 150  # the rules and fences around a judge's material


def expected_cost(brief: Brief, metrics: list[Metric], gateway: Gateway) -> Cost:
    def tokens(*columns: str) -> float:
        sizes = (sum(len(as_text(case.get(c, ""))) for c in columns) for case in brief.cases)
        return fmean(sizes) / CHARACTERS_PER_TOKEN

    def price(role: str, given: float, written: float) -> float | None:
        model = gateway.model(role)
        priced = Model(model.name, seller=PROVIDERS[model.provider].price_list)
        return PriceTable(gateway.settings.prices).dollars(
            priced, Tokens(round(given), round(written))
        )

    recorded = not (brief.prompt or brief.call) and "output" in brief.cases[0]
    output = tokens("output") if recorded else OUTPUT_TOKENS
    material = tokens("input", "expected", "context", "criteria") + output + FRAME_TOKENS
    prices = [
        price("judge", material + _wording(metric) / CHARACTERS_PER_TOKEN, VERDICT_TOKENS)
        for metric in metrics
        if isinstance(metric, Judged)
        for _ in range(metric.requests)
    ]
    cases, judge_calls = len(brief.cases), len(prices)
    app_calls = None if brief.call else 0 if recorded else cases
    if brief.prompt:
        sent = prompted(gateway.root, brief.prompt, brief.cases)
        prices.append(price("app", fmean(map(len, sent)) / CHARACTERS_PER_TOKEN, output))
    elif app_calls:
        prices.append(price("app", tokens("input"), output))
    known = [amount for amount in prices if amount is not None]
    return Cost(app_calls, judge_calls * cases, sum(known) * cases if known == prices else None)


def _wording(metric: Judged) -> int:
    return len(metric.prompt) + len(getattr(metric, "text", ""))

import json
from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import numbered

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.models.prices import SHORT, Model, PriceTable
from pytest_llmeval.models.request import Route, Tokens
from pytest_llmeval.models.spending import Spending

NOW = datetime(2027, 1, 2, tzinfo=UTC)
TABLE = PriceTable({}, NOW)
COUNTS = st.integers(0, 5_000) | st.integers(0, 300_000)


@given(
    st.sampled_from(["claude-sonnet-4-5", "gpt-6-luna", "gemini-2.5-pro", "gpt-4o"]), *[COUNTS] * 5
)
def test_a_price_is_that_of_genai_prices(name, fresh, written, read, brief, long):
    tokens = Tokens(fresh + read + brief + long, written, read, brief + long, long)
    fields = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    usage = genai_prices.Usage(
        **{f"{kind}_tokens": n for kind, n in zip(fields, tokens, strict=True)}
    )
    published = genai_prices.calc_price(usage, name, genai_request_timestamp=NOW).total_price
    assert TABLE.dollars(Model(name), tokens) == pytest.approx(float(published))


def test_no_published_tier_begins_among_the_short_calls():
    from genai_prices.data_snapshot import get_snapshot

    prices = (m.get_prices(NOW) for p in get_snapshot().providers for m in p.models)
    tiers = [
        tier.start
        for p in prices
        for rate in vars(p).values()
        for tier in getattr(rate, "tiers", ())
    ]
    assert min(tiers) >= SHORT


@pytest.mark.parametrize(
    ("route", "served", "dollars"),
    [
        (Route("openai", "http://127.0.0.1/v1", "text-embedding-3-small"), None, 0.02),
        (Route("openai", "https://api.groq.com/openai/v1", "llama-3.3-70b-versatile"), None, 0.59),
        (Route("openai", "https://openrouter.ai/api/v1", "anthropic/claude-haiku-4.5"), None, 1),
        (Route("azure", "https://a.openai.azure.com/openai/v1", "prod"), "gpt-4o-2024-08-06", 2.5),
        (Route("openai", "http://127.0.0.1/v1", "gpt-4o-mini"), "gpt-4o-2024-08-06", 2.5),
        (
            Route("bedrock", "http://127.0.0.1", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
            None,
            1.1,
        ),
    ],
)
def test_a_price_goes_by_the_address_and_the_served_model(route, served, dollars):
    usage, _, _ = Spending(CallSettings()).meter(route, served, Tokens(1000, 0), live=True)
    assert usage.cost == pytest.approx(dollars / 1000)


def test_a_deployments_name_passes_the_cap_until_its_reply_shows_no_known_model():
    spending, route = (
        Spending(CallSettings(max_spend=1)),
        Route("azure", "http://127.0.0.1", "prod"),
    )
    assert spending.objection(route) is None
    assert spending.meter(route, "gpt-4o", Tokens(1, 1), live=True)[2] is None
    assert "is unknown" in spending.meter(route, "homemade", Tokens(1, 1), live=True)[2]


def test_both_sides_are_priced_by_one_table_at_one_instant(project):
    project.policy("models: {app: deepseek-v4-flash}")
    project.dataset(numbered(4))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.update()
    project.pytest().exits(0)
    costs = []
    for hour in ("14", "07"):
        project.write(
            ".llmeval/report.json",
            json.dumps(project.report() | {"created": f"2027-01-04T{hour}:00:00+00:00"}),
        )
        costs.append(project.llmeval("gate").exits(0).out)
    assert costs[0] != costs[1]  # its price depends on the hour
    project.policy(
        "models: {app: deepseek-v4-flash}\nprices: {deepseek-v4-flash: {input: 9, output: 9}}"
    )
    project.pytest().exits(0)
    cost = next(b for b in project.report()["gate"]["budgets"] if b["name"] == "cost")
    assert (cost["baseline"], cost["rise"]) == pytest.approx((120 * 9 / 1e6, 0))

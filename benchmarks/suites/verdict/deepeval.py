"""One pass over the cases of verdict.py. Its arguments are the concurrency and the metrics."""

import asyncio
import json
import os
import sys
from pathlib import Path

os.environ.update(
    DEEPEVAL_TELEMETRY_OPT_OUT="1", DEEPEVAL_UPDATE_WARNING_OPT_IN="0", DEEPEVAL_DISABLE_DOTENV="1"
)

import openai
from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import GEval
from deepeval.models import OpenAIModel
from deepeval.test_case import LLMTestCase, SingleTurnParams

at_once = int(sys.argv[1])


async def answered(questions):
    free = asyncio.Semaphore(at_once)

    async def one(question):
        asked = [{"role": "user", "content": question}]
        async with free:
            done = await client.chat.completions.create(model="gpt-4o-mini", messages=asked)
        return LLMTestCase(input=question, actual_output=done.choices[0].message.content)

    async with openai.AsyncOpenAI() as client:
        return await asyncio.gather(*map(one, questions))


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
cases = asyncio.run(answered([row["input"] for row in rows]))
judge = OpenAIModel("gpt-4o-mini", async_http_client=openai.DefaultAsyncHttpxClient())
seen = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
metrics = [
    GEval(name, seen, evaluation_steps=[f"It must be {name}."], model=judge, strict_mode=True)
    for name in sys.argv[2:]
]
results = evaluate(
    cases,
    metrics,
    async_config=AsyncConfig(max_concurrent=at_once),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
    cache_config=CacheConfig(write_cache=False),
).test_results
assert sum(len(result.metrics_data) for result in results) == len(cases) * len(metrics)

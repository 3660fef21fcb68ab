"""One pass over the cases of verdict.py. Its arguments are the concurrency and the metrics."""

import json
import os
import sys
from pathlib import Path

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge

client = AsyncOpenAI()


async def reply(question):
    asked = [{"role": "user", "content": question}]
    done = await client.chat.completions.create(model="gpt-4o-mini", messages=asked)
    return done.choices[0].message.content


rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
cases = [Case(name=row["id"], inputs=row["input"]) for row in rows]
judges = [
    LLMJudge(f"It must be {name}.", "openai-chat:gpt-4o-mini", include_input=True)
    for name in sys.argv[2:]
]
report = Dataset(name="verdict", cases=cases, evaluators=judges).evaluate_sync(
    reply, max_concurrency=int(sys.argv[1]), progress=False
)
assert sum(len(case.assertions) for case in report.cases) == len(cases) * len(judges)

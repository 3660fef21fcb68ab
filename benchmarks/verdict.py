"""Times a whole verdict on an unchanged, noisy application, beside a peer's single ungated pass.

    python benchmarks/verdict.py --peer pydantic-evals=path/to/its/python

There are 200 cases with a call and three judged metrics, 32 at once, and a simulated endpoint that
answers in 1 s. For each metric, `--flaky` percent of the cases pass at a rate of their own, 8%
never pass, and the others always do. Every run starts with no cache, as on a pull request.
"""

import argparse
import asyncio
import json
import random
import re
import shutil
import statistics
import sys
import threading
from pathlib import Path

from aiohttp import web
from common import LLMEVAL, PYTEST, jsonl, row, rows, scratch, table, timed

CASES, AT_ONCE, METRICS = 200, 32, ("polite", "correct", "brief")
PEERS = Path(__file__).with_name("suites") / "verdict"
EVAL = f"""
import pytest
from pytest_llmeval import Rubric

@pytest.mark.llmeval("cases.jsonl")
def test_reply(case, llm, score):
    score(llm.chat(case.input), [Rubric(f"It must be {{name}}.", name=name) for name in {METRICS}])
"""


class Endpoint:
    """The application's reply lists its own faults, and the judge reads them there."""

    def __init__(self, seed: int, flaky: int) -> None:
        self.latency, self.requests, self._rng = 0.0, 0, random.Random(seed)
        self._rates = [
            {
                name: self._rng.choices([1, 0, self._rng.random()], [92 - flaky, 8, flaky])[0]
                for name in METRICS
            }
            for _ in range(CASES)
        ]

    def start(self) -> str:
        loop, app = asyncio.new_event_loop(), web.Application()
        app.router.add_post("/v1/chat/completions", self._answer)
        loop.run_until_complete((runner := web.AppRunner(app)).setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def _answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        self.requests += 1
        choice = {"index": 0, "message": self._message(body), "finish_reason": "stop"}
        await asyncio.sleep(self.latency)
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": body["model"]}
        return web.json_response(reply | {"choices": [choice], "usage": usage})

    def _message(self, body: dict) -> dict:
        asked = json.dumps(body["messages"])
        if not (judged := re.search(r"It must be (\w+)", asked)):
            rates = self._rates[int(body["messages"][-1]["content"].partition(":")[0])]
            faults = [f"not-{name}" for name in METRICS if self._rng.random() >= rates[name]]
            return {"role": "assistant", "content": f"Reply {self.requests} {' '.join(faults)}"}
        good = f"not-{judged[1]}" not in asked
        verdict = {"verdict": "pass" if good else "fail", "pass": good, "score": int(good)}
        content = json.dumps({"reason": "Simulated."} | verdict)
        if not body.get("tools"):
            return {"role": "assistant", "content": content}
        function = {"name": body["tools"][0]["function"]["name"], "arguments": content}
        call = {"id": "1", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


def measure(
    endpoint: Endpoint, runs: int, commands: dict[str, list[str]]
) -> dict[str, list[tuple]]:
    env = {"OPENAI_BASE_URL": endpoint.start(), "OPENAI_API_KEY": "unused"}
    policy = {"models": {"app": "gpt-4o-mini", "judge": "gpt-4o-mini"}, "concurrency": AT_ONCE}
    files = {"cases__jsonl": jsonl(rows(CASES)), "quality_gate__yaml": json.dumps(policy)}
    found: dict[str, list[tuple]] = {name: [] for name in commands}
    with scratch(**files, test_reply__py=EVAL) as root:
        timed(root, [*LLMEVAL, "baseline", "update", "--llmeval-record"], **env)
        endpoint.latency = 1.0
        for name, command in commands.items():
            for _ in range(runs if command == PYTEST else 1):
                shutil.rmtree(root / ".llmeval", ignore_errors=True)
                before = endpoint.requests
                done = timed(root, command, None if command == PYTEST else 0, **env)
                found[name].append((done.seconds, endpoint.requests - before, done.code))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(sorted(path.stem for path in PEERS.glob("*.py")))
    parser.add_argument("--peer", action="append", default=[], help=f"NAME=PYTHON, for {names}")
    parser.add_argument("--runs", type=int, default=5, help="of the live gate, whose trials vary")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--flaky", type=int, default=30)
    options = parser.parse_args()
    commands = {"llmeval": PYTEST, "llmeval, replaying": [*PYTEST, "--llmeval-replay-unchanged"]}
    for name, _, python in (peer.partition("=") for peer in options.peer):
        commands[name] = [python, "-P", str(PEERS / f"{name}.py"), str(AT_ONCE), *METRICS]
    table("Tool", "Median seconds", "Each run", "Requests", "Exit codes")
    for name, runs in measure(
        Endpoint(options.seed, options.flaky), options.runs, commands
    ).items():
        seconds, requests, codes = zip(*runs, strict=True)
        each = ", ".join(f"{value:.1f}" for value in seconds)
        row(name, f"{statistics.median(seconds):.1f}", each, requests, codes)


if __name__ == "__main__":
    sys.exit(main())

"""The CPU that llmeval adds to one request of the application's, in all of the run's processes.

    python benchmarks/seen_calls.py --endpoint ENDPOINT.py

Each figure is the difference between a case of many requests and a case of few, so that start-up
drops out, less the same difference in a test that is no eval.
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path

from common import PYTEST, jsonl, row, rows, scratch, table, timed

FEW, MANY, ROUNDS = 100, 2100, 3
TEST = """
import os, httpx2, pytest
from pytest_llmeval import Equals

def requests():
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello. " * 100}]}
    with httpx2.Client(base_url=os.environ["URL"]) as client:
        for _ in range(int(os.environ["COUNT"])):
            client.post(os.environ["ROUTE"], json=body)

def test_plain():
    requests()

@pytest.mark.llmeval("cases.jsonl")
def test_eval(case, score):
    requests()
    score("x", Equals("x"))
"""


def cpu(root: Path, test: str, **env: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(root, [*PYTEST, f"test_it.py::{test}"], **env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def milliseconds(root: Path, test: str, **env: str) -> float:
    few, many = (
        min(cpu(root, test, COUNT=str(n), **env) for _ in range(ROUNDS)) for n in (FEW, MANY)
    )
    return (many - few) / (MANY - FEW) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endpoint", type=Path, required=True, help="the simulated one's script")
    command = [sys.executable, parser.parse_args().endpoint, "--latency", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            table("Request", "Without llmeval", "Added in a worker", "Added under `thread`")
            for name, route in (("A model call", "/chat/completions"), ("Any other", "/search")):
                with scratch(test_it__py=TEST, cases__jsonl=jsonl(rows(1))) as root:
                    plain, added = milliseconds(root, "test_plain", URL=url, ROUTE=route), []
                    for isolation in ("process", "thread"):
                        (root / "quality_gate.yaml").write_text(f"isolation: {isolation}")
                        added.append(milliseconds(root, "test_eval", URL=url, ROUTE=route) - plain)
                row(name, *(f"{each:.2f} ms" for each in (plain, *added)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()

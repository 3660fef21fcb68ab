"""Sizes of what 10 cases of a long agent loop leave, with the run's CPU time and peak memory.

Each step takes the growing list of messages, and adds one of about 500 bytes. Name numbers of steps
to try others than 250 and 1,000. It needs the `dashboard` and `otel` extras.
"""

import resource
import sys
from pathlib import Path

from common import LLMEVAL, PYTEST, jsonl, row, rows, scratch, table, timed

EVAL = """
import json, os
import pytest
from pytest_llmeval import Contains, traceable

def reply(messages):
    return {"role": "assistant", "content": f"{len(messages)} " + "tent kayak " * 45}

def emitting(messages):
    from opentelemetry import trace

    attributes = {"openinference.span.kind": "CHAIN", "input.value": json.dumps(messages)}
    with trace.get_tracer("agent").start_as_current_span("step", attributes=attributes):
        return reply(messages)

@pytest.mark.llmeval("cases.jsonl")
def test_agent(case, score):
    step = traceable(reply) if os.environ["BY"] == "@traceable" else emitting
    messages = [{"role": "user", "content": case.input}]
    for _ in range(int(os.environ["STEPS"])):
        messages.append(step(messages))
    score(messages[-1]["content"], Contains("tent"))
"""


def megabytes(root: Path, pattern: str) -> str:
    return f"{sum(path.stat().st_size for path in root.glob(pattern)) / 1e6:.1f} MB"


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


table("Steps", "Traced by", "Log", "report.json", "History", "HTML report", "CPU", "Memory")
for steps in sys.argv[1:] or ("250", "1000"):
    for by in ("@traceable", "OpenTelemetry"):
        with scratch(test_agent__py=EVAL, cases__jsonl=jsonl(rows(10))) as root:
            began = cpu_seconds()
            run = timed(root, PYTEST, STEPS=steps, BY=by)
            spent = cpu_seconds() - began
            timed(root, [*LLMEVAL, "history", "list"])
            timed(root, [*LLMEVAL, "report", "--html", "report.html"])
            files = (".llmeval/runs/*/*", ".llmeval/report.json", ".llmeval/history.db*", "*.html")
            sizes = (megabytes(root, pattern) for pattern in files)
            row(steps, by, *sizes, f"{spent:.1f} s", f"{run.megabytes} MB")

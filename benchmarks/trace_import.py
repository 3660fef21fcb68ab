"""`llmeval dataset import` on many traces: python benchmarks/trace_import.py [COUNT ...]

Each trace is an agent's: a root, two model calls and a tool. No two have the same question.
"""

import json
import random
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from common import LLMEVAL, WORDS, row, scratch, table, timed

SYSTEM = "You are the assistant of a shop for outdoor gear. Answer briefly and kindly. " * 4
OPEN, CLOSE = '{"resourceSpans":[{"resource":{},"scopeSpans":[{"spans":[', "]}]}]}\n"


def message(role: str, text: str) -> dict:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def spans(number: int) -> Iterator[str]:
    rng = random.Random(number)
    question, answer = (" ".join(rng.choices(WORDS, k=words)) for words in (20, 50))
    trace = f"{rng.getrandbits(128):032x}"
    sign = f" Write to user{number}@example.com" * (number % 10 == 0)
    sent = [message("system", SYSTEM), message("user", f"Order {number}: {question}?{sign}")]
    call = {"role": "assistant", "parts": [{"type": "tool_call", "name": "look_up"}]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "shipped"}]}
    steps = (
        ("invoke_agent", None, None),
        ("chat", sent, [call]),
        ("execute_tool", None, None),
        ("chat", [*sent, call, result], [message("assistant", answer)]),
    )
    for place, (operation, given, made) in enumerate(steps):
        attributes = {"gen_ai.operation.name": operation}
        if given:
            attributes["gen_ai.input.messages"] = json.dumps(given)
            attributes["gen_ai.output.messages"] = json.dumps(made)
        span = {
            "traceId": trace,
            "spanId": f"{number * 4 + place + 1:016x}",
            "parentSpanId": f"{number * 4 + 1:016x}" if place else "",
            "name": operation,
            "startTimeUnixNano": str((1_740_000_000 + number * 4 + place) * 10**9),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }
        yield json.dumps(span)


def write(path: Path, count: int) -> None:
    """As the collector's lines of 400 spans, or else as one document on one line."""
    with path.open("w") as file:
        for number in range(count):
            new_line = path.suffix == ".jsonl" and number % 100 == 0
            file.write(OPEN if not number else CLOSE + OPEN if new_line else ",")
            file.write(",".join(spans(number)))
        file.write(CLOSE)


def measure(root: Path, what: str, count: int, file: str, *arguments: str) -> None:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = timed(root, [*LLMEVAL, "dataset", "import", *arguments, file])
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    added = next(line for line in (root / "output.txt").open() if line.startswith("Added"))
    size = f"{(root / file).stat().st_size >> 20} MB"
    row(f"{count:,}", what, size, added.split()[1], f"{seconds:.1f} s", f"{done.megabytes} MB")


if __name__ == "__main__":
    table("Traces", "Import", "Export", "Cases added", "CPU time", "Peak memory")
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        with scratch() as root:
            write(root / "traces.jsonl", count)
            measure(root, "JSON lines", count, "traces.jsonl", "cases")
            write(root / "traces.json", count)
            measure(
                root, "One document, `--sample 200`", count, "traces.json", "few", "--sample=200"
            )
            write(root / "traces.json", count + 1)
            measure(root, "One document, again, with one more", count + 1, "traces.json", "cases")

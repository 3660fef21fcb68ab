"""What the steps in a baseline cost for each case, with the made-up traces of the tests."""

import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from common import row, table

from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline, encode_baseline, parse_baseline
from pytest_llmeval.gate.diagnosis.stored import add_steps
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.records import Result

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import TEST, reference_of
from support.traces import Trace, agent, traced_run

CASES = 2000


def microseconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return (time.process_time() - started) * 1e6 / CASES


def to_read(data: bytes) -> tuple[float, float, float]:
    """The bytes in the file and in memory, and the time."""
    tracemalloc.start()
    baseline = parse_baseline(data, "baseline.json")
    memory = tracemalloc.get_traced_memory()[0] / len(baseline.cases)
    tracemalloc.stop()
    times = (microseconds(lambda: parse_baseline(data, "baseline.json")) for _ in range(5))
    return len(data) / CASES, memory, min(times)


def measure(name: str, application: Callable) -> None:
    report, worse = traced_run(application, 1, CASES), traced_run(application, 1, CASES, 200)
    results = by_test_and_case(report)[TEST]
    baseline = build_baseline(TEST, report.tests[TEST], results)
    bare = to_read(encode_baseline(baseline))
    update = microseconds(lambda: add_steps(baseline, results, Result.spans, None, amending=False))
    added = (a - b for a, b in zip(to_read(encode_baseline(baseline)), bare, strict=True))
    blocked = microseconds(lambda: decide(worse, reference_of(baseline)))
    row(name, *(f"{figure:.1f}" for figure in (*added, update, blocked)))


if __name__ == "__main__":
    table("Application", "File, bytes", "Memory, bytes", "Pass, µs", "Update, µs", "Blocked, µs")
    measure("One call", Trace.ask)
    measure("A retriever, a call and two tools", agent())

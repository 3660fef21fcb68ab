"""The `judged` workload in worker processes, with fixtures and the application's own client.

    python benchmarks/workers.py --endpoint ENDPOINT.py

Memory is the peak of the processes' summed PSS, from a second run, since measuring it takes time.
The `service` suite needs FastAPI and SQLAlchemy.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import jsonl, row, rows, scratch, start, table, timed

DRIVER = Path(__file__).resolve().with_name("peer_driver.py")
LATENCY, CASES = 0.2, 1000
TARGETS = {64: (1.5, 1300), 16: (1.3, 450)}  # times the ideal, and megabytes


def peak_megabytes(process: subprocess.Popen) -> int:
    peak, root = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):  # one has just ended
            everyone = [root, *root.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in everyone))
        time.sleep(0.25)
    return peak >> 20


def measure(suite: str, width: int, url: str) -> None:
    env = {
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": "unused",
        "BENCH_KIND": "judged",
        "BENCH_DATASET": "cases.jsonl",
        "BENCH_MODEL": "gpt-4o-mini",
        "BENCH_RUBRIC": "The answer is polite and addresses the question.",
        "BENCH_CONCURRENCY": str(width),
        "BENCH_CACHE": "0",
    }
    command, cases = [sys.executable, DRIVER, suite], jsonl(rows(CASES))
    with scratch(cases__jsonl=cases) as root:
        seconds = timed(root, command, **env).seconds
    with scratch(cases__jsonl=cases) as root:
        used = peak_megabytes(start(root, command, **env))
    over, (most, megabytes) = seconds / (2 * LATENCY * CASES / width), TARGETS[width]
    result = "met" if over <= most and used <= megabytes else "missed"
    target = f"{most}x, {megabytes} MB"
    row(f"`{suite}`", width, f"{seconds:.2f} s", f"{over:.2f}x", f"{used} MB", target, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endpoint", type=Path, required=True, help="the simulated one's script")
    parser.add_argument("--suites", nargs="+", default=["fixtures", "service"])
    parser.add_argument("--widths", nargs="+", type=int, choices=TARGETS, default=list(TARGETS))
    options = parser.parse_args()
    command = [sys.executable, options.endpoint, "--latency", str(LATENCY)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            table("Suite", "At once", "Time", "Of the ideal", "Summed PSS", "Target", "Result")
            for suite in options.suites:
                for width in options.widths:
                    measure(suite, width, url)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()

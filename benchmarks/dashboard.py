"""Times every page of the dashboard on a store of ten small runs and on one of 1,000.

    python benchmarks/dashboard.py [--history URL URL]

The large store's newest run has 100,000 cases. A page passes if it takes at most three times as
long there as on the small store, or under 300 ms. The runs are synthetic.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import requests

from pytest_llmeval.config.policy import Policy, PolicyFile
from pytest_llmeval.files import to_json
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import Baseline, build_baseline
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.history.importing import add_report
from pytest_llmeval.history.local import open_history
from pytest_llmeval.runs.records import MetricScore, Result, Span, Usage
from pytest_llmeval.runs.report import Eval, Report, unjudged_report

TEST = "evals/test_support.py::test_reply"
SMALL, REPEATS = 20, 5
WORDS = ["order", "refund", "late", "parcel", "invoice", "account", "support", "week", "card"]


def result_of(n: int, dice: random.Random) -> Result:
    question, answer = (" ".join(dice.choices(WORDS, k=k)) for k in (12, 40))
    valid, right = dice.random() > 0.02, dice.random() > 0.15
    doubt = {"review": "the judge was unsure"} if dice.random() < 0.02 else None
    reason = "It answers the question." if right else "It gives the wrong date for the refund."
    judged = MetricScore("rubric", float(right), "pass" if right else "miss", reason, 0.9, doubt)
    stopped = MetricScore("rubric", 0.0, "miss", "not run", details={"cause": "format"})
    asked = {"messages": [{"role": "user", "content": question}]}
    spans = [
        Span(1, None, "app", "model", 0, dice.random(), asked, answer),
        Span(2, None, "rubric", "metric", 1, 0.5),
        Span(3, 2, "judge", "model", 1, 0.5, asked, reason),
    ]
    return Result(
        TEST,
        f"case-{n}",
        0,
        answer,
        [
            MetricScore("format", float(valid), "pass" if valid else "miss", ""),
            judged if valid else stopped,
        ],
        input=question,
        metadata={"language": ["en", "fr", "de"][n % 3]},
        usage=Usage(calls=1, input_tokens=100, output_tokens=50, cost=1e-4),
        latency=spans[0].seconds,
        trace=msgspec.Raw(to_json(spans)),
    )


def run_of(number: int, cases: int, baseline: Baseline | None) -> Report:
    dice, report = random.Random(number), unjudged_report("", f"run-{number}")
    report.created = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)).isoformat()
    report.complete, report.seconds, report.trials, report.branch = True, 1.0, 1, "main"
    ids = [f"case-{n}" for n in range(cases)]
    report.tests = {TEST: Eval("support", ids, needs={"rubric": ["format"]})}
    report.results = [result_of(n, dice) for n in range(cases)]
    report.wrote_baseline = number % 100 == 0
    report.gate = decide(
        report, Reference(PolicyFile(Policy()), {TEST: baseline} if baseline else {})
    )
    return report


def fill(root: Path, url: str | None, runs: int, cases: int) -> None:
    """The last run has `cases` cases."""
    root.mkdir()
    (history, _), baseline, spent = open_history(root, url), None, [0.0, 0.0]
    for number in range(runs):
        is_large = number == runs - 1
        report = run_of(number, cases if is_large else SMALL, baseline)
        if report.wrote_baseline:
            baseline = build_baseline(TEST, report.tests[TEST], by_test_and_case(report)[TEST])
        began = time.perf_counter()
        add_report(history, report)
        spent[is_large] += time.perf_counter() - began
    history.database.close()
    each = spent[0] / (runs - 1) * 1000, spent[1]
    print(f"import: {each[0]:.0f} ms for a run of {SMALL} cases, {each[1]:.1f} s for {cases:,}")


def pages(runs: int, cases: int) -> dict[str, str]:
    run = f"/runs/run-{runs - 1}"
    return {
        "overview": "/",
        "run": run,
        "run, last page": f"{run}?page={-(-cases // 50)}",
        "run, filtered": f"{run}?outcome=miss&metric=rubric&slice=language=fr",
        "run, searched": f"{run}?q=wrong+date",
        "case": f"{run}/case?eval={TEST}&id=case-7",
        "compare": f"/compare?side=previous&side=run-{runs - 1}",
        "compare with itself": "/compare?side=latest&side=latest",
        "dependencies": "/dependencies",
        "versions": "/versions",
        "history": "/history",
        "history, last page": f"/history?page={-(-runs // 50)}",
        "scores": "/history/scores?metric=rubric&q=date",
        "scores, no match": "/history/scores?outcome=any&q=zebra",
        "spans": "/history/spans",
        "spans, no match": "/history/spans?slower=5",
        "review": "/review",
        "review, sample": "/review?sample=true",
        "calibration": "/calibration",
    }


@contextmanager
def served(root: Path, url: str | None) -> Iterator[str]:
    command = [sys.executable, "-m", "pytest_llmeval.cli", "serve", "--port", "0"]
    env = os.environ | {"LLMEVAL_HISTORY": url or ""}
    with subprocess.Popen(command, cwd=root, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def times(address: str, paths: dict[str, str]) -> dict[str, list[float]]:
    """Milliseconds for each request of each page."""
    session, found = requests.Session(), {}
    session.trust_env = False
    home, _, token = address.partition("/?token=")
    session.headers["authorization"] = f"Bearer {token}"
    session.get(f"{home}/api/job").raise_for_status()  # waits for the server to be up
    for name, path in paths.items():
        found[name] = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            session.get(home + path).raise_for_status()
            found[name].append((time.perf_counter() - began) * 1000)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", nargs=2, metavar="URL", help="Two empty databases.")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="A folder in which to keep and reuse the stores.")
    options = parser.parse_args()
    os.environ.pop("LLMEVAL_PROJECT", None)
    measured = []
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [(10, SMALL), (options.runs, options.cases)]
        for (runs, cases), url in zip(sizes, options.history or [None, None], strict=True):
            if not (root := (options.keep or Path(scratch)) / f"store-{runs}-{cases}").exists():
                fill(root, url, runs, cases)
            with served(root, url) as address:
                measured.append(times(address, pages(runs, cases)))
    print(f"{'page':<22}{'small':>9}{'large':>9}{'its first':>11}  (ms, median of {REPEATS})")
    slow = 0
    for name, first in measured[0].items():
        small, large = statistics.median(first), statistics.median(measured[1][name])
        cold = measured[1][name][0]
        slow += (fails := large > 3 * small and large >= 300)
        print(f"{name:<22}{small:>9.0f}{large:>9.0f}{cold:>11.0f}{'  too slow' * fails}")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())

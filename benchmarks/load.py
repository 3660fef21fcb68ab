"""100,000 cases in one process and in shards, and runs killed at random. It exits 1 on a fault.

It needs pytest-xdist and the `dashboard` extra.
"""

import argparse
import random
import sqlite3
import sys
import time
from collections import Counter, deque
from contextlib import AbstractContextManager, closing
from pathlib import Path

from common import LLMEVAL, PYTEST, jsonl, row, rows, scratch, start, table, timed

from pytest_llmeval.gate.baseline import baseline_files, parse_baselines
from pytest_llmeval.models.recordings import read_recordings
from pytest_llmeval.runs.report import read_report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.endpoint import Endpoint

TEST = """
import pytest
from pytest_llmeval import Contains, Matches, Rubric

@pytest.mark.llmeval("cases.jsonl")
def test_it(case, llm, score):
    {}
"""
RULES = 'score(case["output"], Contains(), Matches("[a-z]+ "), Matches("[aeo]"))'
JUDGED = 'score(llm.chat(case.input), Contains(), Rubric("Is on topic."))'
POLICY = """
models: {app: gpt-4o-mini}
concurrency: 16
gate: {trials: 3, metrics: {contains: {floor: 0.5}}}
"""


def check(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"It is not so that {claim}.")


def exactly_once(path: Path, count: int) -> None:
    report = read_report(path)
    seen = Counter(result.case for result in report.results)
    check(report.gate.verdict == "pass", "the run passed")
    check(len(seen) == count and set(seen.values()) == {1}, "each case was reported once")


def project(body: str, count: int) -> AbstractContextManager[Path]:
    return scratch(
        test_it__py=TEST.format(body), quality_gate__yaml=POLICY, cases__jsonl=jsonl(rows(count))
    )


def large(count: int) -> None:
    with project(RULES, count) as root:
        alone = timed(root, PYTEST)
        shards = [
            timed(root, [*PYTEST, "-n2", f"--llmeval-shard={n}/4", f"--llmeval-report={n}.json"])
            for n in range(1, 5)
        ]
        shards.append(
            timed(
                root, [*LLMEVAL, "gate", *(f"{n}.json" for n in range(1, 5)), "--output=all.json"]
            )
        )
        exactly_once(root / ".llmeval/report.json", count)
        exactly_once(root / "all.json", count)
    row(
        f"{count:,} cases, one process",
        f"{alone.seconds:.0f} s, {alone.megabytes} MB, each reported once",
    )
    row(
        "The same as four shards under `-n 2`",
        f"{sum(t.seconds for t in shards):.0f} s in all, each reported once",
    )


def large_and_judged(count: int) -> None:
    endpoint = Endpoint()
    endpoint.requests = endpoint.headers = deque(maxlen=1)
    with project(JUDGED, count) as root:
        run = timed(root, PYTEST, OPENAI_BASE_URL=endpoint.url, OPENAI_API_KEY="unused")
        exactly_once(root / ".llmeval/report.json", count)
    endpoint.close()
    row("The same with a call and a judge for each", f"{run.seconds:.0f} s, {run.megabytes} MB")


def scores(root: Path) -> list:
    report = read_report(root / ".llmeval/report.json")
    return [(result.key, result.output, result.scores) for result in report.results]


def kills(times: int) -> None:
    """Each kill hits a recording baseline update or, one time in five, an import into history."""
    endpoint, rng, landed = Endpoint(), random.Random(0), Counter()
    endpoint.latency = 0.02
    env = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "unused"}
    update = [*PYTEST, "--llmeval-update", "--llmeval-record"]
    importing = [*LLMEVAL, "history", "import", ".llmeval/report.json"]
    with project(JUDGED, 100) as root:
        timed(root, update, **env)
        lengths = {
            "update": timed(root, update, **env).seconds,
            "import": timed(root, importing).seconds,
        }
        expected, baselines = scores(root), baseline_files(root)
        while landed.total() < times:
            kind = "import" if landed.total() % 5 == 4 else "update"
            process = start(root, update if kind == "update" else importing, **env)
            time.sleep(rng.uniform(0.1, lengths[kind]))
            process.kill()
            landed[kind] += process.wait() == -9
            check(parse_baselines(baseline_files(root)) != {}, "the baseline opens")
            check(len(list(read_recordings(root))) == 600, "the recordings are whole")
            for name in ("cache/replies.sqlite", "history.db"):
                with closing(sqlite3.connect(root / ".llmeval" / name)) as database:
                    check(
                        database.execute("PRAGMA integrity_check").fetchone() == ("ok",),
                        f"{name} opens",
                    )
            if kind == "import":
                timed(root, importing)
            else:
                timed(root, [*update, "--llmeval-resume=.llmeval/report.json"], **env)
                check(scores(root) == expected, "resuming gave the same results")
                check(baseline_files(root) == baselines, "the baseline is the same")
    endpoint.close()
    row(
        f"{times} kills at random moments ({landed['import']} in an import)",
        "every file opened; each resumed run gave the same results",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    table("Load", "Outcome")
    if options.cases:
        large(options.cases)
        large_and_judged(options.cases)
    if options.kills:
        kills(options.kills)

"""The time to decide on 10,000 cases, 5 metrics and 5 trials, beside the time to read them."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.gate.baseline import baseline_path, encode_baseline
from pytest_llmeval.gate.reference import load_reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.report import read_report, write_report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import TEST, baseline_of, report_of

CASES = 10_000
rng = np.random.default_rng(0)
rates = rng.choice([0.0, 0.5, 0.9, 1.0], CASES, p=[0.1, 0.05, 0.1, 0.75])[:, None]


def scores(broken: float) -> dict:
    """Four pass/miss metrics and a graded one, with that share of the cases broken."""
    kept = np.arange(CASES)[:, None] >= broken * CASES
    found = {f"m{n}": (rng.random((CASES, 5)) < rates) * kept for n in range(5)}
    found["m4"] = found["m4"] * rng.integers(3, 5, (CASES, 5)) / 4
    return found


def fastest(work) -> tuple[float, object]:
    seconds = []
    for _ in range(5):
        started = time.process_time()
        result = work()
        seconds.append(time.process_time() - started)
    return min(seconds), result


def measure(root: Path, change: str, broken: float) -> None:
    write_report(report_of(scores(broken)), path := root / "report.json")
    reading, files = fastest(lambda: (read_report(path), load_reference(root, load_policy(root))))
    deciding, verdict = fastest(lambda: decide(*files))
    ratio = deciding / reading
    print(f"| {change} | {verdict.verdict} | {reading:.3f} s | {deciding:.3f} s | {ratio:.2f} |")


def main() -> None:
    print("| Change | Verdict | Reading | Deciding | Ratio |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        (path := baseline_path(Path(folder), TEST)).parent.mkdir()
        path.write_bytes(encode_baseline(baseline_of(scores(0))))
        measure(Path(folder), "none", 0)
        measure(Path(folder), "5% of cases broken", 0.05)


if __name__ == "__main__":
    main()

"""Runs the peer benchmark with our driver, and prints each speed target as met or missed.

    python benchmarks/targets.py --harness HARNESS.py [the harness's own options]

The harness is not in this repository. Use the Python of an environment that has only the wheel
installed, on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from common import PYTEST, row, scratch, table, timed
from load import RULES, project

OURS = ("process", "thread", "fixtures")  # the driver's settings; the last is for `judged` alone
WORKLOADS = ["start", "rules", "judged", "judged-256", "rag", "rerun"]
IDEAL = {"judged": 6.25, "judged-256": 3.125}
EMPTY = "import pytest\n@pytest.mark.parametrize('n', range(10_000))\ndef test_empty(n): pass"


def times_bare(root: Path, ours: str, bare: str, repeats: int) -> tuple[float, float]:
    """Median seconds for one test file, and for another with no plugin."""
    commands = [*PYTEST, ours], [*PYTEST, bare, "-p", "no:llmeval"]
    rounds = [[timed(root, command).seconds for command in commands] for _ in range(repeats)]
    first, second = map(statistics.median, zip(*rounds, strict=True))
    return first, second


def beside_bare_pytest() -> None:
    with project(RULES, 10_000) as root:
        (root / "quality_gate.yaml").write_text("gate: {metrics: {contains: {floor: 0.5}}}")
        (root / "test_empty.py").write_text(EMPTY)
        (root / "test_one.py").write_text("def test_one(): pass")
        for title, ours, bare, repeats, most in (
            ("`rules`, no concurrency", "test_it.py", "test_empty.py", 1, 1.3),
            ("A suite with no evals", "test_one.py", "test_one.py", 15, 1.05),
        ):
            seconds, limit = times_bare(root, ours, bare, repeats)
            target = f"within {most}x (is {seconds / limit:.2f}x)"
            result = "met" if seconds / limit <= most else "missed"
            row(title, f"{seconds:.2f} s", f"bare pytest, {limit:.2f} s", "", target, result)


def verdict(ours: dict, best: dict) -> None:
    name, setting = ours["workload"], ours["tool"]
    gain, target, met = best["wall_s"] / ours["wall_s"], "none", None
    if name == "rules":
        target, met = "ahead", gain > 1
    elif name == "start" or setting == "thread" or name == "judged":
        wanted = 1.5 if name == "judged" and setting != "thread" else 2
        target, met = f"{wanted}x", gain >= wanted
        if name in IDEAL:
            over = ours["wall_s"] / IDEAL[name]
            target, met = f"{target}, or 1.25x of the ideal (is {over:.2f}x)", met or over <= 1.25
    result = "" if met is None else "met" if met and ours["lost"] == 0 else "missed"
    peer = f"{best['tool']}, {best['wall_s']} s"
    row(f"`{name}`, {setting}", f"{ours['wall_s']} s", peer, f"{gain:.2f}x", target, result)


def verdicts(results: list[dict]) -> None:
    table("Workload", "llmeval", "Fastest peer", "Speed-up", "Target", "Result")
    for name in dict.fromkeys(result["workload"] for result in results):
        done = [r for r in results if r["workload"] == name and isinstance(r["wall_s"], float)]
        peers = [r for r in done if r["tool"] not in OURS and r["lost"] == 0]
        for ours in (r for r in done if r["tool"] in OURS and peers):
            verdict(ours, min(peers, key=lambda r: r["wall_s"]))
    beside_bare_pytest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harness", type=Path, required=True, help="the peer benchmark's script")
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS)
    options, passed_on = parser.parse_known_args()
    driver = f"{sys.executable} {Path(__file__).resolve().with_name('peer_driver.py')}"
    results = []
    for name in options.workloads:
        settings = OURS if name == "judged" else OURS[:2]
        extras = [f"--extra={setting}={driver} {setting}" for setting in settings]
        with scratch() as folder:
            command = [sys.executable, options.harness, *extras, "--json", folder / "out.json"]
            subprocess.run([*command, *passed_on, "--workloads", name], check=True)
            results += json.loads((folder / "out.json").read_text())["rows"]
    verdicts(results)


if __name__ == "__main__":
    main()

"""Runs the peer benchmark with our driver, and prints each speed target as met or missed.

    python benchmarks/targets.py --harness ../shared/bench/peers.py --venvs ~/.cache/peer-venvs

Use the Python of an environment that has only the wheel installed, on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from common import PYTEST, jsonl, row, rows, scratch, table, timed
from load import RULES, project

OURS = ("process", "thread", "fixtures")  # the driver's settings; the last is for `judged` alone
WORKLOADS = [
    "start",
    "rules",
    "judged",
    "judged-256",
    "rag",
    "rerun",
    "limited-stock",
    "faults-stock",
]
IDEAL = {"judged": 6.25, "limited-stock": 12.5}
EVAL = """
import pytest
from pytest_llmeval import Contains

@pytest.mark.llmeval("cases.jsonl")
def test_one(case, score):
    score(case["output"], Contains())
"""


def start_up(repeats: int = 21) -> dict[str, float]:
    """Median seconds for one test: with no plugin, with the plugin idle, and as an eval."""
    files = {"test_plain__py": "def test_one(): pass", "test_eval__py": EVAL}
    commands = {
        "bare": ["test_plain.py", "-p", "no:llmeval"],
        "idle": ["test_plain.py"],
        "eval": ["test_eval.py"],
    }
    with scratch(
        **files, cases__jsonl=jsonl(rows(2)[1:]), quality_gate__yaml="concurrency: 64"
    ) as root:
        rounds = [
            {name: timed(root, [*PYTEST, *given]).seconds for name, given in commands.items()}
            for _ in range(repeats)
        ]
    return {name: statistics.median(times[name] for times in rounds) for name in commands}


def verdict(ours: dict, peers: list[dict]) -> None:
    name, setting = ours["workload"], ours["tool"]
    best = min(peers, key=lambda r: r["wall_s"], default=None)
    gain = best["wall_s"] / ours["wall_s"] if best else None
    over = ours["wall_s"] / IDEAL.get(name, 1)
    target, met = "2x", gain is not None and gain >= 2
    if name == "limited-stock":
        extra = ours["requests"] / 1000 - 1
        target = f"1.25x of the ideal (is {over:.2f}x), 10% more requests (is {extra:.1%})"
        met = over <= 1.25 and extra <= 0.1
    elif name == "faults-stock":
        target, met = "none lost", True
    elif name == "start" or setting != "thread":
        target, met = "faster than every peer", gain is not None and gain > 1
        if name == "judged":
            target, met = f"{target}, and 1.5x of the ideal (is {over:.2f}x)", met and over <= 1.5
    elif name == "judged":
        target, met = f"2x, or within 1.25x of the ideal (is {over:.2f}x)", met or over <= 1.25
    peer = f"{best['tool']}, {best['wall_s']} s" if best else "none finished with no case lost"
    result = "met" if met and ours["lost"] == 0 else "missed"
    speed_up = f"{gain:.2f}x" if gain else ""
    row(f"`{name}`, {setting}", f"{ours['wall_s']} s", peer, speed_up, target, result)


def verdicts(results: list[dict]) -> None:
    table("Workload", "llmeval", "Fastest peer", "Speed-up", "Target", "Result")
    for name in dict.fromkeys(result["workload"] for result in results):
        done = [r for r in results if r["workload"] == name and isinstance(r["wall_s"], float)]
        peers = [r for r in done if r["tool"] not in OURS and r["lost"] == 0]
        for ours in (r for r in done if r["tool"] in OURS):
            verdict(ours, peers)
            if (name, ours["tool"]) == ("judged", "thread") and peers:
                lean = min(peers, key=lambda r: r["rss_mb"])
                result = "met" if ours["rss_mb"] <= lean["rss_mb"] else "missed"
                used, peer = f"{ours['rss_mb']} MB", f"{lean['tool']}, {lean['rss_mb']} MB"
                row("`judged`, thread, memory", used, peer, "", "the leanest peer's", result)
    times = start_up()
    for name, title, most in (("eval", "one eval", 1.3), ("idle", "a suite with no evals", 1.05)):
        ratio = times[name] / times["bare"]
        target = f"within {most}x of bare pytest (is {ratio:.2f}x)"
        bare = f"bare pytest, {times['bare']:.3f} s"
        row(title, f"{times[name]:.3f} s", bare, "", target, "met" if ratio <= most else "missed")
    with project(RULES, 100_000) as root:
        used = timed(root, PYTEST).megabytes
    result = "met" if used < 1000 else "missed"
    row("100,000 cases, memory", f"{used} MB", "", "", "under 1 GB", result)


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

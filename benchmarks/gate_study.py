"""How often the product's gate blocks, on the draws of the reference study.

    uv run --with statgate benchmarks/gate_study.py --study ../shared/bench/gate_study.py

Each draw becomes a baseline and a report, and goes through `decide` trial by trial, as in pytest.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import numpy as np

from pytest_llmeval.gate.verdict import decide

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import TEST, baseline_of, reference_of, report_of


def gate(old: dict, new: dict, labels: list | None = None) -> tuple[bool, int]:
    """Whether it blocked, and the trials that it asked for."""
    reference = reference_of(baseline_of(old, labels), slices=["group"] if labels else [])
    trials = 1
    while True:
        report = report_of({name: rows[:, :trials] for name, rows in new.items()}, labels)
        verdict = decide(report, reference, running=True)
        if not verdict.wanted:
            return verdict.verdict == "blocked", trials
        trials = verdict.wanted[TEST]


def row(size: int, change: str, ours: list, theirs: list | None = None) -> None:
    cells = [str(size), change]
    for outcomes in (ours, theirs):
        blocked, trials = np.mean(outcomes or [(0, 0)], axis=0)
        cells += [f"{blocked:.1%}", f"{trials:.2f}"] if outcomes else ["", ""]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", type=Path, required=True, help="the reference study's script")
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    spec = importlib.util.spec_from_file_location("study", options.study)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(study := importlib.util.module_from_spec(spec))
    systems = study.load(options.study.parent.parent / "data/trials/cruxeval_output.jsonl")

    print("| Cases | Change | Blocked | Trials | Reference: blocked | Reference: trials |")
    print("| --- " * 6 + "|")
    for size in (40, 200):
        for name, change in study.CHANGES.items():
            draws = [change(systems, size) for _ in range(options.draws)]
            ours = [gate({"m": old}, {"m": new}) for old, new in draws]
            row(size, name, ours, [study.design(*draw) for draw in draws])
    for size in (40, 200):
        labels, ours = [{"group": case % 4} for case in range(size)], []
        for _ in range(options.draws):
            draws = {f"m{n}": study.unchanged(systems, size) for n in range(5)}
            ours.append(gate(*({m: d[side] for m, d in draws.items()} for side in (0, 1)), labels))
        row(size, "nothing changed, 5 metrics and a slice of 4 groups", ours)


if __name__ == "__main__":
    main()

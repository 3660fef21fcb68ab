"""How often the gate blocks, and how many trials it asks for, on the reference study's draws.

    uv run --with statgate benchmarks/gate_study.py --study STUDY.py

Each draw becomes a baseline and a report, and goes through `decide` round by round, as in pytest.
`--stress` uses made-up trials whose flakiness is of other kinds, and where nothing has changed.
"""

import argparse
import importlib.util
import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import baseline_of, gated, reference_of

TRIALS = 35  # of a made-up case: five for the baseline, and all that a suspect can get
rng = np.random.default_rng(0)


def gate(old: dict, new: dict, labels: list | None = None) -> tuple[bool, float]:
    """Whether it blocked, and the trials that it ran for each case."""
    reference = reference_of(baseline_of(old, labels), slices=["group"] if labels else [])
    report = gated(reference, new, labels)
    return report.gate.verdict == "blocked", len(report.results) / len(next(iter(old.values())))


def row(size: int, change: str, outcomes: list) -> None:
    blocked, trials = np.mean(outcomes, axis=0)
    print(f"| {size:,} | {change} | {len(outcomes):,} | {blocked:.1%} | {trials:.2f} |", flush=True)


def study(script: Path, sizes: list[int], draws: int) -> None:
    spec = importlib.util.spec_from_file_location("study", script)
    sys.dont_write_bytecode = True
    spec.loader.exec_module(source := importlib.util.module_from_spec(spec))
    systems = source.load(script.parent.parent / "data/trials/cruxeval_output.jsonl")
    for size in sizes:
        for name, change in source.CHANGES.items():
            pairs = (change(systems, size) for _ in range(draws))
            row(size, name, [gate({"m": old.tolist()}, {"m": new.tolist()}) for old, new in pairs])
        labels, outcomes = [{"group": case % 4} for case in range(size)], []
        for _ in range(draws):
            drawn = {f"m{n}": source.unchanged(systems, size) for n in range(5)}
            sides = ({m: pair[side].tolist() for m, pair in drawn.items()} for side in (0, 1))
            outcomes.append(gate(*sides, labels))
        row(size, "nothing changed, 5 metrics and a slice of 4 groups", outcomes)


def flaky(rates: list[float], size: int) -> dict:
    return {"m": rng.random((size, TRIALS)) < rng.choice(rates, (size, 1))}


def graded(metrics: int, size: int) -> dict:
    shared = rng.uniform(0.3, 0.9, (size, 1)) + rng.normal(0, 0.2, (size, TRIALS))
    return {
        f"m{n}": (shared + rng.normal(0, 0.05, shared.shape)).clip(0, 1) for n in range(metrics)
    }


STRESS = {
    "all pass 50%": partial(flaky, [0.5]),
    "all pass 90%": partial(flaky, [0.9]),
    "rare flakes: all pass 99.5%": partial(flaky, [0.995]),
    "one case in 20 passes 50%, the rest always": partial(flaky, [0.5, *[1] * 19]),
    "graded": partial(graded, 1),
    "3 graded metrics that move together": partial(graded, 3),
}


def stress(sizes: list[int], draws: int) -> None:
    for size in sizes:
        for name, make in STRESS.items():
            tables = (make(size) for _ in range(min(draws, 200 * draws // size)))
            sides = (
                [{m: rows[:, part].tolist() for m, rows in t.items()} for part in np.s_[:5, 5:]]
                for t in tables
            )
            row(size, name, [gate(old, new) for old, new in sides])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--study", type=Path, help="the reference study's script")
    which.add_argument("--stress", action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    print("| Cases | Change | Draws | Blocked | Trials a case |\n" + "| --- " * 5 + "|")
    if options.study:
        study(options.study, options.sizes or [40, 200], options.draws)
    else:
        stress(options.sizes or [5, 40, 5000], options.draws)


if __name__ == "__main__":
    main()

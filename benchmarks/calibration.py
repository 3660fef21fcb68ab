"""How often the corrected pass rate's interval holds the people's rate, and how wide it is.

    python benchmarks/calibration.py nq301_answer_correctness.jsonl

Each draw keeps the labels of a random sample and hides the others. The file has a `human` label
and `judges` with recorded verdicts in each row, so no model is called.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean

from pytest_llmeval.calibration.rates import corrected_rate


def study(verdicts, labels, size, draws):
    truth, rates = fmean(labels), []
    for seed in range(draws):
        known = set(random.Random(seed).sample(range(len(labels)), size))
        hidden = (label if row in known else None for row, label in enumerate(labels))
        rates.append(corrected_rate(zip(verdicts, hidden, strict=True)))
    figures = {"judge alone": rates[0].judge_rate}
    for name, field in (("corrected", "interval"), ("labels", "labels_interval")):
        intervals = [getattr(rate, field) for rate in rates]
        figures[f"{name}: covers"] = fmean(low <= truth <= high for low, high in intervals)
        figures[f"{name}: width"] = fmean(high - low for low, high in intervals)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.file.read_bytes().splitlines()]
    labels = [row["human"] for row in rows]
    print(f"People pass {fmean(labels):.1%} of {len(rows):,} rows.")
    for judge in rows[0]["judges"]:
        verdicts = [bool(row["judges"][judge]) for row in rows]
        for size in options.labels:
            figures = study(verdicts, labels, size, options.draws)
            shown = ", ".join(f"{name} {value:.1%}" for name, value in figures.items())
            print(f"{judge}, {size} labels: {shown}")


if __name__ == "__main__":
    main()

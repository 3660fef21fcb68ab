"""Times each interface on 1,000 and 10,000 cases. The ratio must be at most 12.

It needs pytest-xdist and the `dashboard` extra.
"""

import csv
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import yaml
from common import LLMEVAL, PYTEST, jsonl, row, rows, scratch, table, timed

TEST = """
import pytest
from pytest_llmeval import Contains

@pytest.mark.llmeval("cases.jsonl")
{kind} test_it(case, score):
    score(case["output"], Contains())
"""
FILES = {
    "quality_gate__yaml": "concurrency: 32\ngate: {metrics: {contains: {floor: 0.5}}}",
    "test_plain__py": TEST.format(kind="def"),
    "test_async__py": TEST.format(kind="async def"),
    "given__eval__yaml": "dataset: cases.jsonl\nmetrics: [contains]",
}


def write_formats(root: Path, cases: list[dict]) -> None:
    (root / "cases.jsonl").write_text(jsonl(cases))
    (root / "cases.json").write_text(json.dumps(cases, indent=1))
    (root / "cases.yaml").write_text(yaml.safe_dump(cases))
    for suffix, dialect in (("csv", "excel"), ("tsv", "excel-tab")):
        with (root / f"cases.{suffix}").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(cases[0]), dialect=dialect)
            writer.writeheader()
            writer.writerows(cases)
    labels = [c | {"person": n % 3 > 0, "judge": n % 4 > 0} for n, c in enumerate(cases)]
    (root / "labelled.jsonl").write_text(jsonl(labels))


def commands(root: Path) -> Iterator[tuple[str, list[str]]]:
    yield "`pytest`, async tests", [*PYTEST, "test_async.py"]
    yield "`pytest`, a YAML eval", [*PYTEST, "given.eval.yaml"]
    yield "`pytest -n 2`", [*PYTEST, "test_plain.py", "-n2"]
    yield "`pytest`, serial", [*PYTEST, "test_plain.py", "--llmeval-concurrency=1"]
    yield "`baseline update`, 5 trials", [*LLMEVAL, "baseline", "update", "test_plain.py"]
    shutil.copy(root / ".llmeval/report.json", root / "before.json")
    yield "`pytest`, with a baseline", [*PYTEST, "test_plain.py"]
    yield "`gate`", [*LLMEVAL, "gate"]
    yield "`compare`", [*LLMEVAL, "compare", "before.json", ".llmeval/report.json"]
    yield "`explain`", [*LLMEVAL, "explain", "k10"]
    yield "`report --html`", [*LLMEVAL, "report", "--html", "report.html"]
    yield (
        "`history import`",
        [*LLMEVAL, "history", "import", "before.json", "--history=sqlite:///h.db"],
    )
    yield (
        "`calibrate`",
        [*LLMEVAL, "calibrate", "labelled.jsonl", "--label=person", "--verdict=judge"],
    )
    for suffix in ("jsonl", "json", "yaml", "csv", "tsv"):
        yield f"`dataset validate`, {suffix}", [*LLMEVAL, "dataset", "validate", f"cases.{suffix}"]
    yield "`llmeval --help`", [*LLMEVAL, "--help"]


def measure(count: int) -> dict[str, float]:
    with scratch(**FILES) as root:
        write_formats(root, rows(count))
        return {name: timed(root, command).seconds for name, command in commands(root)}


if __name__ == "__main__":
    small, large = measure(1_000), measure(10_000)
    table("Interface", "1,000 cases", "10,000 cases", "Ratio")
    for name in small:
        row(
            name, f"{small[name]:.2f} s", f"{large[name]:.2f} s", f"{large[name] / small[name]:.1f}"
        )

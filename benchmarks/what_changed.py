"""How often a planted change is named first, and an unchanged noisy run names anything.

pytest runs each version of two applications for a pool of trials, against simulated models.
Baselines and runs are then drawn from those pools, and each run gets the trials that the gate asks
for. The baselines' pool is a run of its own, on another day.
"""

import argparse
import random
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from common import PYTEST, row, scratch, table, timed
from msgspec.structs import replace

from pytest_llmeval.config.policy import Gate, Policy, PolicyFile
from pytest_llmeval.gate.alignment import Table, by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.diagnosis.diagnose import diagnoses
from pytest_llmeval.gate.diagnosis.stored import add_steps
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.merge import owed
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, read_report
from pytest_llmeval.runs.verdict import Difference

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
import simulated_models  # noqa: E402
from support.endpoint import Endpoint  # noqa: E402

POOL, PLANTED_POOL, RUNS_A_BASELINE = 16, 8, 10
RULE = "- sentiment: positive, negative or mixed"
PLANTS = {
    "prompt": "A changed prompt line",
    "model": "Another model",
    "retriever": "A worse retriever",
    "tool": "A dropped tool",
    "": "Unchanged",
}


class Application(NamedTuple):
    name: str
    folders: list[Path]
    model: Callable
    arguments: list[str]
    shares_a_stage: bool
    causes: dict[str, dict]  # what the first difference must be, by plant


APPLICATIONS = [
    Application(
        "Agent",
        [HERE / "suites/agent"],
        simulated_models.agent,
        [],
        False,
        {
            "prompt": {
                "removed": ["Always look the order up first."],
                "added": ["Keep answers short."],
            },
            "model": {"removed": ["large"], "added": ["small"]},
            "retriever": {"step": "search", "aspect": "passages"},
            "tool": {"aspect": "tool", "name": "look_up", "change": "removed"},
        },
    ),
    Application(
        "Review pipeline",
        [HERE.parent / "examples/review_pipeline", HERE / "suites/review_steps"],
        simulated_models.pipeline,
        ["-k", "test_sentiment or test_sums or test_trends"],
        True,
        {
            "prompt": {"step": "monthly", "removed": [RULE], "added": ["- Be creative."]},
            "model": {"step": "monthly", "removed": ["large"], "added": ["small"]},
            "retriever": {"step": "choose", "aspect": "passages"},
            "tool": {"step": "positive_share", "aspect": "step", "change": "removed"},
        },
    ),
]


def pool(application: Application, plant: str, today: str, kept: Path) -> Report:
    if (path := kept / f"{application.name} {plant} {today}.json").exists():
        return read_report(path)
    endpoint = Endpoint()
    endpoint.app = application.model
    with scratch() as root:
        unused = shutil.ignore_patterns(".*", "baselines", "recordings")
        for folder in application.folders:
            shutil.copytree(folder, root, ignore=unused, dirs_exist_ok=True)
        (root / "quality_gate.yaml").write_text("isolation: thread\n")
        if plant == "prompt" and (prompt := root / "prompts/v1/monthly.md").exists():
            prompt.write_text(prompt.read_text().replace(RULE, "- Be creative."))
        timed(
            root,
            [
                *(*PYTEST, "-p", "pytest_llmeval.plugin.entry", "--tb=no", *application.arguments),
                f"--llmeval-trials={PLANTED_POOL if plant else POOL}",
            ],
            expect=None,
            OPENAI_BASE_URL=endpoint.url,
            OPENAI_API_KEY="unused",
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PIPELINE_MODEL="small" if plant == "model" else "large",
            PLANT=plant,
            TODAY=today,
        )
        shutil.copy(root / ".llmeval/report.json", path)
    endpoint.close()
    return read_report(path)


class Draw:
    """A pool's trials in a random order: one for each case, unless the cases share a stage."""

    def __init__(self, source: Report, together: bool, rng: random.Random) -> None:
        self.results = {test: cases for test, cases in by_test_and_case(source).items() if cases}
        order = rng.sample(range(source.trials), source.trials)
        for cases in self.results.values():
            for case, results in cases.items():
                order = order if together else rng.sample(order, len(order))
                cases[case] = [results[trial] for trial in order]
        tests = {test: source.tests[test] for test in self.results}
        self.report = replace(source, tests=tests, trials=None, results=[])

    def trial(self, test: str, case: str, number: int) -> Result:
        results = self.results[test][case]
        return replace(results[number % len(results)], trial=number)

    def reference(self, trials: int) -> Reference:
        baselines = {}
        for test, cases in self.results.items():
            ran = {case: [self.trial(test, case, n) for n in range(trials)] for case in cases}
            baselines[test] = build_baseline(test, self.report.tests[test], ran)
            add_steps(baselines[test], ran, Result.spans, None, amending=False)
        return Reference(PolicyFile(Policy(gate=Gate(trials=trials))), baselines)

    def gated(self, reference: Reference) -> Report:
        report = self.report
        stages = [(t, c) for t in self.results if report.tests[t].shared for c in self.results[t]]
        due = {(test, case, 0) for test, cases in self.results.items() for case in cases}
        while due:
            due |= {(*stage, trial) for stage in stages for *_, trial in due}
            due -= {result.key for result in report.results}
            report.results += [self.trial(*key) for key in sorted(due)]
            report.gate = decide(report, reference, running=True)
            due = set(owed(report, report.gate.reruns))
        return report


def named(report: Report, reference: Reference) -> list[Difference]:
    """What a run names, or would name if anything else had blocked it."""
    found = report.gate.diagnoses
    if report.gate.verdict != "blocked":
        tests = by_test_and_case(report).items()
        tables = [Table(test, cases, reference.baselines[test]) for test, cases in tests]
        found = diagnoses(tables, report, report.gate, Result.spans)
    return [difference for diagnosis in found for difference in diagnosis.differences]


def study(application: Application, runs: int, trials: int, kept: Path) -> None:
    rng, together = random.Random(0), application.shares_a_stage
    before = pool(application, "", "4 January 2027", kept)
    references = [
        Draw(before, together, rng).reference(trials) for _ in range(runs // RUNS_A_BASELINE)
    ]
    for plant, title in PLANTS.items():
        after, counts = pool(application, plant, "5 March 2027", kept), Counter()
        for reference in references * RUNS_A_BASELINE:
            report = Draw(after, together, rng).gated(reference)
            found, cause = named(report, reference), application.causes.get(plant, {})
            right = bool(plant and found) and all(getattr(found[0], k) == cause[k] for k in cause)
            counts.update(
                runs=1,
                blocked=report.gate.verdict == "blocked",
                right=right,
                other=bool(found) and not right,
            )
        row(application.name, title, *(counts[n] for n in ("runs", "blocked", "right", "other")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="for each row")
    parser.add_argument("--trials", type=int, default=5, help="in a baseline")
    parser.add_argument("--pools", type=Path, help="a folder that keeps the pools for next time")
    options = parser.parse_args()
    table("Application", "Planted", "Runs", "Blocked", "Named first", "Something else first")
    with scratch() as folder:
        for application in APPLICATIONS:
            study(application, options.runs, options.trials, options.pools or folder)


if __name__ == "__main__":
    main()

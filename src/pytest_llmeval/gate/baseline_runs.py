"""Which runs have the whole outputs of the cases that the baselines now hold."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import (
    Baseline,
    baseline_files,
    build_baseline,
    case_identity,
    parse_baseline,
)
from pytest_llmeval.gate.git_ref import baselines_on_branches
from pytest_llmeval.project import BASELINES
from pytest_llmeval.runs.log import load_run
from pytest_llmeval.runs.report import Report


def baselines_of(report: Report) -> Iterator[Baseline]:
    """The cases that a run wrote, if it was an update."""
    trials = by_test_and_case(report) if report.wrote_baseline else {}
    for test, cases in trials.items():
        if cases and test in report.tests:
            yield build_baseline(test, report.tests[test], cases)


def behind_baselines(root: Path, updates: list[str]) -> set[str]:
    """The first of `updates`, which is the newest, and the newest that wrote each case.

    It goes by cases, since an update may write only those that were added or edited.
    """
    wanted: set[str] = set()
    for data in chain(baseline_files(root).values(), baselines_on_branches(root)):
        with suppress(InputError):  # no gate can use it either
            wanted.update(_marks(parse_baseline(data, BASELINES)))
    needed = set(updates[:1])
    for run in updates:
        if wanted and (report := load_run(root, run)):
            written = {mark for made in baselines_of(report) for mark in _marks(made)}
            if wanted & written:
                needed.add(run)
                wanted -= written
    return needed


def _marks(baseline: Baseline) -> Iterator[str]:
    return (digest([baseline.test, case_identity(case)], 24) for case in baseline.cases)

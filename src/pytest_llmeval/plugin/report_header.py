"""What collection tells about a run: its tests, how much of the suite it saw, its sources."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_llmeval.config.policy import Policy
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.plugin.collect import Collector
from pytest_llmeval.plugin.stages import declared_stages
from pytest_llmeval.plugin.state import COLLECTED
from pytest_llmeval.project import POLICY, PROMPTS, relative
from pytest_llmeval.runs import sources
from pytest_llmeval.runs.report import Report


def describe(report: Report, collector: Collector, config: pytest.Config, policy: Policy) -> None:
    # Only a whole run can check the names in these.
    rules = bool(policy.gate.metrics or policy.gate.slices)
    root = collector.root
    outcomes = {
        relative(path, root): outcome
        for file, outcome in config.stash[COLLECTED].items()
        if (path := config.rootpath / file).is_file()
    }
    by_id = getattr(config.option, "lf", False) or any("::" in given for given in config.args)
    report.tests = {name: test.info for name, test in collector.tests.items()}
    report.tests |= declared_stages(root)
    report.collected = [] if by_id else sorted(f for f, how in outcomes.items() if how != "failed")
    report.narrowed = by_id or (rules and any(f not in outcomes for f in _eval_files(root, config)))
    used = {*collector.files, *sources.project_modules(root), *(root / PROMPTS).rglob("[!.]*")}
    used |= {root / POLICY} if policy.models or policy.prices else set()
    report.sources = sources.hash_files((p for p in used if "__pycache__" not in p.parts), root)
    files = {test.partition("::")[0] for test in collector.tests}
    report.eval_files = sorted(files | sources.evals_beside(files, root))
    if failed := [file for file, how in config.stash[COLLECTED].items() if how == "failed"]:
        report.stopped = f"pytest could not collect {failed[0]}."


def settle(report: Report, baselines: dict[str, Baseline], root: Path) -> None:
    """Add what only running has shown."""
    report.sources |= sources.hash_files(sources.project_modules(root), root, report.sources)
    for test, info in report.tests.items():
        if info.shared:
            # A stage's calls follow from the evals that ran, so one that is absent was not removed.
            known = baselines[test].cases if test in baselines else []
            info.cases = sorted({*info.cases, *(case.id for case in known)})


def _eval_files(root: Path, config: pytest.Config) -> Iterator[str]:
    def is_skipped(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in config.getini("norecursedirs"))

    for folder, folders, files in os.walk(root):
        foreign = "pyvenv.cfg" in files or (POLICY in files and folder != str(root))
        folders[:] = [name for name in folders if not foreign and not is_skipped(name)]
        for name in () if foreign else files:
            if sources.holds_evals(path := Path(folder, name), config.getini("python_files")):
                yield relative(path, root)

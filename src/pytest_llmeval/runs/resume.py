"""What a run takes over from the reports that it resumes."""

import shutil
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.runs.log import JOURNALS, RunLog, load_report, load_run
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.sources import changed_since


def read_resumed(paths: list[Path], root: Path) -> list[Report]:
    """Each is a report file, or the id of a local run."""
    reports = [
        (not path.exists() and load_run(root, path.name)) or load_report(path, root)
        for path in paths
    ]
    for path, report in zip(paths, reports, strict=True):
        if changed := changed_since(report, root):
            problem = (
                f"cannot be resumed: {changed[0]} changed after its run. Run without resuming."
            )
            raise InputError(problem, path)
    return reports


def take_over(reports: list[Report], log: RunLog) -> None:
    """Keep every real measurement, bad ones too: only errors are run again."""
    kept: dict[tuple[str, str, int], Result] = {}
    for number, report in enumerate(sorted(reports, key=lambda report: report.created)):
        for result in report.results:
            if result.status != "error" and all(s.outcome != "error" for s in result.scores):
                kept.setdefault(result.key, result)
        # The journal holds the replies that unfinished cases have already paid for.
        if report.run and (folder := RunLog(log.root, report.run).folder) != log.folder:
            for index, journal in enumerate(sorted(folder.glob(JOURNALS))):
                shutil.copyfile(journal, log.folder / f"replies-{number}-{index}.jsonl")
    log.carry_over(list(kept.values()))


def inherit(report: Report, resumed: list[Report]) -> None:
    """Keep what the earlier runs learnt about each test by running it."""
    for earlier in resumed:
        report.sources = earlier.sources | report.sources
        for name in report.tests.keys() & earlier.tests.keys():
            ours, theirs = report.tests[name], earlier.tests[name]
            ours.prompts |= theirs.prompts
            ours.models |= theirs.models
            ours.needs |= theirs.needs
            if ours.shared:
                ours.cases = list(dict.fromkeys([*ours.cases, *theirs.cases]))
                ours.reader = theirs.reader

"""Several reports as one, and the check that nothing is missing from it."""

import copy
from collections import defaultdict

import msgspec

from pytest_llmeval.cases.sampling import position
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Eval, Report, short_name
from pytest_llmeval.runs.verdict import Rerun


def shard_of(key: str, count: int) -> int:
    return int(position("shard " + key) * count) + 1


def case_key(test: str, case: str) -> str:
    return f"{test} {case}"


def merge(reports: list[Report]) -> Report:
    """The order of `reports` does not matter."""
    if len(reports) == 1:
        return reports[0]
    reports = sorted(reports, key=lambda report: (report.created, report.run))
    merged = msgspec.structs.replace(reports[0], tests={}, sources={}, collected=[])
    problems = [report.stopped for report in reports if report.stopped]
    results: dict[tuple[str, str, int], Result] = {}
    for report in reports:
        problems += [
            f"the reports come from different versions of {path}"
            for path, mark in report.sources.items()
            if merged.sources.get(path, mark) != mark
        ]
        if report.commit and merged.commit and report.commit != merged.commit:
            problems.append("the reports come from different commits")
        absorb(merged, report)
        for result in report.results:
            # Keeping one of two would let a rerun of a bad shard stand in for it.
            other = results.setdefault(result.key, result)
            if other is not result and (other.status, other.scores) != (
                result.status,
                result.scores,
            ):
                problems.append("the reports disagree about cases that more than one of them holds")
    merged.format = max(report.format for report in reports)
    merged.narrowed = any(report.narrowed for report in reports)
    counts = {report.shard_count for report in reports}
    merged.shard_count = counts.pop() if len(counts) == 1 else None
    merged.shards = sorted({n for r in reports for n in r.shards}) if merged.shard_count else []
    merged.trials = merged.trials if len({report.trials for report in reports}) == 1 else None
    merged.complete = all(report.complete for report in reports) and not problems
    merged.stopped = problems[0] if problems else None
    merged.results = list(results.values())
    return merged


def absorb(report: Report, other: Report) -> None:
    """Add what another process or shard learnt about the tests."""
    report.sources = other.sources | report.sources
    report.eval_files = report.eval_files or other.eval_files
    report.amended = report.amended or other.amended
    report.refused = other.refused | report.refused
    report.collected = sorted({*report.collected, *other.collected})
    for test, theirs in other.tests.items():
        ours = report.tests.setdefault(test, copy.copy(theirs))
        cases = list(dict.fromkeys([*ours.cases, *theirs.cases]))
        chosen = {*ours.expected, *theirs.expected}
        ours.cases = cases
        ours.selected = None if len(chosen) == len(cases) else [c for c in cases if c in chosen]
        ours.serial, ours.reader = ours.serial or theirs.serial, ours.reader or theirs.reader
        ours.prompts = theirs.prompts | ours.prompts
        ours.models = theirs.models | ours.models
        ours.needs = theirs.needs | ours.needs


def share(report: Report, test: str, info: Eval) -> list[str]:
    """The cases of a test that this report's shards have to run."""
    count = report.shard_count
    if count is None or len(report.shards) == count or info.shared:
        return info.expected
    return [
        case for case in info.expected if shard_of(case_key(test, case), count) in report.shards
    ]


def not_run(report: Report) -> dict[str, int]:
    """By test, how many of the cases that it had to run have no result at all."""
    ran: dict[str, set[str]] = defaultdict(set)
    for result in report.results:
        ran[result.test].add(result.case)
    lacking = {
        test: len(set(share(report, test, info)) - ran[test])
        for test, info in report.tests.items()
        if not info.shared
    }
    return {test: number for test, number in lacking.items() if number}


def missing(report: Report, trials: int | None = None) -> list[str]:
    """A sentence for each test that lacks results: in `trials`, or in those fixed beforehand."""
    have: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for result in report.results:
        have[result.test][result.trial].add(result.case)
    sentences = []
    for test, info in report.tests.items():
        cases = set() if info.shared else set(share(report, test, info))
        wanted = trials or report.trials or 1
        if lost := set().union(*(cases - have[test][trial] for trial in range(wanted))):
            sentences.append(
                f"{short_name(test)} lacks results for {len(lost)} of {len(cases)} cases"
            )
    return sentences


def owed(report: Report, reruns: dict[str, Rerun]) -> dict[tuple[str, str, int], list[str]]:
    """The trials that have yet to run, each with the metrics that it is to score."""
    have = {result.key: result for result in report.results}
    found: dict[tuple[str, str, int], list[str]] = {}
    for test, rerun in reruns.items():
        info, metrics = report.tests[test], rerun.metrics
        while info.reader:  # a stage runs when a test calls it
            info, metrics = report.tests[test := info.reader], []
        for case in share(report, test, info) if rerun.whole > 1 else rerun.cases:
            for trial in range(1, max(rerun.whole, rerun.cases.get(case, 0))):
                done = have.get(key := (test, case, trial))
                if done is None or not all(map(done.was_asked, metrics)):
                    found[key] = sorted(
                        {*metrics, *found.get(key, ()), *((done and done.only) or ())}
                    )
    return found

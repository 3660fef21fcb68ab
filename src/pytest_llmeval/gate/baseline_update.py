"""Writes a finished run's results as the baselines."""

from pathlib import Path

import msgspec

from pytest_llmeval.config.policy import Gate
from pytest_llmeval.documents import NewerFormat
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import write_atomic
from pytest_llmeval.gate import budgets
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import (
    Baseline,
    baseline_files,
    baseline_path,
    build_baseline,
    encode_baseline,
    parse_baseline,
)
from pytest_llmeval.gate.weakening import removed_tests
from pytest_llmeval.project import relative
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.wording import count, some


def readable_baselines(root: Path) -> dict[Path, Baseline]:
    """An update is the remedy for a broken baseline, so it passes over those."""
    found = {}
    for path, data in baseline_files(root).items():
        try:
            found[Path(path)] = parse_baseline(data, path)
        except NewerFormat:
            raise
        except InputError:
            continue
    return found


def obstacles(report: Report) -> list[str]:
    """Why these results must not become the baseline, beyond a verdict of `unjudged`."""
    if not report.results and any(info.selected == [] for info in report.tests.values()):
        return ["No eval was selected. Check the arguments."]
    reasons = []
    for test, cases in by_test_and_case(report).items():
        info, name = report.tests[test], short_name(test)
        results = [result for trials in cases.values() for result in trials]
        if info.selected:
            reasons.append(
                f"{name} ran only {len(info.selected)} of its cases. Select whole tests."
            )
        if failed := sorted({r.case for r in results if r.status == "failed"}):
            reasons.append(f"{name} failed on {some(failed)}.")
        missed = {r.case for r in results for s in r.scores if r.must_pass and s.outcome == "miss"}
        if missed:
            reasons.append(f"{name} missed on must_pass cases: {some(sorted(missed))}.")
    return reasons


def update_baselines(root: Path, report: Report, gate: Gate) -> list[str]:
    """Returns a line about each file."""
    files = readable_baselines(root)
    old = {baseline.test: baseline for baseline in files.values()}
    paths = {baseline.test: path for path, baseline in files.items()}
    lines, gone = [], removed_tests(report, old, root)
    partial = report.narrowed or any(info.selected is not None for info in report.tests.values())
    for test, cases in by_test_and_case(report).items():
        if not cases or (report.tests[test].shared and partial and test in old):
            continue
        new = build_baseline(test, report.tests[test], cases)
        if not new.cases:
            gone += [test] * (test in old)
            continue
        if test in old:
            _keep_pace(old[test], new, gate)
        path = paths.get(test) or baseline_path(root, test)
        if old.get(test) != new:
            write_atomic(path, encode_baseline(new))
        action = "Unchanged:" if old.get(test) == new else "Wrote"
        size = f"{count(len(new.cases), 'case')}, {count(new.trials, 'trial')}"
        lines.append(f"{action} {relative(path, root)} ({size})")
    for test in gone:
        paths[test].unlink()
        lines.append(f"Deleted {relative(paths[test], root)}: its test is gone or skipped")
    return lines


def _keep_pace(old: Baseline, new: Baseline, gate: Gate) -> None:
    """Timings never repeat, so a case that is otherwise the same keeps its old ones.

    They are all renewed when a budget on them has moved by more than its `max_rise`.
    """
    for key in gate.metrics:
        name = key.rpartition("::")[2]
        allowed = gate.limits(new.test, name).max_rise
        if name.startswith(("latency", "retry_rate")) and allowed is not None:
            was, now = (
                budgets.figure(name, [budgets.values_before(name, c, b.trials) for c in b.cases])
                for b in (old, new)
            )
            if now is not None and (was is None or max(was, now) > min(was, now) * (1 + allowed)):
                return
    known = {case.id: case for case in old.cases}
    for case in new.cases:
        if (before := known.get(case.id)) and before == msgspec.structs.replace(
            case, pace=before.pace
        ):
            case.pace = before.pace

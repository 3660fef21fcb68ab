"""Writes a finished run's results as the baselines."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pytest_llmeval.config.policy import Gate
from pytest_llmeval.documents import NewerFormat
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, write_atomic
from pytest_llmeval.gate import budgets, dataset_changes, erosion
from pytest_llmeval.gate.alignment import SLACK, average, by_test_and_case
from pytest_llmeval.gate.baseline import (
    Baseline,
    baseline_files,
    baseline_path,
    build_baseline,
    by_test,
    encode_baseline,
    parse_baseline,
)
from pytest_llmeval.gate.completeness import failures
from pytest_llmeval.gate.dataset_changes import only
from pytest_llmeval.gate.moves import moved_tests
from pytest_llmeval.gate.weakening import removed_tests
from pytest_llmeval.project import relative
from pytest_llmeval.runs.records import SpansOf
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.wording import count, label, percent, some


def readable_baselines(root: Path) -> tuple[dict[str, Baseline], dict[Path, Baseline]]:
    """By test and by file. An update is the remedy for a broken one, so it passes over those."""
    files: dict[Path, Baseline] = {}
    tests: dict[str, Baseline] = {}
    broken = set()
    for path, data in baseline_files(root).items():
        try:
            files[Path(path)] = parse_baseline(data, path)
        except NewerFormat:
            raise
        except InputError:
            broken.add(Path(path))
    for test in sorted({part.test for part in files.values()}):
        if broken and not broken.isdisjoint([baseline_path(root, test), *_additions(root, test)]):
            continue
        with contextlib.suppress(InputError):
            tests |= by_test({path: part for path, part in files.items() if part.test == test})
    return tests, files


def _additions(root: Path, test: str) -> list[Path]:
    first = baseline_path(root, test)
    return [path for path in first.parent.glob("*+*.json") if path.stem[:-9] == first.stem]


def new_metrics(report: Report, baselines: dict[str, Baseline]) -> list[str]:
    """Those that only the changed cases have been scored by, so that the others would go unheld."""
    scored = {
        (r.test, s.metric) for r in report.results if r.test in report.amended for s in r.scores
    }
    return sorted(label(test, name) for test, name in scored if name not in baselines[test].metrics)


def obstacles(report: Report) -> list[str]:
    """Why these results must not become the baseline, beyond a verdict of `unjudged`."""
    none = any(info.selected == [] for info in report.tests.values())
    if none and not (report.results or report.amended):
        return ["No eval was selected. Check the arguments."]
    reasons = []
    for test, cases in by_test_and_case(report).items():
        info, name = report.tests[test], short_name(test)
        results = [result for trials in cases.values() for result in trials]
        if info.selected and test not in report.amended:
            reasons.append(
                f"{name} ran only {len(info.selected)} of its cases. Select whole tests."
            )
        reasons += failures(test, results)
        missed = {r.case for r in results for s in r.scores if r.must_pass and s.outcome == "miss"}
        if missed:
            reasons.append(f"{name} missed on must_pass cases: {some(sorted(missed))}.")
    return reasons


def update_baselines(root: Path, report: Report, gate: Gate, spans_of: SpansOf) -> list[str]:
    """Returns a line about each file."""
    from pytest_llmeval.gate.diagnosis.stored import add_steps

    old, files = readable_baselines(root)
    lines: list[str] = []
    gone, ran = removed_tests(report, old, root), by_test_and_case(report)
    formerly = {new: test for test, new in moved_tests(report, old, root).items()}
    # A moved test that did not run keeps the file that it had.
    unrun = {before for test, before in formerly.items() if not ran.get(test)}
    gone = [test for test in gone if test not in unrun]
    partial = report.narrowed or any(info.selected is not None for info in report.tests.values())
    for test, info in report.tests.items():
        if test not in report.amended and not ran.get(test):
            continue
        parts = {path: part for path, part in files.items() if part.test == test}
        new = build_baseline(test, info, ran.get(test, {}))
        before = old.get(formerly.get(test, test))
        in_part = info.shared and partial and test in old
        add_steps(
            new, ran.get(test, {}), spans_of, before, amending=in_part or test in report.amended
        )
        if test in report.amended:
            lines += _amend(root, parts, new, dataset_changes.removed(old[test], info))
        elif in_part:
            if report.amended and new.trials == old[test].trials:
                lines += _amend(root, parts, only(new, new.ids - old[test].ids), set())
        elif new.cases:
            lines += _replace(root, parts, before, new, gate)
        elif test in old:
            gone.append(test)
    for path, part in files.items():
        if part.test in gone:
            path.unlink()
            why = "has moved" if part.test in formerly.values() else "is gone or skipped"
            lines.append(f"Deleted {relative(path, root)}: its test {why}")
    if report.amended:
        lines.append(
            "Only added or edited cases ran. `llmeval baseline update --all` measures every case."
        )
    return lines


def _replace(
    root: Path, parts: dict[Path, Baseline], old: Baseline | None, new: Baseline, gate: Gate
) -> Iterator[str]:
    if old:
        _keep_pace(old, new, gate)
        # Past the tolerance this baseline has to be accepted, and is then the level that counts.
        levels = {metric: erosion.slipped(old, new, metric) for metric in new.metrics}
        new.slipped = {
            metric: level
            for metric, level in levels.items()
            if 0 < level <= gate.limits(new.test, metric).tolerance + SLACK
        }
    additions = _additions(root, new.test)
    first = min(parts.keys() - additions, default=baseline_path(root, new.test))
    yield _write(root, first, parts.get(first), new)
    for path in {*parts, *additions} - {first}:
        path.unlink()
    if old and old != new:
        yield from _changes(old, new)


def _amend(root: Path, parts: dict[Path, Baseline], new: Baseline, gone: set[str]) -> Iterator[str]:
    """New cases get a file of their own, which no other branch writes."""
    for path, part in parts.items():
        kept = dataset_changes.amended(part, new, gone)
        if not kept.ids and path in _additions(root, new.test):
            path.unlink()
            yield f"Deleted {relative(path, root)}: its cases are gone"
        elif kept != part:
            yield _write(root, path, part, kept)
            yield from _changes(part, kept)
    if added := new.ids.difference(*(part.ids for part in parts.values())):
        first = baseline_path(root, new.test)
        path = first.with_stem(f"{first.stem}+{digest(sorted(added), 8)}")
        yield _write(root, path, None, only(new, added))


def _write(root: Path, path: Path, old: Baseline | None, new: Baseline) -> str:
    if old != new:
        write_atomic(path, encode_baseline(new))
    size = f"{count(len(new.cases), 'case')}, {count(new.trials, 'trial')}"
    return f"{'Unchanged:' if old == new else 'Wrote'} {relative(path, root)} ({size})"


def _changes(old: Baseline, new: Baseline) -> list[str]:
    """Each metric's mean, beside the one that it replaces."""

    def mean(baseline: Baseline, metric: str) -> str:
        rows = (
            [v for v in case.scores.get(metric, ()) if v is not None] for case in baseline.cases
        )
        means = [average(row) for row in rows if row]
        return percent(average(means)) if means else "none"

    return [
        f"  {name}: {mean(old, name)} → {mean(new, name)}" for name in old.metrics | new.metrics
    ]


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

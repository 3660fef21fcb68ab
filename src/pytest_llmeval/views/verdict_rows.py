"""The words and figures that every rendering of a verdict shares."""

from collections import Counter
from collections.abc import Iterable

from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.verdict import Budget, CaseChange, Comparison, Verdict
from pytest_llmeval.runs.wording import amount, count, dollars, percent

HEADLINES = {"pass": "passed", "blocked": "blocked", "unjudged": "could not be judged"}
COLUMNS = ("metric", "baseline", "now", "change", "95% interval", "scored", "")
_STANDINGS = {"pass": "ok", "blocked": "BLOCKED", "open": "unsettled", "undecided": "undecided"}
Entry = Comparison | Budget


def test_names(tests: Iterable[str]) -> dict[str, str]:
    """Short names, but for tests in different files that share one."""
    short = {test: short_name(test) for test in tests}
    uses = Counter(short.values())
    return {test: name if uses[name] == 1 else test for test, name in short.items()}


def sections(verdict: Verdict) -> dict[str, list[Entry]]:
    """Each test's rows. Slices and lesser budgets show only where they have something to say."""
    shown: list[Entry] = [
        c for c in verdict.comparisons if not c.slice or c.standing in ("blocked", "undecided")
    ]
    shown += [
        b
        for b in verdict.budgets
        if b.name in ("cost", "tokens")
        or b.ceiling is not None
        or b.max_rise is not None
        or (b.name in ("latency", "retry_rate") and b.now)
    ]
    tests: dict[str, list[Entry]] = {}
    for entry in shown:
        tests.setdefault(entry.test, []).append(entry)
    return tests


def heading(name: str, entries: list[Entry]) -> str:
    first = entries[0]
    if isinstance(first, Budget):
        return name
    return f"{name} ({count(first.cases, 'case')}, {count(first.trials, 'trial')})"


def cells(entry: Entry, verdict: Verdict) -> list[str]:
    """A row under COLUMNS."""
    judged = verdict.verdict != "unjudged" or bool(verdict.wanted)
    standing = _STANDINGS.get(entry.standing, "") if judged else ""
    if isinstance(entry, Budget):
        name = f"{entry.name} per case" if entry.name in ("cost", "tokens") else entry.name
        before = "" if entry.baseline is None else amount(entry.name, entry.baseline)
        rise = "" if entry.rise is None else f"{entry.rise:+.0%}" if round(entry.rise, 2) else "0%"
        if entry.ceiling is None and entry.max_rise is None:
            standing = ""
        limit = [f"ceiling {amount(entry.name, entry.ceiling)}"] * (entry.ceiling is not None)
        said = ", ".join(filter(None, [standing, *limit]))
        return [name, before, amount(entry.name, entry.now), rise, "", "", said]
    extras = [f"floor {percent(entry.floor)}"] if entry.floor is not None else []
    if entry.pass_any is not None and entry.pass_all not in (None, entry.pass_any):
        extras.append(f"pass@{entry.trials} {entry.pass_any:.0%}")
        extras.append(f"pass^{entry.trials} {entry.pass_all:.0%}")
    if entry.awaiting:
        extras.append(f"{entry.awaiting} to review")
    if entry.cause:
        extras.append(f"needs {entry.cause}")
    low, high = entry.interval or (0, 0)
    return [
        entry.metric + (f" [{entry.slice}]" if entry.slice else ""),
        "" if entry.baseline is None else percent(entry.baseline),
        ("" if entry.awaiting else "skipped") if entry.now is None else percent(entry.now),
        "" if entry.change is None else signed(entry.change),
        f"{signed(low)} to {signed(high)}" if signed(low) != signed(high) else "",
        f"{entry.scored}/{entry.cases}",
        ", ".join(filter(None, [standing, *extras])),
    ]


def signed(change: float) -> str:
    """In points."""
    return f"{change * 100:+.1f}" if round(change * 100, 1) else "0.0"


def movement(change: CaseChange) -> str:
    after = f"{change.after:.0%}"
    return after if change.before is None else f"{change.before:.0%} → {after}"


def by_case(changes: list[CaseChange]) -> list[list[CaseChange]]:
    """What follows from a missed need is left out, where that miss is itself listed."""
    cases: dict[tuple[str, str], list[CaseChange]] = {}
    roots = {change.metric for change in changes if not change.cause}
    for change in (change for change in changes if change.cause not in roots):
        cases.setdefault((change.test, change.case), []).append(change)
    return list(cases.values())


def broke_title(verdict: Verdict) -> str:
    return "Broke" if all(change.before is not None for change in verdict.broke) else "Missed"


def spending(verdict: Verdict) -> str:
    parts = []
    for who, usage in (("Application", verdict.usage), ("Judges", verdict.judge_usage)):
        if usage and (usage.calls or usage.retries):
            cached = f" ({usage.cached:,} cached or replayed)" if usage.cached else ""
            retries = f", {usage.retries:,} retried" if usage.retries else ""
            tokens = "" if usage.tokens is None else f", {count(usage.tokens, 'token')}"
            paid = "price unknown" if usage.spend is None else f"{dollars(usage.spend)} spent"
            parts.append(f"{who}: {count(usage.calls, 'call')}{cached}{retries}{tokens}, {paid}.")
    return " ".join(parts)

"""The words and figures that every rendering of a verdict shares."""

from pytest_llmeval.runs.verdict import Budget, CaseChange, Verdict
from pytest_llmeval.runs.wording import amount, count, dollars, limit_name, percent
from pytest_llmeval.summary.evals import Entry, EvalSummary, changed_cases, standing_of

HEADLINES = {"pass": "passed", "blocked": "blocked", "unjudged": "could not be judged"}
COLUMNS = ("metric", "baseline", "now", "change", "95% interval", "scored", "")
USAGE = {"cost": "cost per case", "tokens": "tokens per case", "latency": "median latency"}
_STANDINGS = {"pass": "ok", "blocked": "BLOCKED", "undecided": "undecided"}


def despite(verdict: Verdict) -> str:
    """A mean that holds can hide cases that broke, so a pass says so in its own line."""
    counts = changed_cases(verdict)
    if verdict.verdict != "pass" or not counts["broke"]:
        return ""
    fixed = f" and {counts['fixed']:,} {'was' if counts['fixed'] == 1 else 'were'} fixed"
    return f", though {count(counts['broke'], 'case')} broke{fixed * bool(counts['fixed'])}"


def size(test: EvalSummary) -> str:
    first = next(iter(test.metrics), None)
    return f" ({count(first.cases, 'case')}, {count(first.trials, 'trial')})" if first else ""


def cells(entry: Entry, verdict: Verdict) -> list[str]:
    """A row under COLUMNS."""
    standing = _STANDINGS.get(standing_of(entry, verdict), "")
    if isinstance(entry, Budget):
        name = f"{entry.name} per case" if entry.name in ("cost", "tokens") else entry.name
        before = "" if entry.baseline is None else amount(entry.name, entry.baseline)
        change = "" if entry.rise is None else rise(1 + entry.rise, 1) or "0%"
        limit = [f"ceiling {amount(entry.name, entry.ceiling)}"] * (entry.ceiling is not None)
        said = ", ".join(filter(None, [standing, *limit]))
        return [name, before, amount(entry.name, entry.now), change, "", "", said]
    extras = [] if entry.higher_is_better else ["lower is better"]
    if entry.floor is not None:
        extras.append(f"{limit_name(entry.higher_is_better)} {percent(entry.floor)}")
    if entry.pass_any is not None and entry.pass_all not in (None, entry.pass_any):
        extras.append(f"pass@{entry.trials} {entry.pass_any:.0%}")
        extras.append(f"pass^{entry.trials} {entry.pass_all:.0%}")
    if entry.awaiting:
        extras.append(f"{entry.awaiting} to review")
    if entry.cause:
        extras.append(f"needs {entry.cause}")
    return [
        entry.metric + (f" [{entry.slice}]" if entry.slice else ""),
        "" if entry.baseline is None else percent(entry.baseline),
        ("" if entry.awaiting else "skipped") if entry.now is None else percent(entry.now),
        "" if entry.change is None else signed(entry.change),
        interval(entry.interval),
        f"{entry.scored}/{entry.cases}",
        ", ".join(filter(None, [standing, *extras])),
    ]


def rise(now: float | None, before: float | None) -> str:
    if now is None or not before or not round(now / before - 1, 2):
        return ""
    return f"{now / before - 1:+.0%}"


def interval(bounds: tuple[float, float] | None) -> str:
    low, high = map(signed, bounds or (0, 0))
    return "" if low == high else f"{low} to {high}"


def signed(change: float) -> str:
    """In points."""
    return f"{change * 100:+.1f}" if round(change * 100, 1) else "0.0"


def movement(change: CaseChange) -> str:
    if not change.metric:
        return "failed"
    before = "" if change.before is None else f"{change.before:.0%} → "
    return f"{change.metric} {before}{change.after:.0%}"


def by_case(changes: list[CaseChange]) -> list[list[CaseChange]]:
    """What follows from a missed need is left out, where that miss is itself listed."""
    cases: dict[tuple[str, str], list[CaseChange]] = {}
    roots = {(c.test, c.metric) for c in changes if not c.cause}
    for change in (c for c in changes if (c.origin or c.test, c.cause) not in roots):
        cases.setdefault((change.test, change.case), []).append(change)
    return list(cases.values())


def broke_title(verdict: Verdict) -> str:
    return "Broke" if all(change.before is not None for change in verdict.broke) else "Missed"


def headings(verdict: Verdict) -> tuple[str, str]:
    """For the lists of broken and of fixed cases."""
    counts = changed_cases(verdict)
    said = {kind: f"{kind.capitalize()}: {count(n, 'case')}" for kind, n in counts.items()}
    broke = ". ".join(said[kind] for kind in ("broke", "missed") if counts[kind])
    if following := counts["broke"] + counts["missed"] - len(by_case(verdict.broke)):
        broke += f" ({following:,} as a result of these)"
    return broke, said["fixed"]


def spending(verdict: Verdict) -> str:
    parts = []
    for who, usage in (("Application", verdict.usage), ("Judges", verdict.judge_usage)):
        if usage and (usage.calls or usage.retries or usage.unseen):
            cached = f" ({usage.cached:,} cached or replayed)" if usage.cached else ""
            cached += f" and {usage.unseen:,} that only a span tells of" if usage.unseen else ""
            retries = f", {usage.retries:,} retried" if usage.retries else ""
            tokens = "" if usage.tokens is None else f", {count(usage.tokens, 'token')}"
            paid = "price unknown" if usage.spend is None else f"{dollars(usage.spend)} spent"
            parts.append(f"{who}: {count(usage.calls, 'call')}{cached}{retries}{tokens}, {paid}.")
    return " ".join(parts)

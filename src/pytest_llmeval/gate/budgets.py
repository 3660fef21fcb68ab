"""What the application uses per case, against its ceilings and its baseline."""

import math
from collections.abc import Callable, Iterator, Sequence

from pytest_llmeval.config.policy import BUDGETS, Limits
from pytest_llmeval.gate.alignment import SLACK, Table, average
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.baseline import Baseline, BaselineCase, Pace
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.runs.records import Result, Usage
from pytest_llmeval.runs.verdict import Budget
from pytest_llmeval.runs.wording import amount, chance, count

Row = Sequence[float | None]
_NOTHING, _NO_PACE = Usage(), Pace()


def budget_names(table: Table) -> list[str]:
    now = {name for results in table.rows for result in results for name in result.stages or ()}
    before = {name for case in table.pairs if case and case.pace for name in case.pace.stages}
    stages = sorted(now | before)
    return [
        *BUDGETS,
        *(f"{kind}:{stage}" for stage in stages for kind in ("latency", "latency_p95")),
    ]


def budgets(table: Table, reference: Reference, look: Look, unrun: set[str]) -> Iterator[Budget]:
    """Those with a rule or something to show. A partial run left out the cases in `unrun`."""
    calls = any(result.usage for results in table.rows for result in results)
    for name in budget_names(table) if table.rows else ():
        limits = reference.limits(table.test, name)
        asked = limits.ceiling is not None or (limits.max_rise is not None and name != "cost")
        if asked or (calls and not name.startswith("latency_p95:")):
            yield _budget(table, name, limits, look, unrun)


def values_now(name: str, results: list[Result]) -> Row:
    kind, _, stage = name.partition(":")
    if kind.startswith("latency"):
        return [(r.stages or {}).get(stage) if stage else r.latency for r in results]
    usages = [(r.usage or _NOTHING) for r in results if r.status == "ran"]
    if kind == "retry_rate":
        return [usage.retries / usage.calls for usage in usages if usage.calls]
    return [usage.cost if kind == "cost" else usage.tokens for usage in usages]


def values_before(name: str, case: BaselineCase, trials: int) -> Row:
    kind, _, stage = name.partition(":")
    pace = case.pace or _NO_PACE
    if kind.startswith("latency"):
        return pace.stages.get(stage, []) if stage else pace.latency
    if kind == "retry_rate":
        retries = pace.retries or [0] * len(case.calls)
        return [(r or 0) / calls for r, calls in zip(retries, case.calls, strict=False) if calls]
    return (case.cost if kind == "cost" else case.tokens) or [0] * trials


def figure(name: str, rows: Sequence[Row]) -> float | None:
    """A mean per case, or a percentile of latency. One unknown cost makes the cost unknown."""
    values = [value for row in rows for value in row]
    known = [value for value in values if value is not None]
    if not known or (len(known) < len(values) and name in ("cost", "tokens")):
        return None
    return _SUMMARIES.get(name.partition(":")[0], average)(known)


def _median(values: list[float]) -> float:
    return average(sorted(values)[(len(values) - 1) // 2 : len(values) // 2 + 1])


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "latency": _median,
    "latency_p95": _p95,
}


def _budget(table: Table, name: str, limits: Limits, look: Look, unrun: set[str]) -> Budget:
    rows = [values_now(name, results) for results in table.rows]
    made = Budget(table.test, name, "new", figure(name, rows))
    made.ceiling, made.max_rise = limits.ceiling, limits.max_rise
    trials = table.baseline.trials if table.baseline else 0
    old = [values_before(name, case, trials) for case in table.pairs if case]
    new = [row for row, case in zip(rows, table.pairs, strict=True) if case]
    after = made.now if len(new) == len(rows) else figure(name, new)
    _hold_to_baseline(made, after, old, new, table.trials, look)
    if limits.ceiling is None or made.now is None:
        return made
    # A ceiling is for the whole dataset. What did not run counts as in the baseline, or as 0.
    rest = (values_before(name, table.known[c], trials) if c in table.known else [] for c in unrun)
    filled = [[figure(name, [row]) or 0] * table.trials for row in rest]
    level = figure(name, rows + filled) if filled else made.now
    if level and level > limits.ceiling * (1 + SLACK):
        now, ceiling = amount(name, level), amount(name, limits.ceiling)
        made.standing, made.why = "blocked", f"is {now}, over its ceiling of {ceiling}."
    elif made.standing == "new":
        made.standing = "pass"
    return made


def between(base: Baseline, own: Baseline, name: str, max_rise: float, look: Look) -> Budget:
    """A branch's baseline, held against the base's as a run would be."""
    cases = {case.id: case for case in own.cases}
    kept = [case for case in base.cases if case.id in cases]
    old = [values_before(name, case, base.trials) for case in kept]
    new = [values_before(name, cases[case.id], own.trials) for case in kept]
    made = Budget(base.test, name, "new", figure(name, new), max_rise=max_rise)
    _hold_to_baseline(made, made.now, old, new, own.trials, look)
    return made


def _hold_to_baseline(
    made: Budget, after: float | None, old: list[Row], new: list[Row], trials: int, look: Look
) -> None:
    # An application that memoises is dearest in its first trials, which are all that a run has.
    whole, alike = figure(made.name, old), figure(made.name, [row[:trials] for row in old])
    made.baseline = None if whole is None else max(whole, alike or 0)
    if made.baseline is not None and after is not None:
        made.standing = "pass"
        made.rise = after / made.baseline - 1 if made.baseline else None if after else 0.0
        if made.max_rise is not None and after > made.baseline * (1 + made.max_rise) + 1e-12:
            _judge_rise(made, after, old, new, look)


def _judge_rise(made: Budget, after: float, old: list[Row], new: list[Row], look: Look) -> None:
    """Usage varies between trials as scores do, so a rise faces the same test as a drop."""
    from pytest_llmeval.gate import sequential
    from pytest_llmeval.gate import statistics as stats
    from pytest_llmeval.gate.paired import grid

    was, now = -grid(old) / after, -grid(new) / after
    by = "" if made.rise is None else f" {made.rise:.0%}"
    span = f"from {amount(made.name, made.baseline)} to {amount(made.name, after)}"
    unit = " per case" if made.name in ("cost", "tokens") else ""
    made.why = f"rose{by}, {span}{unit} (allowed: {made.max_rise:.0%})."
    p_value = stats.p_value(was, now)
    quiet = not stats.varies(was) and not stats.varies(now)
    # Permuting a handful of cases cannot give a small p-value, however far the usage rose.
    # One trial shows no spread of its own, and a rare long reply would pass for a rise.
    spread = (look.last or now.shape[1] > 1) and stats.beyond_spread(was, now, look.alpha / 2)
    clear = p_value <= look.alpha / 2 or spread
    if clear or (quiet and sequential.settled_by_quiet(p_value, look)):
        made.standing = "blocked"
    else:
        made.standing = "undecided" if look.last else "open"
        made.why += f" After {count(now.shape[1], 'trial')} that could be chance"
        made.why += f", as in {chance(p_value)}."

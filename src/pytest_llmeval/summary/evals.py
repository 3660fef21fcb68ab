"""What every view shows of a verdict: each eval's rows, their outcomes, the cases that moved."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_llmeval.config.policy import MACRO_F1
from pytest_llmeval.runs.report import Eval, short_name
from pytest_llmeval.runs.verdict import Budget, Comparison, Verdict

Entry = Comparison | Budget


@dataclass(frozen=True)
class EvalSummary:
    id: str
    name: str
    info: Eval
    metrics: list[Comparison]
    budgets: list[Budget]


def test_names(tests: Iterable[str]) -> dict[str, str]:
    """Short names, but for tests in different files that share one."""
    short = {test: short_name(test) for test in tests}
    uses = Counter(short.values())
    return {test: name if uses[name] == 1 else test for test, name in short.items()}


def by_group(
    verdict: Verdict, tests: dict[str, Eval], order: Iterable[str] = ()
) -> dict[str, list[EvalSummary]]:
    """Slices and lesser budgets show only where they have something to say."""
    metrics, budgets = defaultdict(list), defaultdict(list)
    for c in verdict.comparisons:
        if not c.slice or c.standing in ("blocked", "undecided"):
            metrics[c.test].append(c)
    for b in verdict.budgets:
        usual = b.name in ("cost", "tokens") or (b.name in ("latency", "retry_rate") and b.now)
        if usual or b.is_limited:
            budgets[b.test].append(b)
    groups = defaultdict(list)
    for test, name in test_names([*order, *tests, *metrics, *budgets]).items():
        if metrics[test] or budgets[test]:
            info = tests.get(test) or Eval("", [])
            groups[info.group or ""].append(
                EvalSummary(test, name, info, metrics[test], budgets[test])
            )
    return dict(sorted(groups.items()))


def standing_of(entry: Entry, verdict: Verdict) -> str:
    """`pass`, `blocked`, `undecided` or `new`; or nothing, where that would mislead."""
    broken_run = verdict.verdict == "unjudged" and not verdict.wanted
    if broken_run or (isinstance(entry, Budget) and not entry.is_limited):
        return ""
    return "undecided" if entry.standing == "open" else entry.standing


def whole_metrics(comparisons: list[Comparison]) -> dict[tuple[str, str], Comparison]:
    """By test and metric: the means over all of a test's cases."""
    means = (c for c in comparisons if not c.slice and not c.metric.endswith(MACRO_F1))
    return {(c.test, c.metric): c for c in means}


def changed_cases(verdict: Verdict) -> dict[str, int]:
    """How many cases broke, were fixed, and only missed with nothing to compare."""
    broke = {(c.test, c.case) for c in verdict.broke if c.before is not None}
    missed = {(c.test, c.case) for c in verdict.broke} - broke
    fixed = {(c.test, c.case) for c in verdict.fixed}
    return {"broke": len(broke), "fixed": len(fixed), "missed": len(missed)}

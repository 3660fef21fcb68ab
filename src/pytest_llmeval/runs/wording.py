"""Numbers and lists as a verdict says them."""

from collections.abc import Iterable

from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.verdict import Standing, Verdict


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def percent(share: float) -> str:
    text = f"{share:.1%}"
    # Rounding must not show a miss as 100% or a pass as 0%.
    return f"{share:.3%}" if text in ("100.0%", "0.0%") and share not in (0, 1) else text


def points(share: float) -> str:
    number = f"{share * 100:.1f}".removesuffix(".0")
    return f"{number} point{'' if number == '1' else 's'}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    digits = 2 if amount >= 1 or not amount else 4 if amount >= 0.001 else 6
    return f"${amount:,.{digits}f}"


def amount(budget: str, value: float | None) -> str:
    """A budget's figure, in its unit."""
    if budget == "cost" or value is None:
        return dollars(value)
    if budget == "tokens":
        return f"{value:,.0f}"
    return percent(value) if budget == "retry_rate" else f"{value:.{3 if value < 10 else 0}f} s"


def worsened(higher_is_better: bool) -> tuple[str, str]:
    """The verb and the noun for a change for the worse."""
    return ("fell", "drop") if higher_is_better else ("rose", "rise")


def limit_name(higher_is_better: bool) -> str:
    """For the policy's `floor`, which is the worst mean that it accepts."""
    return "floor" if higher_is_better else "ceiling"


def chance(p_value: float) -> str:
    return "under 1 run in 100,000" if p_value < 1e-5 else f"1 run in {1 / p_value:,.0f}"


def label(test: str, metric: str | None, group: str | None = None) -> str:
    return short_name(test) + (f"::{metric}" if metric else "") + (f" [{group}]" if group else "")


def sentences(verdict: Verdict, standing: Standing) -> list[str]:
    """Why each metric and budget with this standing has it."""
    found = [c for c in verdict.comparisons if c.standing == standing]
    roots = {(c.test, c.metric) for c in found if not (c.cause or c.slice)}
    said = []
    for c in (c for c in found if (c.origin, c.cause) not in roots):
        said.append(f"{label(c.test, c.metric, c.slice)} {c.why}")
        followers = [f for f in found if (f.origin, f.cause) == (c.test, c.metric)]
        if c.cause:
            said[-1] += f" Its root cause is {label(c.origin or c.test, c.cause)}."
        elif followers and not c.slice:
            names = some((label(f.test, f.metric) for f in followers), 3)
            said[-1] += f" It is the root cause of {count(len(followers), 'other drop')}: {names}."
    return said + [
        f"{label(b.test, b.name)} {b.why}" for b in verdict.budgets if b.standing == standing
    ]

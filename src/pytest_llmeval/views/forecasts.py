"""Lines about runs to come: advice from a baseline, and the cost of a run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pytest_llmeval.gate.estimate import Estimate
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.wording import count, dollars, label, percent, points, some, worsened
from pytest_llmeval.views.terminal import Line, inert, table, wrapped

if TYPE_CHECKING:
    from pytest_llmeval.gate.advice import Advice


def advice_lines(advice: list["Advice"], width: int) -> Iterator[Line]:
    for item in advice:
        size = f"{count(item.cases, 'case')}, {count(item.trials, 'trial')}"
        yield f"{label(item.test, item.metric)}: {percent(item.mean)} ({size})", "bold"
        noun = worsened(item.higher_is_better)[1]
        meaning = "" if item.higher_is_better else " (the highest mean to accept)"
        facts = [
            f"smallest {noun} it can detect: about {points(item.detectable_drop)}",
            f"suggested floor: {item.suggested_floor:g}{meaning}",
            *(
                f"{title} ({len(ids)}): {some(ids, 10)}"
                for title, ids in (("flaky", item.flaky), ("never pass", item.never_pass))
                if ids
            ),
        ]
        if item.flaky:
            for sign, rates in (("@", item.pass_at_k), ("^", item.pass_hat_k)):
                facts.append(", ".join(f"pass{sign}{k} {r:.3f}" for k, r in enumerate(rates, 1)))
        for fact in facts:
            yield from wrapped(fact, width, "  ")


def estimate_lines(estimates: list[Estimate], trials: int | None, most: int) -> Iterator[Line]:
    """`trials` is their number where it is fixed; the gate may otherwise ask for up to `most`."""
    times = trials or 1

    def row(name: str, parts: list[Estimate]) -> list[str]:
        def added(field: str) -> float | None:
            values = [getattr(part, field) for part in parts]
            return None if None in values else sum(values) * times

        calls = [
            "unknown" if (n := added(f)) is None else f"{n:,.0f}" for f in ("calls", "judge_calls")
        ]
        return [name, f"{sum(part.cases for part in parts):,}", *calls, dollars(added("cost"))]

    rows = [row(short_name(estimate.test), [estimate]) for estimate in estimates]
    rows += [row("total", estimates)] * (len(rows) > 1)
    header = ["test", "cases", "app calls", "judge calls", "expected cost"]
    yield from ((inert(line), "") for line in table([header, *rows]))
    more = (
        ""
        if trials or most == 1
        else f" The gate may ask for up to {most} where one does not decide."
    )
    yield (
        f"Dry run: nothing was called. This is for {count(times, 'trial')} with no cache.{more}",
        "",
    )
    if any(estimate.calls is None for estimate in estimates):
        yield "A test that has never run has no figures. Run a few of its cases with -k first.", ""

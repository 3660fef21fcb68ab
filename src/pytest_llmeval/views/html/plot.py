"""Where the marks of a comparison go: quality against cost, and the scale of its changes."""

import math
from dataclasses import dataclass

from pytest_llmeval.compare.records import RunComparison
from pytest_llmeval.runs.wording import dollars
from pytest_llmeval.summary.evals import test_names
from pytest_llmeval.views.html.eval_list import reach

Tick = tuple[float, str]  # a percentage along the axis, and its label


@dataclass(frozen=True)
class Point:
    side: int
    x: float
    y: float
    beaten: bool  # by a side that is at least as good and as cheap
    crowded: bool  # its name would cover another point
    covers: int  # earlier points in the same place, above which it is drawn


@dataclass(frozen=True)
class Plot:
    measure: str  # cost, or what stands in for it where it is unknown
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass(frozen=True)
class Layout:
    names: dict[str, str]
    reach: float
    plot: Plot | None


def layout(compared: RunComparison) -> Layout:
    changes = ((c.change, c.interval) for row in compared.rows for c in row.cells if c)
    return Layout(test_names(compared.usage), reach(changes), _plot(compared))


def _plot(compared: RunComparison) -> Plot | None:
    labels = {"cost": _money, "tokens": "{:,g}".format, "latency": _time}
    totals = [side.totals for side in compared.sides]
    usable = (
        name
        for name in labels
        if all(getattr(f, name) is not None for f in totals)
        and any(getattr(f, name) for f in totals)
    )
    if (measure := next(usable, None)) is None or any(f.quality is None for f in totals):
        return None
    places = [(getattr(f, measure), f.quality or 0) for f in totals]
    least, most = min(x for x, _ in places), max(x for x, _ in places)
    room = max((most - least) * 0.2, most * 0.05)
    xs = _ticks(max(least - room, 0), most + room)
    low, high = min(y for _, y in places), max(y for _, y in places)
    margin = max((high - low) * 0.15, 0.02)
    ys = _ticks(max(low - margin, 0), min(high + margin, 1))

    def along(value: float, ticks: list[float]) -> float:
        return round((value - ticks[0]) / (ticks[-1] - ticks[0]) * 100, 2)

    spots = [(along(x, xs), along(y, ys)) for x, y in places]
    points = []
    for n, (x, y) in enumerate(spots):
        others = spots[:n] + spots[n + 1 :]
        beaten = any(a <= x and b >= y and (a, b) != (x, y) for a, b in others)
        crowded = any(abs(a - x) < 35 and abs(b - y) < 11 for a, b in others)
        covers = sum(abs(a - x) < 2 and abs(b - y) < 2 for a, b in spots[:n])
        points.append(Point(n, x, y, beaten, crowded, covers))
    return Plot(
        measure,
        points,
        [(along(x, xs), labels[measure](x) if x else "0") for x in xs],
        [(along(y, ys), f"{y * 100:g}%") for y in ys],
    )


def _money(amount: float) -> str:
    return dollars(amount) if amount >= 0.01 else f"${amount:.10f}".rstrip("0")


def _time(seconds: float) -> str:
    return f"{seconds * 1000:g} ms" if seconds < 1 else f"{seconds:g} s"


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range in at most five steps."""
    unit = 10 ** math.floor(math.log10((high - low) / 3))
    step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= 3.5)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(n * step, 12) for n in range(first, last + 1)]

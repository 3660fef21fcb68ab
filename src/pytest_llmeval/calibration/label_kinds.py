"""What sort of answer the labels are: pass or fail, one of some classes, or points on a scale."""

import math
from dataclasses import dataclass

from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.records import passes

MAX_CLASSES = 50
_MAX_POINTS = 21  # a longer scale is cut into ten steps
_USUAL_SCALES = {(0, 1), (1, 5), (1, 7), (0, 10), (1, 10), (0, 100)}


@dataclass(frozen=True)
class Kind:
    binary: bool = False  # whether the labels are themselves pass or fail
    scale: tuple[float, float] | None = None
    bounded: bool = False  # whether the scale's ends are known, and not merely those seen
    pass_at: float | None = None
    rising: bool = True  # whether the scale's high end is its good one

    def verdict(self, given: Value) -> Value:
        """The judge's answer in the labels' terms, or None where it is no such answer."""
        if not (self.binary or self.scale):
            return given
        if not isinstance(given, float):
            return None
        if self.binary and self.pass_at is not None:
            return float(given >= self.pass_at) if self.pass_at > 1 or 0 <= given <= 1 else None
        low, high = self.scale if self.scale and self.bounded else (-math.inf, math.inf)
        return given if low <= given <= high else None

    @property
    def passes(self) -> bool:
        return self.pass_at is not None

    def class_of(self, value: Value) -> float | str:
        assert value is not None
        if isinstance(value, str) or not self.scale:
            return value
        if self.pass_at is not None:
            return float(passes(value, self.pass_at, self.rising))
        low, high = self.scale
        step = 1.0 if high - low < _MAX_POINTS else (high - low) / 10
        return low + step * math.floor((value - low) / step + 0.5)

    def name(self, value: float | str) -> str:
        if self.passes:
            return "pass" if value else "fail"
        return excerpt(value, 30) if isinstance(value, str) else f"{value:g}"


def kind_of(
    rows: list[Row], scale: tuple[float, float] | None, pass_at: float | None, rising: bool
) -> Kind:
    """Numbers are a scale where they have fractions or over three values. Raises ValueError."""
    said = {value for row in rows for value in (row.label, *row.people.values())} - {None}
    labels = {row.label for row in rows} - {None}
    verdicts = {row.verdict for row in rows if isinstance(row.verdict, float)}
    if not labels:
        raise ValueError("no row has a label. Check --label.")
    numbers = [value for value in labels if isinstance(value, float)]
    if len(numbers) < len(labels):
        if scale or pass_at is not None:
            word = min(value for value in labels if isinstance(value, str))
            raise ValueError(f"the label {word!r:.40} is no number, so these are not a scale.")
        return Kind()
    if scale and (outside := [n for n in numbers if not scale[0] <= n <= scale[1]]):
        raise ValueError(f"the label {outside[0]:g} is outside the scale. Correct it or --scale.")
    if not scale and labels <= {0, 1}:
        return Kind(binary=True, pass_at=_cut(verdicts, pass_at))
    fractions = any(value % 1 for value in (*numbers, *verdicts))
    if not (scale or fractions or pass_at is not None or len(said | verdicts) > 3):
        return Kind()
    ends = scale or (math.floor(min(numbers)), math.ceil(max(numbers)))
    bounded = bool(scale) or ends in _USUAL_SCALES
    if not bounded:
        ends = math.floor(min([*numbers, *verdicts])), math.ceil(max([*numbers, *verdicts]))
    pass_at = 0.5 if pass_at is None and ends == (0, 1) else pass_at
    return Kind(False, ends, bounded, pass_at, rising)


def _cut(verdicts: set[float], pass_at: float | None) -> float:
    """Where a judge's scores turn into passes, for labels that are only pass or fail."""
    if pass_at is None and len({v for v in verdicts if not 0 <= v <= 1}) > 1:
        raise ValueError(
            "the labels are pass or fail, but the verdicts are ratings. Give --pass-at the lowest "
            "rating that passes."
        )
    return 0.5 if pass_at is None else pass_at

"""The last number in an output."""

import decimal
import math
import numbers
import re
from decimal import Decimal
from typing import Literal

from msgspec import UNSET

from pytest_llmeval.files import as_text, excerpt, plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import miss, quoted, wanted
from pytest_llmeval.metrics.rules.numerals import WIDE, Numeral, last_number, only_number

# Data sets keep a worked solution before one of these, and the answer after it.
_FINAL = r"(?m)^(?:####|A:|Answer:)|(?=\\boxed\b)"


class Number(RuleCheck, frozen=True):
    """The last number in the output is `value`, or else the case's `expected`.

    The number is read whole, with its sign, separators, exponent, fraction and magnitude: 18 is
    not found in "118", "-18", "18 million" or "10 to 18". It may be off by `tolerance`, or by the
    share `relative` of the expected number. `decimal` settles whether "1,234" is over a thousand.
    """

    value: object = UNSET
    tolerance: float = 0.0
    relative: float = 0.0
    decimal: Literal[".", ","] = "."
    requires = ("expected",)
    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tolerances(self.tolerance, self.relative)
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal={self.decimal!r} must be '.' or ','.")

    def measure(self, sample: Sample) -> bool | Score:
        value = wanted(self.value, sample)
        answer = re.split(_FINAL, as_text(plain(value)))[-1]
        expected = _given(value) or only_number(answer, self.decimal)
        if not expected or expected.value is None or isinstance(value, list | tuple | dict):
            raise CannotScore(
                f"the expected value {quoted(value)} is not one number. Correct it, or for a "
                "formula use MathEquals()."
            )
        if not (found := _given(sample.reading.answer) or last_number(sample.text, self.decimal)):
            return miss("holds no number")
        if found.value is None:
            return miss(f"{quoted(found.written)} is not one number")
        return is_near(found.value, expected.value, self.tolerance, self.relative) or miss(
            f"expected {excerpt(expected.written, 40)}, got {excerpt(found.written, 40)}"
        )


def _given(value: object) -> Numeral | None:
    return None if (number := exact(value)) is None else Numeral(str(number), number)


def check_tolerances(*tolerances: float) -> None:
    if not all(0 <= tolerance < math.inf for tolerance in tolerances):
        raise ValueError("a tolerance must be a number from 0 up.")


def exact(value: object) -> Decimal | None:
    """A finite number as it would be written: 0.1 + 0.2 is 0.3."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        return None
    if isinstance(value, numbers.Integral):
        return Decimal(int(value))
    number = value if isinstance(value, Decimal) else Decimal(f"{float(value):.15g}")
    return number if number.is_finite() else None


def is_near(found: Decimal, expected: Decimal, tolerance: float, relative: float) -> bool:
    with decimal.localcontext(WIDE):
        allowed = max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(expected))
        return abs(found - expected) <= allowed

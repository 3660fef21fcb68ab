"""The last number in an output."""

import decimal
import math
import numbers
import re
from decimal import Decimal
from typing import Literal

from pytest_llmeval.files import as_text, excerpt, plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import LETTER, compiled, miss, quoted, wanted

_GAPS = r"\x20'’_\u00a0\u2009\u202f"
# A token takes in all that belongs to it, so that no part of "1,234" or "12:30" is read alone.
_TOKEN = rf"""(?V1x)
    (?: (?<!{LETTER}|[)\]%-]) (?P<sign>[-−–－]) (?:\\?\p{{Sc}})? )?
    (?P<body>
        (?: \d{{1,3}} (?:[{_GAPS}]\d{{3}}(?!\d))++
          | \d++
          | (?<!{LETTER}|[.)]) \.\d++ )
        (?: [.,:/]\d++ | \^\{{?-?\d++ | [eE][-+]?\d++ | \p{{No}} )*+
    )"""
_NAME_BEFORE = r"(?<=[A-Za-z^]|\^\{)(?<!USD|EUR|GBP|JPY|CNY|INR|CHF|Rs)"  # H2O, m^2
_WIDE = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])


class Number(RuleCheck, frozen=True):
    """The last number in the output is `value`, or else the case's `expected`.

    The number is read whole, with its sign, thousands separators, exponent or fraction: 18 is
    not found in "118", "-18" or "1.18". It may be off by `tolerance`, or by the share `relative`
    of the expected number. `decimal` settles whether "1,234" is over a thousand.
    """

    value: object = None
    tolerance: float = 0.0
    relative: float = 0.0
    decimal: Literal[".", ","] = "."
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tolerances(self.tolerance, self.relative)
        if self.decimal not in (".", ","):
            raise ValueError(f"decimal={self.decimal!r} must be '.' or ','.")

    def measure(self, sample: Sample) -> bool | Score:
        value = wanted(self.value, sample)
        shown, expected = last_number(value, self.decimal)
        if expected is None or isinstance(value, list | tuple | dict):
            raise CannotScore(f"the expected value {quoted(value)} is not a number. Correct it.")
        token, found = last_number(sample.output, self.decimal)
        if found is None:
            return miss(f"{quoted(token)} is not one number" if token else "holds no number")
        return is_near(found, expected, self.tolerance, self.relative) or miss(
            f"expected {excerpt(shown, 40)}, got {excerpt(token, 40)}"
        )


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
    with decimal.localcontext(_WIDE):
        allowed = max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(expected))
        return abs(found - expected) <= allowed


def last_number(value: object, point: str) -> tuple[str, Decimal | None]:
    """The last number as it is written, and its value if it has one."""
    if (number := exact(value)) is not None:
        return str(number), number
    text = as_text(plain(value)).replace("{,}", ",")  # LaTeX
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    last, named = None, compiled(_NAME_BEFORE)
    for match in compiled(_TOKEN).finditer(text):
        if not named.match(text, match.start("body")):
            last = match
    if last is None:
        return "", None
    parts = [_read(part, point) for part in last["body"].split("/", 2)]
    if len(parts) == 2 and parts[0] is not None and parts[1]:
        parts = [_WIDE.divide(parts[0], parts[1])]
    if len(parts) > 1 or parts[0] is None:
        return last[0], None
    return last[0], parts[0].copy_negate() if last["sign"] else parts[0]


def _read(token: str, point: str) -> Decimal | None:
    """By the given decimal mark, or by the other where only that makes it a number."""
    for mark, group in (".,", ",.") if point == "." else (",.", ".,"):
        whole = rf"\d*+|(?!0)\d{{1,3}}(?:[{group}{_GAPS}]\d{{2,3}})*(?<=\d{{3}})"
        if re.fullmatch(rf"(?:{whole})(?:[{mark}]\d++)?(?:[eE][-+]?\d{{1,4}})?", token):
            return Decimal(re.sub(f"[{group}{_GAPS}]", "", token).replace(mark, "."))
    return None

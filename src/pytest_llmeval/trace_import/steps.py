"""What every format's records are read into."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

# A `chain` holds other steps. An `aside`, such as a tool or a guardrail, does not talk to the user.
Kind = Literal["chain", "model", "retrieval", "aside"]
WHOLE_TRACE = ""  # the id of the step that stands for a trace, where that has a record of its own
_LAST_SECOND = 1e11  # a greater number counts thousandths, millionths or billionths


class Step(msgspec.Struct, tag=True, omit_defaults=True, kw_only=True):
    """A span, an observation or a run. Several records may each tell a part of one."""

    source: str
    trace: str | None  # None where only its parent's record says
    id: str
    parent: str | None = None
    name: str | None = None
    kind: Kind = "chain"
    start: float | None = None
    input: Any = None
    output: Any = None
    message: Any = None  # one message of the input, where each is a record of its own
    model: str | None = None
    error: str | None = None


class Feedback(msgspec.Struct, tag=True, omit_defaults=True, kw_only=True):
    """A score, a comment or a person's correction."""

    trace: str | None
    id: str | None = None  # of records with one id, the latest counts
    step: str | None = None
    time: float | None = None
    name: str | None = None
    value: Any = None
    label: str | None = None  # a word beside the score
    comment: str | None = None
    correction: Any = None


Entries = Iterator[Step | Feedback]


def text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


def seconds(value: Any) -> float | None:
    """Since 1970, from a number or ISO text. A time with no zone is in UTC, as exports give it."""
    if value is None or value == "":
        return None
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        number = float(value)
        return next(
            number / unit for unit in (1, 1e3, 1e6, 1e9) if 0 <= number / unit < _LAST_SECOND
        )
    except (ValueError, TypeError, OverflowError, StopIteration):
        raise ValueError(f"{value!r:.40} is no time such as 2025-03-01T12:00:00Z") from None


def score_value(value: Any) -> Any:
    """A number where it is one: CSV gives numbers as text, and true and false count as 1 and 0."""
    word = str(value).strip().lower()
    try:
        number = float({"true": 1, "false": 0}.get(word, word))
        return int(number) if number == int(number) else number
    except (ValueError, OverflowError):
        return value

"""Which traces to import: by error, feedback and time."""

import operator
import re
import time
from dataclasses import dataclass, field
from typing import Any

from pytest_llmeval.errors import InputError
from pytest_llmeval.trace_import.steps import score_value, seconds
from pytest_llmeval.trace_import.traces import Trace

_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass
class Condition:
    """On feedback: a bare name, or one such as thumbs=down or helpful<0.5."""

    text: str
    name: str
    sign: str | None
    value: Any

    @classmethod
    def parse(cls, text: str) -> "Condition":
        found = re.fullmatch(r"\s*([^<>=!]+?)\s*(?:(<=|>=|!=|==?|<|>)\s*([^<>=\s].*))?", text)
        value = score_value(found[3]) if found else None
        if not found or (found[2] in _ORDERS and isinstance(value, str)):
            raise InputError(
                f"--feedback {text} is no condition. Write NAME, NAME=VALUE or 'NAME<NUMBER'."
            )
        return cls(text, found[1], found[2], value)

    def holds(self, trace: Trace) -> bool:
        wants_word = isinstance(self.value, str)
        return any(
            self._accepts(given.label if wants_word and given.label else given.value)
            for given in trace.feedback
            if given.name == self.name
        )

    def _accepts(self, value: Any) -> bool:
        if self.sign is None:
            return True
        if self.sign in _ORDERS:
            return isinstance(value, int | float) and _ORDERS[self.sign](value, self.value)
        return (str(value).casefold() == str(self.value).casefold()) != (self.sign == "!=")


def moment(option: str, text: str | None, *, end_of_day: bool = False) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,9})([mhdw])", text):
        return time.time() - int(ago[1]) * _UNITS[ago[2]]
    try:
        if day := re.match(r"\d{4}-\d\d-\d\d", text):
            return (seconds(text) or 0) + _UNITS["d"] * (end_of_day and day[0] == text)
    except ValueError:
        pass
    raise InputError(f"{option} {text} is no time. Write 2025-03-01, 2025-03-01T12:00Z, 24h or 7d.")


@dataclass
class Filters:
    errors: bool = False
    corrected: bool = False
    feedback: list[Condition] = field(default_factory=list)
    since: float | None = None
    until: float | None = None

    def objection(self, trace: Trace) -> str | None:
        """Why a trace is left out, in words that follow a count."""
        if self.since is not None or self.until is not None:
            if trace.start is None:
                return "with no time"
            if self.since is not None and trace.start < self.since:
                return "before --since"
            if self.until is not None and trace.start >= self.until:
                return "after --until"
        if self.errors and not trace.error:
            return "with no error"
        if self.corrected and not trace.corrections()[0]:
            return "with no correction"
        unmet = (condition for condition in self.feedback if not condition.holds(trace))
        return next((f"without the feedback {condition.text}" for condition in unmet), None)

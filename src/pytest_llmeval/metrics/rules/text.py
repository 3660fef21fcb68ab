"""Checks on an output's text."""

import re
from functools import lru_cache
from typing import Any

from pytest_llmeval.files import as_text, excerpt, plain
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score

REGEX_SECONDS = 5.0


class Equals(Metric, frozen=True):
    """The output is `value`, or else the case's `expected`. Space at its ends is ignored."""

    value: Any = None
    requires = ("expected",)

    def measure(self, sample: Sample) -> bool | Score:
        wanted = sample.get("expected") if self.value is None else self.value
        if wanted is None:
            sample.require("expected")
        if isinstance(wanted, str) or isinstance(sample.output, str):
            same = sample.text.strip() == as_text(wanted).strip()
        else:
            same = plain(sample.output) == plain(wanted)
        return same or _miss(f"expected {excerpt(wanted, 60)!r}, got {excerpt(sample.text, 60)!r}")


class Contains(Metric, frozen=True):
    """The output contains `value`, or else the case's `expected`. Of a list it needs every item."""

    value: Any = None
    requires = ("expected",)

    def measure(self, sample: Sample) -> bool | Score:
        wanted = sample.require("expected") if self.value is None else self.value
        parts = [as_text(p) for p in (wanted if isinstance(wanted, list | tuple) else [wanted])]
        if not parts or not all(parts):
            raise CannotScore("every output contains empty text. Give the text to look for.")
        text = sample.text
        lacking = [repr(excerpt(part, 60)) for part in parts if part not in text]
        return not lacking or _miss(f"does not contain {', '.join(lacking)}")


class Matches(Metric, frozen=True):
    """The regular expression `pattern`, or else the case's `expected`, is found in the output."""

    pattern: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern is not None:
            _compiled(self.pattern)

    def measure(self, sample: Sample) -> bool | Score:
        pattern = _compiled(sample.require("expected") if self.pattern is None else self.pattern)
        try:
            found = pattern.search(sample.text, timeout=REGEX_SECONDS, concurrent=False)
        except TimeoutError:
            raise CannotScore(
                f"the pattern timed out after {REGEX_SECONDS:g} s. Remove its nested repeats."
            ) from None
        return bool(found) or _miss(f"nothing matches {pattern.pattern}")


@lru_cache(maxsize=1024)
def _compiled(pattern: str | re.Pattern[str]) -> Any:
    import regex  # unlike `re`, it can give up on a pattern that backtracks without end

    if isinstance(pattern, re.Pattern):
        names = ("ASCII", "IGNORECASE", "MULTILINE", "DOTALL", "VERBOSE")
        flags = sum(getattr(regex, name) for name in names if pattern.flags & getattr(re, name))
        return regex.compile(pattern.pattern, flags)
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise CannotScore(f"{pattern!r} is not a regular expression: {error}.") from None


def _miss(reason: str) -> Score:
    return Score(0.0, "miss", reason)

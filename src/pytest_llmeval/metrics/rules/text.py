"""Checks on an output's text."""

from collections.abc import Iterator
from typing import ClassVar

from msgspec import UNSET

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import (
    LETTER,
    UNSPACED,
    compiled,
    given_pattern,
    listed,
    miss,
    normalized,
    nothing_in,
    quoted,
    texts,
    wanted,
)
from pytest_llmeval.metrics.rules.json_values import canonical, parsed, strings
from pytest_llmeval.metrics.rules.time_limits import search
from pytest_llmeval.metrics.rules.wording import plain_typography, whole


class _Text(RuleCheck, frozen=True, kw_only=True):
    ignore_case: bool = False
    ignore_spacing: bool = False  # any run of white space equals one space
    ignore_typography: bool = True  # a curly quote equals a straight one, and so on
    requires: ClassVar[tuple[str, ...]] = ("expected",)
    revision = 1

    def _form(self, text: str, *, typography: bool = False) -> str:
        if self.ignore_typography and not typography:
            text = plain_typography(text)
        text = normalized(text.casefold() if self.ignore_case else text)
        return " ".join(text.split()) if self.ignore_spacing else text

    def _pairs(self, text: str, parts: list[str]) -> Iterator[tuple[str, str]]:
        """The text and each part, in the form in which they are compared."""
        forms: dict[bool, str] = {}
        for part in parts:
            # Whoever looks for a dash alone means that dash.
            marks = not any(map(str.isalnum, part))
            if marks not in forms:
                forms[marks] = self._form(text, typography=marks)
            yield forms[marks], texts(self._form(part, typography=marks))[0]

    def _equal(self, sample: Sample, value: object) -> bool:
        if sample.output is None:  # no output is not an empty one
            return False
        if not isinstance(value, str) and not isinstance(found := parsed(sample), Score):
            return canonical(found) == canonical(plain(value))
        return self._form(sample.text.strip()) == self._form(as_text(value).strip())


class _Compared(_Text, frozen=True):
    value: object = UNSET


class Equals(_Compared, frozen=True):
    """The output is `value`, or else the case's `expected`. Space at its ends is ignored.

    A value that is not text is compared as JSON, so the order of keys does not matter. None is
    null.
    """

    def measure(self, sample: Sample) -> bool | Score:
        # Unlike other checks, it may expect an empty text, or be given None.
        if (value := self.value) is UNSET and (value := sample.get("expected")) is None:
            sample.require("expected")
        if value is None and sample.output is None:
            return True
        return self._equal(sample, value) or miss(
            f"expected {quoted(value)}, got {quoted(sample.text)}"
        )


class EqualsAny(_Compared, frozen=True):
    """The output is one of the answers in `value`, or else in the case's `expected`."""

    def measure(self, sample: Sample) -> bool | Score:
        answers = listed(wanted(self.value, sample))
        return any(self._equal(sample, answer) for answer in answers) or miss(
            f"expected one of {quoted(answers)}, got {quoted(sample.text)}"
        )


class _Search(_Compared, frozen=True, kw_only=True):
    whole_words: bool = False

    def _found(self, value: object, sample: Sample) -> dict[str, bool]:
        text, parts = sample.text, texts(wanted(value, sample))
        if "\\" in text:  # JSON has escaped something
            text = "\0".join([text, *strings(parsed(Sample(text, sample.case), fenced=True))])
        pairs = zip(parts, self._pairs(text, parts), strict=True)
        return {part: self._holds(*pair) for part, pair in pairs}

    def _holds(self, text: str, part: str) -> bool:
        if part not in text or not self.whole_words:
            return part in text
        return bool(search(f"(?V1){whole(part)}", text))


def _named(found: dict[str, bool], present: bool) -> str:
    return ", ".join([quoted(part) for part in found if found[part] is present][:10])


class Contains(_Search, frozen=True):
    """The output contains `value`, or else the case's `expected`. Of a list it needs every item.

    With `whole_words`, "18" is not found in "118", "18.5" or "-18", nor "can" in "can't".
    """

    def measure(self, sample: Sample) -> bool | Score:
        found = self._found(self.value, sample)
        return all(found.values()) or miss(f"does not contain {_named(found, False)}")


class ContainsAny(_Search, frozen=True):
    """The output contains at least one item of `value`, or else of the case's `expected`."""

    def measure(self, sample: Sample) -> bool | Score:
        found = self._found(self.value, sample)
        return any(found.values()) or miss(f"contains none of {_named(found, False)}")


class ContainsNone(_Search, frozen=True):
    """The output contains no item of `value`. An empty output misses."""

    value: object
    requires = ()

    def measure(self, sample: Sample) -> bool | Score:
        all_turns = (
            Sample(sample.reading.said, sample.case) if sample.reading.messages[1:] else sample
        )
        found = self._found(texts(self.value), all_turns)
        if any(found.values()):
            return miss(f"contains {_named(found, True)}")
        return nothing_in(sample) or True


class StartsWith(_Compared, frozen=True):
    """The output starts with `value`, or else the case's `expected`. Of a list, any item will do.

    Space before it is ignored.
    """

    def measure(self, sample: Sample) -> bool | Score:
        value = wanted(self.value, sample)
        pairs = list(self._pairs(sample.text.lstrip(), [part.lstrip() for part in texts(value)]))
        return any(text.startswith(part) for text, part in pairs) or miss(
            f"does not start with {quoted(value)}"
        )


class EndsWith(_Compared, frozen=True):
    """The output ends with `value`, or else the case's `expected`. Of a list, any item will do.

    Space after it is ignored.
    """

    def measure(self, sample: Sample) -> bool | Score:
        value = wanted(self.value, sample)
        pairs = list(self._pairs(sample.text.rstrip(), [part.rstrip() for part in texts(value)]))
        return any(text.endswith(part) for text, part in pairs) or miss(
            f"does not end with {quoted(value)}"
        )


class Matches(RuleCheck, frozen=True):
    """The regular expression `pattern`, or else the case's `expected`, is found in the output.

    Flags go in the pattern, as in `(?i)refund`. A search that takes over 5 s is an error.
    """

    pattern: object = UNSET
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern not in (UNSET, None):
            given_pattern(self.pattern)

    def measure(self, sample: Sample) -> bool | Score:
        pattern = given_pattern(wanted(self.pattern, sample))
        return bool(search(pattern, sample.text)) or miss(
            f"nothing matches {compiled(pattern).pattern}"
        )


class _Size(RuleCheck, frozen=True):
    max: int | None = None
    min: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max is None and (self.min or 0) <= 0:
            raise ValueError(f"{type(self).__name__}() needs max=, min= or both.")
        if self.max is not None and self.max < (self.min or 0):
            raise ValueError(f"max={self.max} is under min={self.min}. Swap them.")

    def _within(self, sample: Sample, size: int, unit: str) -> bool | Score:
        if self.max is not None and size > self.max:
            return miss(f"has {size:,} {unit}, over {self.max:,}")
        if self.min is None:
            return self.max == 0 or nothing_in(sample, of_whole=False) or True
        return size >= self.min or miss(f"has {size:,} {unit}, under {self.min:,}")


class Length(_Size, frozen=True):
    """The output has from `min` to `max` characters, or items if it is a list.

    An empty text misses, unless `min` is given as 0.
    """

    def measure(self, sample: Sample) -> bool | Score:
        if isinstance(answer := sample.reading.answer, list | tuple):
            return self._within(sample, len(answer), "items")
        return self._within(sample, len(normalized(sample.text)), "characters")


class WordCount(_Size, frozen=True):
    """The output has from `min` to `max` words.

    A word stands between spaces and holds a letter or digit. In Chinese, Japanese and Thai each
    character is one. An empty text misses, unless `min` is given as 0.
    """

    def measure(self, sample: Sample) -> bool | Score:
        word = compiled(rf"(?V1){LETTER}[^\s{UNSPACED}]*|[\p{{L}}\p{{N}}]")
        return self._within(sample, len(word.findall(sample.text)), "words")

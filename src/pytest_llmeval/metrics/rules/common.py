"""What the rule checks share: the wanted value, patterns and words."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from msgspec import UNSET

from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.outputs.reading import read

# Scripts with no spaces between words. Each of their characters counts as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"  # of a script with spaces; needs (?V1)
_WORD = rf"(?V1){LETTER}[{LETTER}\p{{M}}]*|[\p{{L}}\p{{N}}]\p{{M}}*"


def miss(reason: str) -> Score:
    return Score(0.0, "miss", reason)


def quoted(value: object) -> str:
    return repr(excerpt(value, 60))


def wanted(value: object, sample: Sample, column: str = "expected") -> Any:
    """The value that a check was given, or else the case's. None is an error."""
    if value is None:
        raise CannotScore(
            f"it was given None to compare with. Give a value, or none to use the case's {column}."
        )
    return sample.require(column) if value is UNSET else value


def nothing_in(sample: Sample, *, of_whole: bool = True) -> Score | None:
    """A miss for a blank output, on which a check of what must not be there would pass.

    With `of_whole`, a blank part of an output that is not blank is fine.
    """
    whole = of_whole and "whole" in sample.fields
    reading = read(sample.fields["whole"]) if whole else sample.reading
    if reading.text.strip() or reading.attachments or reading.tool_calls:
        return None
    return None if sample.fields.get("tool_calls") else miss("the output is empty")


def listed(value: object) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple) else [value]


def texts(value: object) -> list[str]:
    """One text or several to compare with. None may be empty, since that matches anything."""
    found = ["" if part is None else as_text(part) for part in listed(value)]
    if not found or not all(found):
        raise CannotScore("every output contains empty text. Give the text to look for.")
    return found


def leaves(value: object) -> Iterator[str]:
    """The values in a structure as texts, without its keys."""
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    elif value is not None:
        yield as_text(value)


def normalized(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    if text.isascii():
        return text
    # Ordering a run of accents takes quadratic time, so long runs are cut as Unicode advises.
    cut = compiled(r"[\p{M}\uff9e\uff9f]{30}(?=[\p{M}\uff9e\uff9f])").sub("\\g<0>\u034f", text)
    return unicodedata.normalize(form, cut)


def folded(text: str) -> str:
    return normalized(text, "NFKC").casefold()


def words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case."""
    if text.isascii():
        return re.findall(r"[a-z0-9]+", text.lower())
    found: list[str] = compiled(_WORD).findall(folded(text))
    return found


def padded(text: str) -> str:
    """Its words with a space around each, so that `in` finds only whole words in a row."""
    return f" {' '.join(words(text))} "


@lru_cache(maxsize=1024)
def compiled(pattern: str | re.Pattern[str]) -> Any:
    regex = library("regex")  # unlike `re`, it can give up on a pattern that backtracks
    if isinstance(pattern, re.Pattern):
        names = ("ASCII", "IGNORECASE", "MULTILINE", "DOTALL", "VERBOSE")
        flags = sum(getattr(regex, name) for name in names if pattern.flags & getattr(re, name))
        return regex.compile(pattern.pattern, flags)
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise CannotScore(f"{pattern!r} is not a regular expression: {error}.") from None


def given_pattern(pattern: object) -> Any:
    """A user's pattern, compiled."""
    if not (isinstance(text := getattr(pattern, "pattern", pattern), str) and text):
        raise CannotScore(f"the pattern is {pattern!r:.60}. Give a regular expression.")
    return compiled(pattern)

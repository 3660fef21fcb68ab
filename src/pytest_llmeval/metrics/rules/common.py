"""What the rule checks share: their libraries, the wanted value, patterns and words."""

import importlib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.models.gateway import active
from pytest_llmeval.runs.context import everyone

REGEX_SECONDS = 5.0
# Scripts with no spaces between words. Each of their characters counts as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"  # of a script with spaces; needs (?V1)
_WORD = rf"(?V1){LETTER}[{LETTER}\p{{M}}]*|[\p{{L}}\p{{N}}]\p{{M}}*"


@cache
def library(module: str, extra: str | None = None) -> Any:
    """Import on first use, without counting the time as any case's latency."""
    try:
        with everyone:
            return importlib.import_module(module)
    except ModuleNotFoundError:
        if extra is None:
            raise
        raise CannotScore(
            f'{module} is not installed. In a clone of llmeval, run: pip install ".[{extra}]"'
        ) from None


def miss(reason: str) -> Score:
    return Score(0.0, "miss", reason)


def quoted(value: Any) -> str:
    return repr(excerpt(value, 60))


def wanted(value: Any, sample: Sample) -> Any:
    """The value that a check was given, or else the case's `expected`."""
    return sample.require("expected") if value is None else value


def listed(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple) else [value]


def texts(value: Any) -> list[str]:
    """One text or several to compare with. None may be empty, since that matches anything."""
    found = [as_text(part) for part in listed(value)]
    if not found or not all(found):
        raise CannotScore("every output contains empty text. Give the text to look for.")
    return found


def leaves(value: Any) -> Iterator[str]:
    """The values in a structure as texts, without its keys."""
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    elif value is not None:
        yield as_text(value)


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case."""
    if text.isascii():
        return re.findall(r"[a-z0-9]+", text.lower())
    found: list[str] = compiled(_WORD).findall(folded(text))
    return found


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


def search(pattern: str | re.Pattern[str], text: str) -> Any:
    """The first match of a user's pattern, within a time limit."""
    # Letting other threads run slows a search, so only one that proves long does it.
    with suppress(TimeoutError):
        return compiled(pattern).search(text, timeout=0.01, concurrent=False)
    seconds = REGEX_SECONDS
    with suppress(LlmevalError):  # outside a run there is no policy
        seconds = min(seconds, active().settings.timeout)
    try:
        return compiled(pattern).search(text, timeout=seconds, concurrent=True)
    except TimeoutError:
        raise CannotScore(
            f"the pattern timed out after {seconds:g} s. Remove its nested repeats."
        ) from None

"""Text without what changes by itself, and a prompt's lines without what was put into them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from pytest_llmeval.files import as_text, digest, excerpt

HOLE = "{…}"
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_WEEKDAY = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}})?|{_MONTH},? \d{{4}}"
    rf"|{_MONTH} {_DAY}(?: {_TIME})?(?:,? \d{{4}})?"
)
_VOLATILE = re.compile(
    r"(?<![^\W_])(?:"
    r"(?P<id>[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}|\d{10,}(?:\.\d+)?"
    r"|0x[\da-f]{6,}|(?=[a-f]{0,64}\d)[\da-f]{8,}|(?=[a-zA-Z]{0,64}\d)[\da-zA-Z]{20,})"
    rf"|(?P<date>(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? | at ){_TIME})?(?:,? \(?{_WEEKDAY}\)?)?"
    rf"|(?<=[Tt]oday is ){_WEEKDAY})"
    rf"|(?P<time>{_TIME})"
    r")(?![^\W_])"
)
_MAY_VARY = re.compile(r"\d|oday is ")
_AROUND_A_WORD = "\"'`.,;:()[]{}<>*"


def steady(text: str) -> str:
    """A baseline's trials are all of one day and process, so they cannot show that these vary."""
    if not _MAY_VARY.search(text):
        return text
    return _VOLATILE.sub(lambda found: f"<{found.lastgroup}>", text)


def steady_arguments(arguments: Any, given: str) -> tuple[str, str | None]:
    """As text, and a hash by which to know the same ones again.

    They have none with a date or id that is not in `given`: that may be today's, or a wrong one.
    """
    text = _sorted(arguments)
    foreign = [m[0] for m in _VOLATILE.finditer(text) if m[0] not in given]
    shown = _VOLATILE.sub(lambda m: f"<{'' if m[0] in foreign else 'given '}{m.lastgroup}>", text)
    return shown, None if foreign else digest(text.encode(), 6)


def hashed(value: Any) -> str:
    return digest(steady(_sorted(value)).encode(), 6)


def shortened(value: Any, length: int) -> str:
    """Its start, with a hash of the whole where that is longer."""
    text = " ".join(steady(_sorted(value)).split())
    return text if len(text) <= length else f"{excerpt(text, length - 8)} #{hashed(text)}"


def _sorted(value: Any) -> str:
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=0).decode()


@lru_cache(256)  # a system prompt comes with every case
def lines_of(text: str) -> tuple[str, ...]:
    return tuple(steady(" ".join(words)) for line in text.splitlines() if (words := line.split()))


@lru_cache(1024)
def words_of(line: str) -> tuple[str, ...]:
    """Each character of a script that has no spaces is one."""
    return tuple(re.findall(r"[\u2e80-\ud7ff]|[^\W_\u2e80-\ud7ff]+", line))


def leaves(value: Any) -> Iterator[str]:
    """Every text and number in a value, also in text that is JSON."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield (text := as_text(value))
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from leaves(msgspec.json.decode(text))


class Inserted:
    """Texts that may have been put into a prompt."""

    def __init__(self) -> None:
        self._all: set[str] = set()
        # Those too long to be in a line by chance, each under its longest word.
        self._phrases: dict[str, list[str]] = defaultdict(list)

    def add(self, value: Any) -> None:
        for line in (line for text in leaves(value) for line in lines_of(text)):
            if line not in self._all and len(line.encode()) >= (8 if " " in line else 16):
                self._phrases[max(words_of(line), key=len, default="")].append(line)
            self._all.add(line)

    def blanked(self, line: str) -> str:
        """The line, with a hole for each of them."""
        if line in self._all:
            return HOLE
        shared = self._phrases.keys() & words_of(line) if self._phrases else ()
        if found := [p for word in shared for p in self._phrases[word] if p in line]:
            for phrase in sorted(found, key=lambda phrase: (-len(phrase), phrase)):
                line = line.replace(phrase, HOLE)
            return " ".join(HOLE if self._has(word) else word for word in line.split())
        label, colon, value = line.rpartition(": ")
        return f"{label}: {HOLE}" if colon and self._has(value) else line

    def _has(self, word: str) -> bool:
        return word in self._all or word.strip(_AROUND_A_WORD) in self._all

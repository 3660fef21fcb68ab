"""Keeps keys out of everything that is stored or shown."""

import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.files import to_json

T = TypeVar("T")
MASK = "[masked]"
_SECRET_NAME = re.compile(
    r"((^|_)(API_?KEY|(ACCESS|SECRET|PRIVATE)_KEY|TOKEN|SECRET)|PASSWORD)$", re.I
)
_KEY_PREFIXES = ("sk-", "xai-", "gsk_", "ghp_", "ghs_", "github_pat_", "AIza", "hf_", "xoxb-")
_KEY_SHAPE = re.compile(rf"\b(?:{'|'.join(_KEY_PREFIXES)})(?=[\w-]*\d)[\w-]{{20,}}")
_IDENTITY = {"test", "case", "metric", "outcome", "status", "fingerprint"}
_CONTENT = {"input", "output", "expected", "metadata", "fields"}  # where a number may be the user's
_TELLING = 6  # characters: less of a secret, or a shorter number, gives little away
_LONGEST_EXCERPT = 2000
_LONG_KEY = 20  # characters: under that, a variable such as SORT_KEY holds an ordinary word


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def pattern_problem(pattern: str) -> str | None:
    """Why a user's pattern cannot serve as a mask, with the remedy."""
    try:
        matches_nothing = re.compile(pattern).fullmatch("")
    except (re.error, OverflowError, RecursionError) as error:
        return f"is no regular expression: {error}. Write it in single quotes, as Python reads it."
    return "matches empty text. Make it match at least one character." if matches_nothing else None


class Masker:
    """Masks the environment's secrets, keys that it is told of, and text shaped like a key."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self._needles = tuple(map(str.encode, _KEY_PREFIXES))
        self._patterns = list(map(re.compile, patterns))
        self._lock = threading.Lock()
        for name, value in os.environ.items():
            if names_a_secret(name) or (name.upper().endswith("_KEY") and len(value) >= _LONG_KEY):
                self.add(value)
            if "@" in value and (login := re.match(r"[\w+.-]+://[^:/]*:([^/]+)@", value)):
                self.add(login[1])

    def add(self, secret: str) -> None:
        secret = secret.strip()
        # Stand-ins such as "unused" or "ollama" are ordinary words that outputs may hold.
        if len(secret) < (16 if secret.isalpha() else 8) or secret in self._secrets:
            return
        # Reasons and errors quote text as Python or JSON writes it, and on one line.
        quoted = repr(secret)[1:-1], to_json(secret)[1:-1].decode()
        spellings = {secret, " ".join(secret.split()), *quoted}
        with self._lock:
            self._needles += tuple({to_json(text[:_TELLING])[1:-1] for text in spellings})
            self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)

    def text(self, text: str) -> str:
        return self._masked(text)  # type: ignore[no-any-return]

    def record(self, record: T) -> tuple[T, bytes]:
        """A masked record and its JSON."""
        data = to_json(record)
        if self._patterns or any(map(data.__contains__, self._needles)):
            data = to_json(self._masked(msgspec.json.decode(data)))
            record = msgspec.json.decode(data, type=type(record))
        return record, data

    def _masked(self, value: Any) -> Any:
        """A reason may quote a secret that was cut short, which only the whole one identifies."""
        wholes, cut = set(self._secrets), False

        def note(match: re.Match[str]) -> str:
            wholes.add(match[0])
            return MASK

        def hide_whole(text: str) -> str:
            nonlocal cut
            cut = cut or "…" in text or "..." in text
            for secret in self._secrets:
                text = text.replace(secret, MASK)
            for pattern in (_KEY_SHAPE, *self._patterns):
                text = pattern.sub(note, text)
            return text

        value = _walk(value, hide_whole)
        return _walk(value, _Remnants(wholes).hide) if cut and wholes else value


class _Remnants:
    """The start of a secret before an ellipsis, and the end of one after it."""

    def __init__(self, wholes: set[str]) -> None:
        self._longest = min(max(map(len, wholes)), _LONGEST_EXCERPT)
        self._starts, self._ends = sorted(wholes), sorted(whole[::-1] for whole in wholes)

    def hide(self, text: str) -> str:
        pieces = re.split(r"(…|\.\.\.)", text)
        for n in range(1, len(pieces), 2):
            if size := self._overlap(pieces[n - 1], self._starts):
                pieces[n - 1] = pieces[n - 1][:-size] + MASK
            if size := self._overlap(pieces[n + 1][::-1], self._ends):
                pieces[n + 1] = MASK + pieces[n + 1][size:]
        return "".join(pieces)

    def _overlap(self, text: str, wholes: list[str]) -> int:
        """The length of the longest end of `text` with which one of the sorted `wholes` begins."""
        for size in range(min(len(text), self._longest), _TELLING - 1, -1):
            place = bisect_left(wholes, end := text[-size:])
            if place < len(wholes) and wholes[place].startswith(end):
                return size
        return 0


def _walk(
    value: Any, hide: Callable[[str], str], identity: bool = True, content: bool = False
) -> Any:
    if isinstance(value, str):
        return hide(value)
    if isinstance(value, list):
        return [_walk(item, hide, identity, content) for item in value]
    if isinstance(value, dict):
        return {
            key if identity else hide(key): item
            if identity and key in _IDENTITY
            else _walk(
                item,
                hide,
                identity and key in ("scores", "usage", "judge_usage"),
                content or key in _CONTENT,
            )
            for key, item in value.items()
        }
    if content and isinstance(value, int) and len(digits := str(value)) >= _TELLING:
        return value if (masked := hide(digits)) == digits else masked
    return value

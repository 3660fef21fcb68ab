"""Keeps keys out of everything that is stored or shown."""

import os
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.files import to_json

T = TypeVar("T")
MASK = "[masked]"
_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|ACCESS_KEY|SECRET_KEY|TOKEN|SECRET|PASSWORD)$", re.I)
_KEY_PREFIXES = ("sk-", "xai-", "gsk_", "ghp_", "ghs_", "github_pat_", "AIza", "hf_", "xoxb-")
_KEY_SHAPE = re.compile(rf"\b(?:{'|'.join(_KEY_PREFIXES)})(?=[\w-]*\d)[\w-]{{20,}}")
_IDENTITY = {"test", "case", "metric", "outcome", "status", "fingerprint"}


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
        for name, value in os.environ.items():
            if names_a_secret(name):
                self.add(value)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        # Stand-ins such as "unused" or "ollama" are ordinary words that outputs may hold.
        if len(secret) >= (16 if secret.isalpha() else 8) and secret not in self._secrets:
            self._secrets = sorted([*self._secrets, secret], key=len, reverse=True)
            self._needles += (to_json(secret)[1:-1],)

    def add_patterns(self, patterns: Iterable[str]) -> None:
        self._patterns += map(re.compile, patterns)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for pattern in (_KEY_SHAPE, *self._patterns):
            text = pattern.sub(MASK, text)
        return text

    def record(self, record: T) -> tuple[T, bytes]:
        """A masked record and its JSON."""
        data = to_json(record)
        if self._patterns or any(map(data.__contains__, self._needles)):
            data = to_json(self._walk(msgspec.json.decode(data)))
            record = msgspec.json.decode(data, type=type(record))
        return record, data

    def _walk(self, value: Any, identity: bool = True) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._walk(item, identity) for item in value]
        if isinstance(value, dict):
            return {
                key if identity else self.text(key): item
                if identity and key in _IDENTITY
                else self._walk(item, identity and key in ("scores", "usage", "judge_usage"))
                for key, item in value.items()
            }
        return value

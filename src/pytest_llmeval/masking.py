"""Keeps keys out of everything that is stored or shown."""

import os
import re
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.outputs.attachments import REFERENCE, is_encoded

T = TypeVar("T")
MASK = "[masked]"
_SECRET_NAME = re.compile(
    r"((^|_)(API_?KEY|(ACCESS|SECRET|PRIVATE)_KEY|TOKEN|SECRET|AUTHORIZATION|COOKIE)|PASSWORD)$",
    re.I,
)
_KEY_PREFIXES = (
    *("sk-", "xai-", "gsk_", "AIza", "hf_", "github_pat_", "glpat-", "npm_", "pypi-"),
    *(f"gh{kind}_" for kind in "pousr"),
    *(f"xox{kind}-" for kind in "abprs"),
    *(f"{kind}_{mode}_" for kind in ("sk", "rk") for mode in ("live", "test")),
)
_AWS_PREFIXES = ("AKIA", "ASIA")
KEY_SHAPE = (
    rf"(?:(?:{'|'.join(_KEY_PREFIXES)})[\w-]{{20,}}+|(?:{'|'.join(_AWS_PREFIXES)})[A-Z\d]{{16}}\b)"
)
# LangSmith's and Langfuse's. KEY_SHAPE lacks them, since it decides the results of NoSecrets.
_TRACING_PREFIXES = ("lsv2_", "ls__", "pk-lf-")
_KEY = re.compile(
    r"(?:\b|(?<=\\[nrt]))"  # in a repr or JSON, a line break ends with a letter
    r"(?=[\w-]{0,200}\d)"  # a long word is no key without a digit
    rf"(?:{KEY_SHAPE}|(?:{'|'.join(_TRACING_PREFIXES)})[\w-]{{20,}}+)"
)
# `api_key='…'` or `"api_key": "…"`, as a repr or JSON writes it, and a quick test for it.
_ASSIGNED = re.compile(r"""(?<![\w-])([\w-]+)["']? ?[:=] ?["']((?:Bearer )?[^\s"'\\]{8,})["']""")
_NAME_END = "(?:key|token|secret|password|authorization|cookie)"
_NAMED = re.compile(rf"""{_NAME_END}\\?["']? ?[:=] ?\\?["']""".encode())
_UNFINISHED = re.compile(rf"""{_NAME_END}["']? ?(?:[:=] ?(?:["']Bearer ?)?)?\Z""", re.I)
_IDENTITY = {"test", "case", "metric", "outcome", "status", "fingerprint"}
_CONTENT = {"input", "output", "expected", "metadata", "fields"}  # where a number may be the user's
_TELLING = 6  # characters: less of a secret, or a shorter number, gives little away
_SHORTEST_CREDENTIAL = 4  # characters: "x" or "1" guards nothing, and stands in most texts
_LONGEST_EXCERPT = 2000
_LONG_KEY = 20  # characters: under that, a variable such as SORT_KEY holds an ordinary word
_REMEMBERED = 64  # values found by their field's name: each case may bring a token of its own


def names_a_secret(name: str) -> bool:
    """Whether a field or argument holds a credential. A bare `token` is as often text."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)
    return name != "token" and bool(_SECRET_NAME.search(words))


def ends_before_a_secret(text: str) -> bool:
    """As `api_key: ` does, without which the value after it would not be known for one."""
    return bool(_UNFINISHED.search(text[-40:]))


def _is_distinctive(secret: str) -> bool:
    """Stand-ins such as "unused" or "ollama" are ordinary words that outputs may hold."""
    return len(secret) >= (16 if secret.isalpha() else 8) and secret != MASK


def pattern_problem(pattern: str) -> str | None:
    """Why a user's pattern cannot serve as a mask, with the remedy."""
    try:
        matches_nothing = re.compile(pattern).fullmatch("")
    except (re.error, OverflowError, RecursionError) as error:
        return f"is no regular expression: {error}. Write it in single quotes, as Python reads it."
    return "matches empty text. Make it match at least one character." if matches_nothing else None


class Masker:
    """Masks the environment's secrets, fields named like one, and text shaped like a key."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._patterns = list(map(re.compile, patterns))
        self._given: set[str] = set()
        self._found: deque[str] = deque(maxlen=_REMEMBERED)
        self._lock = threading.Lock()
        self._index()
        self.read_environment()

    def read_environment(self) -> None:
        for name, value in list(os.environ.items()):
            self._add_variable(name, value)

    @contextmanager
    def following_environment(self) -> Iterator[None]:
        """Learn each variable as it is set: a fixture or `patch.dict` soon takes it back."""
        put = os.putenv

        def put_and_learn(name: Any, value: Any, /) -> None:
            put(name, value)
            self._add_variable(os.fsdecode(name), os.fsdecode(value))

        self.read_environment()
        os.putenv = put_and_learn
        try:
            yield
        finally:
            os.putenv = put

    def _add_variable(self, name: str, value: str) -> None:
        if _SECRET_NAME.search(name) or (name.upper().endswith("_KEY") and len(value) >= _LONG_KEY):
            self.add(value)
        if "@" in value and (login := re.match(r"[\w+.-]+://[^:/]*:([^/]+)@", value)):
            self.add(login[1])

    def add(self, secret: str) -> None:
        self._learn(secret.strip(), self._given.add)

    def add_credential(self, secret: str) -> None:
        """Known to be sent as one, so masked even if it looks ordinary: then as a whole word."""
        if _is_distinctive(secret):
            self.add(secret)
        elif len(secret) >= _SHORTEST_CREDENTIAL and secret not in MASK:
            # In a stream's text or a URL, the character before it may be escaped.
            word = re.compile(rf"(?:(?<!\w)|(?<=\\[nrt])|(?<=%\w\w)){re.escape(secret)}(?!\w)")
            with self._lock:
                if word not in self._patterns:
                    self._patterns = [*self._patterns, word]

    def masks_across_spaces(self) -> bool:
        """Whether a text that is cut at white space may be cut inside something to mask."""
        return bool(self._patterns) or any(len(secret.split()) > 1 for secret in self._secrets)

    def secrets(self) -> list[str]:
        """For another process that is handed what this one made."""
        with self._lock:
            return [*self._given, *self._found]

    def _learn(self, secret: str, keep: Callable[[str], None]) -> None:
        if _is_distinctive(secret):
            with self._lock:
                if secret not in self._given and secret not in self._found:
                    keep(secret)
                    self._index()

    def _index(self) -> None:
        # Reasons and errors quote text as Python or JSON writes it, and on one line.
        spellings = {
            text
            for s in (*self._given, *self._found)
            for text in (s, " ".join(s.split()), repr(s)[1:-1], to_json(s)[1:-1].decode())
        }
        self._secrets = sorted(spellings, key=len, reverse=True)
        starts = {to_json(text[:_TELLING])[1:-1] for text in spellings}
        prefixes = _KEY_PREFIXES + _AWS_PREFIXES + _TRACING_PREFIXES
        self._needles = (*map(str.encode, prefixes), *starts)

    def text(self, text: str) -> str:
        return self.value(text)

    def value(self, value: T) -> T:
        """Text, or lists, tuples and dicts of it. With nothing to mask, the very same object."""
        return self._masked(value) if self._may_hold_one(to_json(value)) else value

    def record(self, record: T) -> tuple[T, bytes]:
        """A masked record and its JSON."""
        data = to_json(record)
        if self._may_hold_one(data):
            data = to_json(self._masked(msgspec.json.decode(data)))
            record = msgspec.json.decode(data, type=type(record))
        return record, data

    def _may_hold_one(self, data: bytes) -> bool:
        found = self._patterns or any(map(data.__contains__, self._needles))
        return bool(found or _NAMED.search(data.lower()))

    def _learn_named(self, value: Any) -> None:
        """What stands under a credential's name is a secret wherever else it appears."""
        named: Iterable[tuple[Any, Any]] = ()
        if isinstance(value, str):
            named = _ASSIGNED.findall(value) if _NAMED.search(to_json(value.lower())) else ()
        elif isinstance(value, dict | list | tuple):
            named = value.items() if isinstance(value, dict) else ()
            for item in value.values() if isinstance(value, dict) else value:
                self._learn_named(item)
        for name, item in named:
            if name == "authentication" and isinstance(item, dict):  # as in Azure's data sources
                self._learn_named({"api_key": item.get("key")})
            if isinstance(item, str) and names_a_secret(str(name)):
                secret = item.removeprefix("Bearer ")
                if re.fullmatch(r"\S*\d\S*|\S{20,}", secret):  # and not a word such as not_set
                    self._learn(secret, self._found.append)

    def _masked(self, value: T) -> T:
        """A reason may quote a secret that was cut short, which only the whole one identifies."""
        self._learn_named(value)
        wholes, cut = set(self._secrets), False

        def note(match: re.Match[str]) -> str:
            wholes.add(match[0])
            return MASK

        def hide_whole(text: str) -> str:
            nonlocal cut
            cut = cut or "…" in text or "..." in text
            for secret in self._secrets:
                text = text.replace(secret, MASK)
            for pattern in (_KEY, *self._patterns):
                text = pattern.sub(note, text)
            return text

        value = _walk(value, hide_whole)
        if cut and wholes:
            value = _walk(value, _Remnants(wholes).hide)
        return value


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


def _walk(value: Any, hide: Callable[[str], str], place: str = "record") -> Any:
    """`place` is `record` among a result's own fields, and `trace` or `other` below them.

    Within those, what the user gave or got is `traced` or `content`.
    """
    if isinstance(value, str):  # base64 may by chance hold the shape of a key
        return value if is_encoded(value) or REFERENCE.fullmatch(value) else hide(value)
    if isinstance(value, list | tuple):
        items = [_walk(item, hide, place) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {
            key if place == "record" else _walk(key, hide): _field(key, item, hide, place)
            for key, item in value.items()
        }
    if place in ("content", "traced") and isinstance(value, int | float) and value % 1 == 0:
        digits = str(int(value))
        return masked if len(digits) >= _TELLING and (masked := hide(digits)) != digits else value
    return value


def _field(key: Any, item: Any, hide: Callable[[str], str], place: str) -> Any:
    if place == "record" and key in _IDENTITY:
        return item
    if place == "traced" and isinstance(item, str) and names_a_secret(key):
        return MASK  # however short it is
    if place == "record" and key not in ("scores", "usage", "judge_usage"):
        place = "trace" if key == "trace" else "other"
    if key in _CONTENT or (place, key) == ("trace", "shared"):
        place = {"other": "content", "trace": "traced"}.get(place, place)
    return _walk(item, hide, place)

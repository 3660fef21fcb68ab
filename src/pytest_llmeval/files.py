"""Reading, writing, encoding and hashing, done one way throughout."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from pytest_llmeval.errors import InputError

MAX_FILE_BYTES = 2 << 30
MAX_DEPTH = 100
_MUTABLE = (list, dict, set)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.", path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.", path) from None


def decode(data: bytes, path: Path | str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8 text. Save the file as UTF-8.", path, line) from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def write_atomic(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Readers see the old file or the new one, whenever the process dies."""
    draft = path.parent / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"cannot be written ({error.strerror}). Check the folder's rights and free space.", path
    )


def plain(value: object, depth: int = 0) -> Any:
    """A copy of any value that holds only what JSON can."""
    if isinstance(value, str):
        return str.__str__(value) if value.isascii() else value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if value - value == 0 else None
    if depth >= MAX_DEPTH:
        return "…"
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=repr)
    return plain(_fields(value), depth + 1)


def snapshot(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of the lists, dicts and sets in `value`. Everything else is shared."""
    if not isinstance(value, _MUTABLE):
        return value
    copies = {} if copies is None else copies
    if id(value) not in copies:
        made = copies[id(value)] = value.copy()
        if not isinstance(made, set):
            for key in list(made) if isinstance(made, dict) else range(len(made)):
                made[key] = snapshot(made[key], copies)
    return copies[id(value)]


def _fields(value: object) -> object:
    if not isinstance(value, type):
        for method in ("model_dump", "tolist"):  # pydantic, numpy
            if hasattr(type(value), method):
                return getattr(value, method)()
    try:
        return msgspec.to_builtins(value, enc_hook=_describe)
    except (TypeError, ValueError, RecursionError):
        return _describe(value)


def _describe(value: object) -> str:
    if isinstance(value, str | Path):
        return str.__str__(str(value))
    try:
        text = repr(value)
    except Exception:  # an argument that is only traced must not fail the application
        text = object.__repr__(value)
    # An address would make equal values hash differently in each run.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def to_json(value: object, *, ordered: bool = False) -> bytes:
    """Strict JSON in UTF-8, for any value."""
    order: Literal["sorted"] | None = "sorted" if ordered else None
    try:
        return msgspec.json.encode(value, enc_hook=plain, order=order)
    except (TypeError, ValueError, RecursionError):
        return msgspec.json.encode(plain(value), order=order)


def digest(value: object, length: int = 12) -> str:
    data = value if isinstance(value, bytes) else to_json(value, ordered=True)
    return hashlib.sha256(data).hexdigest()[:length]


def file_stem(test: str) -> str:
    """A readable file name for a test's id, different for each test."""
    stem = test.replace(".py::", ".").replace("::", ".").replace("/", ".")
    safe = re.sub(r"[^\w.-]+", "-", stem).strip("-.")[:150]
    return stem if safe == stem else f"{safe}-{digest(test, 6)}"


def as_text(value: object) -> str:
    """Text as it is; anything else as JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(to_json(value), indent=0).decode()


def excerpt(value: object, length: int = 120) -> str:
    text = " ".join(as_text(value)[: length * 8].split())
    return text if len(text) <= length else text[: length - 1] + "…"

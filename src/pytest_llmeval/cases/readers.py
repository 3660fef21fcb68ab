"""Dataset files to rows. A format is one function in READERS."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.documents import parse_json
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import MAX_DEPTH, read_text

Rows = Iterator[tuple[int, Any]]  # each with the line on which it starts
MAX_LINE_CHARS = 64 << 20


def read_jsonl(path: Path) -> Rows:
    # Not splitlines(): JSON strings may hold U+2028 and its kin.
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if len(text) > MAX_LINE_CHARS:
            limit = f"the line is over the limit of {MAX_LINE_CHARS >> 20} MiB."
            raise InputError(f"{limit} Keep large inputs in files of their own.", path, line)
        if text and not text.isspace():
            row = parse_json(text, path, line)
            if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(row):
                raise InputError(f"is nested over {MAX_DEPTH} levels. Flatten it.", path, line)
            yield line, row


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        groups = (
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        )
        level = [item for group in groups for item in group]
    return bool(level)


READERS: dict[str, Callable[[Path], Rows]] = {".jsonl": read_jsonl}

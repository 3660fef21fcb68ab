"""Dataset files to rows. A format is one function in READERS."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.cases import layouts, sheets
from pytest_llmeval.cases.parquet import read_parquet
from pytest_llmeval.cases.tables import read_table
from pytest_llmeval.documents import Yaml, parse_json, too_deep
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import MAX_DEPTH, read_text

Rows = Iterator[tuple[int, Any]]  # each with the line on which it starts
MAX_LINE_CHARS = 64 << 20
_LIST_KEYS = (
    "cases",
    "tests",
    "data",
    "rows",
    "examples",
    "samples",
    "goldens",
    "items",
    "records",
)
# Dropped in silence, these would leave a weaker eval.
_UNREAD = {
    "defaultTest": "'defaultTest' is not read. Pass its checks to score(), and remove it.",
    "scenarios": "'scenarios' is not read. Write them under 'tests', where a list in 'vars' "
    "gives a case for each of its values.",
    "evaluators": layouts.EVALUATORS,
}


def read_json(path: Path) -> Rows:
    """JSON or JSONL, whichever it is: tools and people give each the other's suffix."""
    text = read_text(path)
    return _lines(text, path) if is_jsonl(text, path) else _document(text, path)


def is_jsonl(text: str, path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return bool(re.match(r"\s*+\{[^\n]*\}\s*+\{", text))
    return not re.match(r"\s*+\[(?![^\n]*\]\s*+[\[{])", text)


def _lines(content: str, path: Path) -> Rows:
    # Not splitlines(): JSON strings may hold U+2028 and its kin.
    for line, text in enumerate(content.split("\n" if "\n" in content else "\r"), 1):
        if len(text) > MAX_LINE_CHARS:
            limit = f"the line is over the limit of {MAX_LINE_CHARS >> 20} MiB."
            raise InputError(f"{limit} Keep large inputs in files of their own.", path, line)
        if text and not text.isspace() and not text.startswith(("#", "//", "```")):
            row = parse_json(text, path, line)
            if text.count("[") + text.count("{") > MAX_DEPTH and too_deep(row):
                raise InputError(f"is nested over {MAX_DEPTH} levels. Flatten it.", path, line)
            yield line, row


def _document(text: str, path: Path) -> Rows:
    data = parse_json(text, path) if text.strip() else []
    rows, key = _listed(data, path)
    if too_deep(data):
        raise InputError(f"is nested over {MAX_DEPTH} levels. Flatten it.", path)
    # The decoder gives no positions, so the rows are stepped over once more.
    skip, gap = json.JSONDecoder(strict=False).raw_decode, re.compile(r"[\s,:]*")

    def after(at: int) -> int:
        return gap.match(text, at).end()  # type: ignore[union-attr]

    at, line, lines = after(after(0) + 1) if rows else 0, 1, []
    while key is not None and rows:
        name, at = skip(text, at)
        if name == key and text[after(at)] == "[":
            at = after(after(at) + 1)
            break
        at = after(skip(text, after(at))[1])
    counted = 0
    for _ in rows:
        line, counted = line + text.count("\n", counted, at), at
        lines.append(line)
        if text[at] != "]":  # a key given twice has another list here
            at = after(skip(text, at)[1])
    return zip(lines, rows, strict=True)


def read_yaml(path: Path) -> Rows:
    document = Yaml(read_text(path), path)
    rows, key = _listed(document.data or [], path)
    place = () if key is None else (key,)
    return ((document.line(*place, index), row) for index, row in enumerate(rows))


def _listed(data: Any, path: Path) -> tuple[list[object], str | None]:
    """A file's list of cases, and the key under which it stands, if any."""
    if isinstance(data, list):
        return data, None
    for key, problem in _UNREAD.items():
        if isinstance(data, dict) and data.get(key):
            raise InputError(problem, path)
    keys = [k for k in _LIST_KEYS if isinstance(data, dict) and isinstance(data.get(k), list)]
    if len(keys) != 1:
        problem = "must hold a list of cases, at its top or under the key 'cases'."
        raise InputError(problem, path, 1)
    return data[keys[0]], keys[0]


READERS: dict[str, Callable[[Path], Rows]] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".yaml": read_yaml,
    ".yml": read_yaml,
    ".csv": read_table,
    ".tsv": read_table,
    **dict.fromkeys(sheets.SUFFIXES, sheets.read_workbook),
    ".parquet": read_parquet,
}

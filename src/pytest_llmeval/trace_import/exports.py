"""Exported files, read a record at a time."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from pytest_llmeval.cases.parquet import read_parquet
from pytest_llmeval.cases.tables import HEAD_ROWS, column_names, find_header
from pytest_llmeval.errors import InputError
from pytest_llmeval.trace_import.json_records import AHEAD, JsonRecords, Records
from pytest_llmeval.trace_import.payloads import decoded

_TABLES = (".csv", ".tsv")
_SUFFIXES = (".json", ".jsonl", ".ndjson", *_TABLES, ".parquet")
_UNDECODED = re.compile("[\udc80-\udcff]")


def files_in(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        found = (p for p in sorted(path.rglob("[!.]*")) if _suffix(p) in _SUFFIXES and p.is_file())
        # Langfuse's blob export lists its files there.
        yield from (file for file in found if file.parent.name != "manifests")


def records_in(path: Path) -> Records:
    if path.suffix.lower() == ".parquet":
        return read_parquet(path)
    return _rows(path) if _suffix(path) in _TABLES else iter(JsonRecords(_text(path), path))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text(path: Path, longest: int = AHEAD) -> Iterator[str]:
    """A file's lines, and the long ones in pieces."""
    opener, line = gzip.open if path.suffix.lower() == ".gz" else open, 1
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            while text := file.readline(longest):
                if not text.isascii() and _UNDECODED.search(text):
                    raise InputError("is not UTF-8 text. Export it as JSON in UTF-8.", path, line)
                yield text
                line += text.endswith("\n")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"cannot be unpacked ({error}). Export it again.", path, line) from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.", path) from None


def _rows(path: Path) -> Records:
    lines = _text(path, -1)
    head = list(islice(lines, HEAD_ROWS))
    delimiter, start, header = find_header("".join(head), path)
    names = column_names([str(_cell(name) or "") for name in header], path, start)
    reader = csv.reader(chain(head[start:], lines), delimiter=delimiter, strict=True)
    line, limit = start + 1, csv.field_size_limit(2**31 - 1)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and cells != header:
                if len(cells) != len(names):
                    raise csv.Error(f"the header has {len(names)} cells and this row {len(cells)}")
                yield line, dict(zip(names, map(_cell, cells), strict=True))
            line = start + reader.line_num + 1
    except csv.Error as error:
        problem = f"cannot be read as a table ({error}). Export it again, or remove this row."
        raise InputError(problem, path, line) from None
    finally:
        csv.field_size_limit(limit)


def _cell(text: str) -> object:
    """Some versions of Langfuse write each cell as JSON, and ClickHouse writes null as \\N."""
    text = text.strip()
    value = decoded(text) if text.startswith('"') else text
    return None if value in ("", "\\N") else value

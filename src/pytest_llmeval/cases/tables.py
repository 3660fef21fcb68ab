"""CSV and TSV files, as spreadsheets and people write them."""

import ast
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

from pytest_llmeval.cases.columns import USUAL, is_known, spelling
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import MAX_DEPTH, plain, read_text

HEAD_ROWS = 20  # in which the header is looked for
# For the formats that are compressed, where a small file may hold any amount.
MAX_UNPACKED, MAX_CELLS = 256 << 20, 10_000_000
_TEXTS = {"id", "input", "output", "actual_output", *USUAL["input"][0], *USUAL["input"][2]}
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
Records = Iterator[tuple[int, list[str]]]


def read_table(path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    text = read_text(path)
    limit = csv.field_size_limit(2**31 - 1)  # it belongs to the process, and is 128 KiB at first
    try:
        return iter(list(_rows(text, path)))
    finally:
        csv.field_size_limit(limit)


def _rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    delimiter, start, cells = find_header(text, path)
    padded = any(cell.startswith(" ") for cell in cells[1:])  # typed as "a, b"
    records = _records(text, path, delimiter, padded, strict=True)
    header = next((cells for line, cells in records if line == start), [])
    names = column_names(header, path, start)
    needed = max((at + 1 for at, name in enumerate(names) if name), default=0)
    trimmed = padded or any(cell != cell.strip() for cell in header[:-1])
    for line, cells in records:
        if start > 1 and cells == ["```"]:  # the end of a code block, pasted from a chat
            continue
        if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"the header has {len(names)} cells and this row {len(cells)}. Give every row all "
                f"its cells, and quote text that holds {delimiter!r} or a line break.",
                path,
                line,
            )
        if cells == header:  # files were joined
            continue
        yield line, row_of(names, [cell.strip() for cell in cells] if trimmed else cells)


def column_names(header: list[str], path: Path, line: int | None = None) -> list[str]:
    names = [cell.strip() for cell in header]
    for name in (name for name, uses in Counter(names).items() if name and uses > 1):
        raise InputError(f"the column {name!r} is there twice. Rename one.", path, line)
    return names


def row_of(names: list[str], cells: list[str]) -> dict[str, object]:
    return {
        name or f"column_{at + 1}": cell_value(name, cell)
        for at, (name, cell) in enumerate(zip(names, cells, strict=False))
        # An unnamed first column of numbers is a data frame's index.
        if name or (cell.strip() and (at or not cell.isdigit()))
    }


def find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, and the header's line and cells. Titles may stand above it."""
    best: tuple[tuple[bool, bool, int], tuple[str, int, list[str]]] | None = None
    for delimiter in "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|":
        widest = 0
        for line, cells in islice(_records(text[:65536], path, delimiter), HEAD_ROWS):
            filled = [cell.strip(' "') for cell in cells if cell.strip()]
            if len(filled) <= widest:
                continue
            known = any(map(is_known, filled))
            # The first row that is wide, or that has a usual name and is wider than all above.
            rank = (known, len(filled) > 1, -line)
            if best is None or rank > best[0]:
                best = rank, (delimiter, line, cells)
            if known:
                break
            widest = len(filled)
    return best[1] if best else (",", 1, [])


def _records(
    text: str, path: Path, delimiter: str, padded: bool = False, *, strict: bool = False
) -> Records:
    """Each row that is not blank, with the line on which it starts."""
    # Tab-separated files are often written with no quoting, so a quote there may be text.
    quoting = csv.QUOTE_NONE if strict and _is_unquoted(text, delimiter) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(text.replace("\r\n", "\n"), newline=""),
        delimiter=delimiter,
        skipinitialspace=padded,
        strict=strict,
        quoting=quoting,  # type: ignore[arg-type]
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f"cannot be read as a table ({error}). Close each quote, and double those inside."
        raise InputError(problem, path, line) from None


def _is_unquoted(text: str, delimiter: str) -> bool:
    """Whether some cell opens with a quote that ends before the cell does."""
    if delimiter != "\t" or '"' not in text:
        return False
    try:
        list(csv.reader(io.StringIO(text, newline=""), delimiter="\t", strict=True))
    except csv.Error:
        return len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1
    return False


def cell_value(column: str, cell: str) -> object:
    """Text stays text, so that 007 is not 7. An array or object, in JSON or Python, is read."""
    if not (text := cell.strip()):
        return None
    if text[0] not in "[{" or text[-1] not in "]}":
        return cell
    try:
        value = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        value = _python_value(cell)
    named_values = spelling(column) == "inputs" and isinstance(value, dict)
    if spelling(column) in _TEXTS and not (is_chat(value) or named_values):
        return cell
    return plain(value) if len(text) > MAX_DEPTH else value


def typed(value: object) -> object:
    """A database's or data frame's value, as JSONL can hold it."""
    if isinstance(value, Decimal) and value.is_finite():
        if value == int(value):
            return int(value)
        return float(value) if Decimal(str(float(value))) == value else str(value)
    return plain(value)


def is_chat(value: object) -> bool:
    if not isinstance(value, list):
        return False
    return bool(value) and all(isinstance(item, dict) and "role" in item for item in value)


def _python_value(cell: str) -> object:
    """A list or dict as pandas writes one."""
    if not re.match(r"""[\s\[{(]+['"]""", cell):
        return cell
    try:
        # numpy puts no commas between texts, and Python would join them into one.
        if re.fullmatch(rf"\s*\[(?:(?:{_STRING})[\s,]*+)++\]\s*", cell):
            return [ast.literal_eval(text) for text in re.findall(_STRING, cell)]
        return plain(ast.literal_eval(cell.strip()))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell

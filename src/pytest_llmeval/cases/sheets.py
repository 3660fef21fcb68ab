"""Excel workbooks. A sheet gives the cases that it would give as a CSV file."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.columns import is_known
from pytest_llmeval.cases.tables import HEAD_ROWS, MAX_CELLS, MAX_UNPACKED, column_names, row_of
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import read_bytes

SUFFIXES = (".xlsx", ".xlsm")
_DIGITS = 15  # that Excel keeps of a number
# A cell's attributes and content, and the start of a row. Cells that hold only a style are empty.
_CELL_OR_ROW = re.compile(
    rb"<(?:\w+:)?(?:row\b([^<>]*+)|c\b([^<>]*+)(?<!/)>((?:[^<]++|<(?!/?(?:\w+:)?c\b))*+))"
)
_ADDRESS = re.compile(rb"""\br\s*=\s*["']([A-Za-z]{0,7})(\d{1,10})""")
_FORMULA = re.compile(rb"<(?:\w+:)?f\b")
_RESULT = re.compile(rb"<(?:\w+:)?v>[^<]|<(?:\w+:)?is\b")
_TYPE = re.compile(rb"""\bt\s*=\s*["'](\w+)""")
_INDEX = re.compile(rb"<(?:\w+:)?v>(\d{1,10})")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si\b")
Grid = dict[int, list[Any]]  # the rows that are not blank, by their number


def read_workbook(path: Path, sheet: str | None = None) -> Iterator[tuple[int, dict[str, object]]]:
    import python_calamine as calamine

    data = read_bytes(path)
    try:
        _check_archive(data, path)
        book = calamine.load_workbook(io.BytesIO(data))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}", path)
        shown = [
            each.name
            for each in book.sheets_metadata
            if each.typ == calamine.SheetTypeEnum.WorkSheet
            and each.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=True)
            for name in (shown if sheet is None else [sheet])
        ]
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InputError(
            "is not a workbook that can be read: it is damaged, has a password or is in another "
            "format. Save it again as .xlsx, with no password.",
            path,
        ) from None
    grids = {each.name: grid for each in sheets if (grid := _grid(each))}
    if not grids:
        return iter(())
    name = _sheet_of_cases(grids, path)
    merged = next(each for each in sheets if each.name == name).merged_cell_ranges
    return iter(list(_rows(grids[name], merged, path)))


def _check_archive(data: bytes, path: Path) -> None:
    """calamine unpacks whatever it is given, and a failure to allocate ends the process."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
            raise _too_large(path)
        # Asking for a set number of bytes makes a part that hides its size fail its checksum.
        parts = [archive.open(part).read(part.file_size + 1) for part in archive.infolist()]
    # A text that is repeated is stored once, and calamine copies it into each of its cells.
    shared = [len(text) for part in parts for text in _SHARED_TEXT.split(part)[1:]]
    cells = size = 0
    for sheet in (part for part in parts if b"sheetData" in part):
        height = width = 0
        for row, column, attributes, content in _cells(sheet):
            height, width = max(height, row), max(width, column)
            if cells + height * width > MAX_CELLS:  # calamine holds the blank ones in memory too
                raise InputError(
                    f"a sheet reaches {_letters(width)}{height}, which is over the limit of "
                    f"{MAX_CELLS:,} cells. Clear any stray cell, or split the file.",
                    path,
                )
            kind = found[1] if (found := _TYPE.search(attributes)) else b"n"
            if kind == b"s" and (found := _INDEX.search(content)):
                size += sum(shared[int(found[1]) : int(found[1]) + 1])
                if size > MAX_UNPACKED:
                    raise _too_large(path)
            elif kind != b"str" and _FORMULA.search(content) and not _RESULT.search(content):
                raise InputError(  # calamine would give it as blank
                    f"the formula in {_letters(column)}{row} has no saved result. Open the file in "
                    "a spreadsheet program and save it.",
                    path,
                )
        cells += height * width


def _too_large(path: Path) -> InputError:
    limit = f"unpacks to over the limit of {MAX_UNPACKED >> 20} MiB."
    return InputError(f"{limit} Split it, or save it as CSV.", path)


def _cells(sheet: bytes) -> Iterator[tuple[int, int, bytes, bytes]]:
    """Each cell's row, column, attributes and content."""
    row = column = 0
    for found in _CELL_OR_ROW.finditer(sheet):
        of_row, of_cell, content = found.groups()
        address = _ADDRESS.search(of_row or of_cell or b"")
        if of_cell is None:
            row, column = int(address[2]) if address else row + 1, 0
        else:
            row, column = (int(address[2]), _number(address[1])) if address else (row, column + 1)
            yield row, column, of_cell, content


def _number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number


def _letters(column: int) -> str:
    before, last = divmod(column - 1, 26)
    return (_letters(before) if before > 0 else "") + chr(ord("A") + last)


def _grid(sheet: Any) -> Grid:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return {line: row for line, row in enumerate(rows, 1) if any(map(_is_filled, row))}


def _is_filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _known(row: list[Any]) -> int:
    return sum(isinstance(cell, str) and is_known(cell) for cell in row)


def _header(grid: Grid) -> int:
    """The first row with a usual name, or else with two cells. Titles may stand above it."""
    best, rank = next(iter(grid)), (0, 1)
    for line in list(grid)[:HEAD_ROWS]:
        known, filled = _known(grid[line]), sum(map(_is_filled, grid[line]))
        if not rank[0]:
            wins = filled >= min(rank[1], 2) if known else filled > 1 == rank[1]
        else:  # "Prompt | v2" gives way to a wider row, or to one that is nothing but names
            wins = known >= rank[0] and (filled > rank[1] or known == filled == rank[1] > rank[0])
        if wins:
            best, rank = line, (known, filled)
    return best


def _sheet_of_cases(grids: dict[str, Grid], path: Path) -> str:
    """Sheets of notes and totals are passed over, but never one that may hold cases."""
    names = [name for name, grid in grids.items() if _known(grid[_header(grid)])] or list(grids)
    if len(names) > 1:
        raise InputError(
            f"has several sheets that may hold cases: {', '.join(map(repr, names))}. "
            f'Name one, as in "{path.name}#{names[0]}".',
            path,
        )
    return names[0]


def _rows(grid: Grid, merged: list[Any], path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    start = _header(grid)
    for (top, left), (bottom, _) in merged:
        below = [line for line in range(top + 2, min(bottom + 1, max(grid)) + 1) if line in grid]
        if below and top + 1 == start:
            raise InputError(
                "the header takes several rows. Give each column one name.", path, start
            )
        for line in below if top + 1 in grid and left < len(grid[start]) else ():
            grid[line][left] = grid[top + 1][left]  # a value that is merged down holds for each row
    header = _texts(grid[start], path, start)
    names = column_names(header, path, start)
    margin = next(at for at, name in enumerate(names) if name)
    margin = next(at for at in range(margin + 1) if any(_is_filled(r[at]) for r in grid.values()))
    for line, row in grid.items():
        if line > start and (cells := _texts(row, path, line)) != header:
            yield line, row_of(names[margin:], cells[margin:])


def _texts(row: list[Any], path: Path, line: int) -> list[str]:
    texts = []
    for column, cell in enumerate(row, 1):
        try:
            texts.append(_text(cell))
        except ValueError as error:
            raise InputError(f"the cell {_letters(column)}{line} {error}", path, line) from None
    return texts


def _text(cell: Any) -> str:
    match cell:
        case str():
            # A spreadsheet does not show spaces around a value. Several lines may be code.
            return cell.replace("\r\n", "\n") if "\n" in cell.strip() else cell.strip()
        case bool():
            return str(cell).upper()
        case int() | float():
            if not abs(cell) < 10**_DIGITS:
                raise ValueError(
                    f"holds a number of over {_DIGITS} digits, which a spreadsheet rounds. "
                    "Format it as text, and enter it again."
                )
            return format(Decimal(f"{cell:.{_DIGITS}g}"), "f")
        case date() | time():
            return str(cell).removesuffix(" 00:00:00")
        case timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    raise ValueError(f"holds the error {cell.value}. Correct it.")

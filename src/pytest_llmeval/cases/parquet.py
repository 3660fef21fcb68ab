"""Parquet files. Values keep their types, as in JSON."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.columns import spelling
from pytest_llmeval.cases.tables import MAX_CELLS, MAX_UNPACKED, cell_value, column_names, typed
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes, to_json

_BATCH = 256  # rows, between which the size is checked
# Writers store these as JSON text, where their shape differs from row to row.
_STRUCTURES = ("metadata", "messages", "conversations", "turns", "inputs", "expectations")


def read_parquet(path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ModuleNotFoundError:
        problem = 'Parquet needs an extra. In a clone of llmeval, run: pip install ".[parquet]"'
        raise InputError(problem, path) from None
    try:
        # With no threads, since the process has yet to fork its workers.
        source = pyarrow.BufferReader(read_bytes(path))
        file = pyarrow.parquet.ParquetFile(source, pre_buffer=False)
        return iter(list(enumerate(_rows(file, path), 1)))
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"cannot be read as Parquet ({cause}). Write it again.", path) from None


def _rows(file: Any, path: Path) -> Iterator[dict[str, object]]:
    def check(size: int, cells: int) -> None:
        if size > MAX_UNPACKED or cells > MAX_CELLS:
            limit = f"{MAX_UNPACKED >> 20} MiB or {MAX_CELLS:,} values"
            raise InputError(f"unpacks to over the limit of {limit}. Split it.", path)

    groups = [file.metadata.row_group(n) for n in range(file.metadata.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    check(sum(c.total_uncompressed_size for c in chunks), sum(c.num_values for c in chunks))
    names, size = column_names(file.schema_arrow.names, path), 0
    for batch in file.iter_batches(_BATCH, use_threads=False):
        rows = batch.rename_columns(names).to_pylist(maps_as_pydicts="strict")
        # A text that is repeated is stored once, so the stated sizes are only the least.
        check(size := size + len(to_json(rows)), 0)
        for row in rows:
            yield {k: _value(k, v) for k, v in row.items() if not k.startswith("__index_level_")}


def _value(column: str, value: object) -> object:
    if isinstance(value, str):
        return cell_value(column, value) if spelling(column) in _STRUCTURES else value
    if isinstance(value, datetime):  # which may be pandas' subclass
        return value.isoformat()
    if isinstance(value, list) and all(isinstance(item, dict) and "role" in item for item in value):
        # Parquet gives each message the keys of all, and providers refuse the null ones.
        value = [{k: v for k, v in item.items() if v is not None} for item in value]
    return typed(value)

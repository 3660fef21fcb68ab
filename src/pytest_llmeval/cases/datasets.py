"""From what a test names (a dataset, a version, a path or rows) to checked cases."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.cases import layouts, promptfoo, sheets
from pytest_llmeval.cases.case import ROW, Case, to_case
from pytest_llmeval.cases.columns import Columns, Renamer, is_input
from pytest_llmeval.cases.files import with_files
from pytest_llmeval.cases.query import Query
from pytest_llmeval.cases.readers import READERS, Rows
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import plain
from pytest_llmeval.project import DATASETS, relative

Source = str | os.PathLike[str] | Query | Iterable[object]


@dataclass(frozen=True)
class Dataset:
    name: str  # such as "support@v2"
    path: Path | None
    cases: list[Case]
    doubtful: str | None = None  # a column taken for `expected` that may be an old answer

    def notes(self) -> list[str]:
        if self.doubtful is None:
            return []
        return [
            f"{self.name}: {self.doubtful!r} is taken as the right answer. If it is, say so with "
            f'columns={{"expected": "{self.doubtful}"}}. If it is only what an application said, '
            'use columns={"expected": None}.'
        ]


def load(source: Source, root: Path, near: Path | None = None, columns: Columns = None) -> Dataset:
    """A relative path starts at `root`, or else at `near`, the folder of the test."""
    read = _read(source, root, near, columns)
    folder = read.path.parent if read.path else near
    called = read.path or f"the {read.name} dataset"
    return replace(read, cases=[with_files(case, root, folder, called) for case in read.cases])


def _read(source: Source, root: Path, near: Path | None, columns: Columns) -> Dataset:
    if isinstance(source, str | os.PathLike):
        file, _, sheet = os.fspath(source).rpartition("#")
        if file and Path(source).suffix.lower() not in READERS:
            name, path = locate(file, root, near)
            if path.suffix.lower() not in sheets.SUFFIXES:
                raise InputError(f"is no workbook, and has no sheets. Remove '#{sheet}'.", path)
            return _dataset(f"{name}#{sheet}", sheets.read_workbook(path, sheet), path, columns)
        name, path = locate(os.fspath(source), root, near)
        return _dataset(name, READERS[path.suffix.lower()](path), path, columns)
    if isinstance(source, Query):
        return _dataset("query", enumerate(source.rows(root), 1), "the query's rows", columns)
    if type(source).__name__.endswith("DatasetDict"):
        raise InputError('a dataset with splits needs one chosen, as in dataset["test"].')
    if not isinstance(source := _frame_rows(source), Iterable) or isinstance(source, dict):
        raise InputError(f"a dataset is a name, a path or a list of dicts, not {source!r:.60}.")
    return _dataset("inline", enumerate(source, 1), "the inline dataset", columns)


def locate(source: str, root: Path, near: Path | None = None) -> tuple[str, Path]:
    home = root / DATASETS
    if Path(source).suffix.lower() in READERS:
        for folder in (root, near or root, home):
            if (path := folder / source).is_file():
                return relative(path, root), path
        raise InputError("no such dataset file. Paths start at the project's root.", root / source)
    name, _, pin = source.partition("@")
    found = versions(home / name)
    if pin:
        known = {f"v{number}": path for number, path in found.items()}
        if pin.lower() not in known:
            raise InputError(f"has no version {pin!r}. {suggestion(pin, known)}", home / name)
        return f"{name}@{pin.lower()}", known[pin.lower()]
    single = single_files(home, name)
    if len(single) + bool(found) > 1:
        raise InputError(f"more than one dataset is named {name!r}. Keep one.", single[0])
    _refuse_newer(home / name, max(found, default=-1))
    if found:
        return f"{name}@v{max(found)}", found[max(found)]
    if single:
        return name, single[0]
    if Path(source).suffix and (root / source).is_file():
        raise InputError(f"is in no format that we read. Use {', '.join(READERS)}.", root / source)
    names = [path.stem for path in home.glob("[!.]*")]
    raise InputError(
        f"no dataset is named {name!r}. {suggestion(name, names)} "
        f"A dataset is {DATASETS}/NAME.jsonl or {DATASETS}/NAME/v1.jsonl.",
        home,
    )


def versions(folder: Path) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for path in sorted(folder.glob("*")):
        match = path.suffix.lower() in READERS and re.fullmatch(r"[vV](\d+)", path.stem)
        if match and (other := found.setdefault(int(match[1]), path)) != path:
            raise InputError(f"is the same version as {other.name}. Keep one.", path)
    return found


def _refuse_newer(folder: Path, newest: int) -> None:
    """A version that cannot be read must not leave an older one to be tested in its place."""
    for path in sorted(folder.glob("[vV][0-9]*")):
        # Not copies that an editor left, such as v2.jsonl.bak, nor notes, such as v2.md.
        match = re.fullmatch(r"v(\d+)((?:\.\d+)*)(\.\w+)(?<!\.md)(?:\.txt|\.gz)?", path.name, re.I)
        if match and (int(match[1]), bool(match[2])) > (newest, False):
            raise InputError(
                f"looks like the newest version, and cannot be read as one. Save it as "
                f"v{max(int(match[1]), newest + 1)} with one of {', '.join(READERS)}, or move it.",
                path,
            )


def single_files(home: Path, name: str) -> list[Path]:
    return [path for suffix in READERS if (path := home / f"{name}{suffix}").is_file()]


def _frame_rows(frame: Any) -> Any:
    if hasattr(frame, "iter_rows"):  # polars
        return frame.iter_rows(named=True)
    if not hasattr(frame, "notna") or not hasattr(frame, "columns"):
        return frame
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise InputError("the data frame has two columns of one name. Rename one.")
    # pandas marks a blank with NaN, NA or NaT, and holds lists from Parquet as arrays.
    return map(plain, frame.astype(object).where(frame.notna(), None).to_dict("records"))


def cases_of(rows: Rows, source: Path | str, columns: Columns) -> list[Case]:
    return _dataset("", rows, source, columns).cases


def renamer_for(rows: Rows, source: Path | str, columns: Columns) -> Renamer:
    return Renamer((row for _, row in _flattened(rows, source, columns)[0]), columns, source)


def _flattened(
    rows: Rows, source: Path | str, columns: Columns
) -> tuple[list[tuple[int, Any]], bool]:
    """The rows with a value to a column, and whether they are promptfoo's."""
    listed = list(rows)
    mapped = columns.items() if isinstance(columns, ROW) else ()
    named = {str(name).partition(".")[0] for pair in mapped for name in pair}
    names = {name for _, row in listed if isinstance(row, ROW) for name in row}
    only_vars = "vars" in names - named and not any(map(is_input, names))
    theirs = only_vars or promptfoo.is_promptfoo(names)
    flat: list[tuple[int, Any]] = []
    for line, row in listed:
        try:
            if not isinstance(row, ROW):
                flat.append((line, row))
            elif theirs:
                flat += ((line, test) for test in promptfoo.tests(row))
            else:
                flat.append((line, layouts.flattened(dict(row), named)))
        except (ValueError, TypeError) as error:
            raise InputError(str(error), source, line) from None
    return flat, theirs


def _dataset(name: str, rows: Rows, source: Path | str, columns: Columns) -> Dataset:
    listed, theirs = _flattened(rows, source, columns)
    if not listed:
        raise InputError("the dataset is empty. Add at least one case.", source)
    rename = Renamer((row for _, row in listed), columns, source)
    path = source if isinstance(source, Path) else None
    if path and path.suffix.lower() in sheets.SUFFIXES and not theirs:
        rename.lower_the_rest()
    cases: dict[str, Case] = {}
    fingerprints: dict[tuple[str, str], Case] = {}
    for line, given in listed:
        row, aliases = rename(given)
        if theirs and isinstance(given, dict) and "input" not in row:
            row = row | {"input": promptfoo.variables(given)}
        case = to_case(row, source, line, aliases)
        if (first := cases.setdefault(case.id, case)) is case:
            continue
        same = f"duplicate id {case.id!r}"
        if row.get("id") in (None, ""):
            # One input may be asked with other context or checks. The later case's id says so.
            same = "duplicate input and no id"
            fingerprints.setdefault((first.id, first.fingerprint()), first)
            if (first := fingerprints.setdefault((case.id, case.fingerprint()), case)) is case:
                case = msgspec.structs.replace(case, id=f"{case.id}-{case.fingerprint()[:8]}")
                if (first := cases.setdefault(case.id, case)) is case:
                    continue
        raise InputError(
            f"{same}, as on line {first.line}. Give each case its own id.", source, line
        )
    return Dataset(name, path, list(cases.values()), rename.doubtful())

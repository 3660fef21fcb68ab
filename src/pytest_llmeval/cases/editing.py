"""New versions of a dataset, added cases, and the difference between two versions."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.columns import Columns
from pytest_llmeval.cases.datasets import load, locate, renamer_for, single_files, versions
from pytest_llmeval.cases.readers import READERS, is_jsonl
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_text, to_json, unwritable, write_atomic
from pytest_llmeval.project import DATASETS, state_folder

_JSONL = (".jsonl", ".ndjson")


@contextmanager
def one_at_a_time(root: Path) -> Iterator[None]:
    """Hold this from reading a dataset to writing it, or two commands at once may lose rows."""
    try:
        with FileLock(state_folder(root) / "datasets.lock"):
            yield
    except OSError as error:
        raise unwritable(Path(error.filename or root), error) from None


def newest(name: str, root: Path) -> Path | None:
    if not re.fullmatch(r"\w[\w .-]*(/\w[\w .-]*)*", name) or Path(name).suffix.lower() in READERS:
        raise InputError(
            f"{name!r} is no dataset's name. Give one such as support, with no version."
        )
    home = root / DATASETS
    return locate(name, root)[1] if versions(home / name) or single_files(home, name) else None


def write_next(
    name: str, root: Path, content: bytes | Iterable[bytes], suffix: str = ".jsonl"
) -> Path:
    """Write the next version. A dataset that is one file becomes v1 first."""
    folder, current = root / DATASETS / name, newest(name, root)
    if current and current.parent != folder:
        folder.mkdir(exist_ok=True)
        current.rename(folder / f"v1{current.suffix}")
    path = folder / f"v{max(versions(folder), default=0) + 1}{suffix}"
    write_atomic(path, content)
    return path


def as_jsonl(rows: Iterable[object]) -> bytes:
    return b"".join(to_json(row) + b"\n" for row in rows)


def extend(
    name: str,
    root: Path,
    rows: Iterable[dict[str, Any]],
    columns: Columns,
    *,
    in_place: bool,
    like: list[dict[str, Any]] | None = None,
) -> Path:
    """Add rows, which have our column names, to the newest version or as the next one.

    Only JSONL is changed in place: rewriting another format would lose its comments and layout.
    For rows that are too many to hold, `like` has one with each set of columns, to check instead.
    """
    current = newest(name, root)
    if like is None:
        rows = like = list(rows)
    own = _own_names(current, root, like, columns)
    added = (as_jsonl([_renamed(row, own)]) for row in rows)
    text = read_text(current) if current and current.suffix.lower() in _JSONL else None
    if current is None or text is None or not is_jsonl(text, current):
        return write_next(name, root, chain([as_jsonl(_rows_in(current))], added))
    text = re.sub(r"\r(?!\n)", "\n", text)  # the reader takes either line end, but not both
    content = chain([text.encode(), b"\n" * (bool(text) and not text.endswith("\n"))], added)
    if not in_place:
        return write_next(name, root, content)
    write_atomic(current, content)
    return current


def _rows_in(path: Path | None) -> list[Any]:
    return [row for _, row in READERS[path.suffix.lower()](path)] if path else []


def _renamed(row: dict[str, Any], own: dict[str, str]) -> dict[str, Any]:
    return {own.get(key, key): value for key, value in row.items()}


def _own_names(
    current: Path | None, root: Path, rows: list[dict[str, Any]], columns: Columns
) -> dict[str, str]:
    """The dataset's names for our columns, under which `rows` must change none of its cases."""
    old = _rows_in(current)
    own = renamer_for(enumerate(old, 1), current, columns).own_names() if current and old else {}
    if "output" in own.values():  # or an old answer would be read as, say, the expected one
        own.setdefault("output", "old_output")
    before = load(old, root, columns=columns).cases if old else []
    after = load(old + [_renamed(row, own) for row in rows], root, columns=columns).cases
    for was, now in zip(before, after, strict=False):
        if was != now and (changed := difference([was], [now]).changed):
            column = next(iter(changed[was.id]))
            problem = f"the new cases' columns would change the {column!r} of the old."
            raise InputError(f"{problem} Use --column.", current)
    return own


@dataclass
class Difference:
    added: list[str]
    removed: list[str]
    changed: dict[str, dict[str, tuple[object, object]]]  # by case and column: before and after
    unchanged: int


def difference(before: list[Case], after: list[Case]) -> Difference:
    old, new = ({case.id: case.row() for case in cases} for cases in (before, after))
    changed = {}
    for name in (name for name in new if name in old):
        pairs = {c: (old[name].get(c), new[name].get(c)) for c in old[name] | new[name]}
        # As JSON, since in Python 1 equals true.
        if edits := {
            c: p for c, p in pairs.items() if len({to_json(v, ordered=True) for v in p}) > 1
        }:
            changed[name] = edits
    added, removed = [n for n in new if n not in old], [n for n in old if n not in new]
    return Difference(added, removed, changed, len(new) - len(added) - len(changed))

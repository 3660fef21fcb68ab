"""New versions of a dataset, added cases, and the difference between two versions."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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


def write_next(name: str, root: Path, content: bytes, suffix: str = ".jsonl") -> Path:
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
    name: str, root: Path, rows: list[dict[str, Any]], columns: Columns, *, in_place: bool
) -> Path:
    """Add rows, which have our column names, to the newest version or as the next one.

    Only JSONL is changed in place: rewriting another format would lose its comments and layout.
    """
    current = newest(name, root)
    old = [row for _, row in READERS[current.suffix.lower()](current)] if current else []
    own = renamer_for(enumerate(old, 1), current, columns).own_names() if current and old else {}
    rows = [{own.get(key, key): value for key, value in row.items()} for row in rows]
    before = load(old, root, columns=columns).cases if old else []
    after = load(old + rows, root, columns=columns).cases
    if changed := difference(before, after[: len(before)]).changed:
        column = next(iter(next(iter(changed.values()))))
        problem = f"the new cases' columns would change the {column!r} of the old. Use --column."
        raise InputError(problem, current)
    text = read_text(current) if current and current.suffix.lower() in _JSONL else None
    if current is None or text is None or not is_jsonl(text, current):
        return write_next(name, root, as_jsonl(old + rows))
    text = re.sub(r"\r(?!\n)", "\n", text)  # the reader takes either line end, but not both
    content = (text + "\n" * (bool(text) and not text.endswith("\n"))).encode() + as_jsonl(rows)
    if not in_place:
        return write_next(name, root, content)
    write_atomic(current, content)
    return current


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

"""From what a test names (a dataset, a version, a path or rows) to checked cases."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.case import Case, to_case
from pytest_llmeval.cases.readers import READERS, Rows
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.project import DATASETS, relative

Source = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True)
class Dataset:
    name: str  # such as "support@v2"
    path: Path | None
    cases: list[Case]


def load(
    source: Source, root: Path, near: Path | None = None, columns: dict[str, str] | None = None
) -> Dataset:
    """A relative path starts at `root`, or else at `near`, the folder of the test."""
    if isinstance(source, str | os.PathLike):
        name, path = locate(os.fspath(source), root, near)
        return Dataset(name, path, _cases(READERS[path.suffix.lower()](path), path))
    if not isinstance(source, Iterable) or isinstance(source, dict):
        raise InputError(f"a dataset is a name, a path or a list of dicts, not {source!r:.60}.")
    return Dataset("inline", None, _cases(enumerate(source, 1), "the inline dataset"))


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
    single = [path for suffix in READERS if (path := home / f"{name}{suffix}").is_file()]
    if len(single) + bool(found) > 1:
        raise InputError(f"more than one dataset is named {name!r}. Keep one.", single[0])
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


def _cases(rows: Rows, source: Path | str) -> list[Case]:
    cases: dict[str, Case] = {}
    for line, row in rows:
        case = to_case(row, source, line)
        if (first := cases.setdefault(case.id, case)) is not case:
            same = f"duplicate id {case.id!r}" if row.get("id") else "duplicate input and no id"
            problem = f"{same}, as on line {first.line}. Give each case its own id."
            raise InputError(problem, source, line)
    if not cases:
        raise InputError("the dataset is empty. Add at least one case.", source)
    return list(cases.values())

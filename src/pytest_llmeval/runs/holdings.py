"""What each history has of this checkout's runs, noted for pytest, which opens no history."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_llmeval.files import to_json, write_atomic
from pytest_llmeval.project import HISTORY, STATE

_FOLDER = f"{STATE}/holdings"
_OWN = "default"
_MARK = ".for-"


class Holdings(msgspec.Struct):
    imported: set[str] = set()  # the runs of which it has all that their logs hold, or had it
    named: set[str] = set()


def mark_file(folder: Path, url: str) -> Path:
    """In a run's folder, it says that the run is meant for that history."""
    return folder / f"{_MARK}{_name(url)}"


def _name(url: str | None) -> str:
    # The number is too short to give a password away.
    return f"{zlib.crc32(os.fsencode(url)) >> 8:06x}" if url else _OWN


def write_holdings(root: Path, url: str | None, holdings: Holdings) -> None:
    path, data = root / _FOLDER / f"{_name(url)}.json", to_json(holdings, ordered=True)
    if not path.exists() or path.read_bytes() != data:
        write_atomic(path, data)


class Histories:
    """Every history that this checkout has used."""

    def __init__(self, root: Path) -> None:
        self._has_own = (root / HISTORY).exists()
        self._holdings: dict[str, Holdings] = {}
        for path in (root / _FOLDER).glob("*.json"):
            with suppress(ValueError):  # its runs then count as not imported
                self._holdings[path.stem] = msgspec.json.decode(path.read_bytes(), type=Holdings)

    def name(self, run: str) -> bool:
        return any(run in holdings.named for holdings in self._holdings.values())

    def await_import(self, folder: Path) -> bool:
        """Whether the log is the only copy of a run that a history is going to import."""
        meant = [path.name.removeprefix(_MARK) for path in folder.glob(f"{_MARK}*")]
        return any(
            folder.name not in self._holdings.get(history, Holdings()).imported
            for history in meant or [_OWN] * self._has_own
        )

"""Replies kept as JSONL: a run's journal, and the recordings that are committed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.documents import read_stored
from pytest_llmeval.files import file_stem, read_bytes, to_json, write_atomic
from pytest_llmeval.models.request import Asked
from pytest_llmeval.project import RECORDINGS
from pytest_llmeval.runs.log import JOURNALS, read_lines

FORMAT = 1
_PROVIDER = re.compile(rb'"request":{"provider":"(\w+)"')
SCORES = "scores-"  # how the key begins of a line that holds the scores of masked replies


class Recorded(msgspec.Struct, omit_defaults=True):
    format: int
    test: str
    case: str
    trial: int
    key: str  # of the request, without its endpoint
    reply: Any  # as `bodies` stores it
    request: Asked | None = None  # on the first of a file's lines that answer it

    @property
    def asked(self) -> str:
        """The hash of the request."""
        return self.key.partition("-")[0]


def read_journal(folder: Path) -> Iterator[Recorded]:
    return read_lines(folder, JOURNALS, Recorded)


def delete_journal(folder: Path) -> None:
    for path in folder.glob(JOURNALS):
        path.unlink()


def recording_path(root: Path, test: str) -> Path:
    return root / RECORDINGS / f"{file_stem(test or 'fixtures')}.jsonl"


def recording_files(root: Path) -> dict[Path | str, bytes]:
    return {path: read_bytes(path) for path in sorted((root / RECORDINGS).glob("*.jsonl"))}


def recorded_providers(root: Path) -> set[str]:
    files = (path.read_bytes() for path in (root / RECORDINGS).glob("*.jsonl"))
    return {name.decode() for data in files for name in _PROVIDER.findall(data)}


def read_recordings(files: dict[Path | str, bytes]) -> Iterator[Recorded]:
    for path, data in files.items():
        yield from _read(path, data)


def _read(path: Path | str, data: bytes) -> Iterator[Recorded]:
    remedy = "Delete the line, or record again with --llmeval-record."
    for line, text in enumerate(data.split(b"\n"), 1):
        if text.strip():
            yield read_stored(text, Recorded, FORMAT, path, remedy, line)


def save_recordings(root: Path, replies: Iterable[Recorded]) -> int:
    """Add to each test's file. Replies to other requests stay, such as another prompt's."""
    by_test = defaultdict(list)
    for reply in replies:
        by_test[reply.test].append(reply)
    for test, new in by_test.items():
        path = recording_path(root, test)
        old = _read(path, read_bytes(path)) if path.exists() else ()
        kept, shown = {(r.case, r.trial, r.key): r for r in (*old, *new)}, set()
        for reply in map(kept.__getitem__, sorted(kept)):
            if reply.request and (request := (reply.asked, reply.request.provider)) in shown:
                reply.request = None
            elif reply.request:
                shown.add(request)
        write_atomic(path, (to_json(kept[key]) + b"\n" for key in sorted(kept)))
    return sum(not r.key.startswith(SCORES) for new in by_test.values() for r in new)

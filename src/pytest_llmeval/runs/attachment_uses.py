"""Which stored attachments are still referred to, and by what."""

import mmap
import re
from collections.abc import Iterable
from pathlib import Path

from pytest_llmeval.files import digest, to_json, write_atomic
from pytest_llmeval.outputs.attachments import REFERENCE
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.project import ATTACHMENTS, BASELINES, DATASETS, RECORDINGS, STATE
from pytest_llmeval.runs.calibrations import CALIBRATIONS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.report import Report

_REFERENCE = re.compile(REFERENCE.pattern.encode())
_IN_HISTORY = f"{ATTACHMENTS}/in-history"  # a file of references for each run that has any
_HOLDERS = (
    *(f"{folder}/**/*" for folder in (DATASETS, BASELINES, RECORDINGS, CALIBRATIONS, _IN_HISTORY)),
    *(LABELS, f"{STATE}/*.json", "*.json"),
)


def references_in(report: Report) -> set[str]:
    encoded = map(to_json, report.results)
    return {found[0].decode() for data in encoded for found in _REFERENCE.finditer(data)}


def used_in(root: Path, files: Iterable[Path]) -> set[Path]:
    """The attachments that these files refer to."""
    references: set[bytes] = set()
    for path in files:
        if path.is_file() and path.stat().st_size:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                references.update(found[0] for found in _REFERENCE.finditer(data))
    store = Store(root)
    return {stored for name in references if (stored := store.path(name.decode()))}


def used_outside_logs(root: Path) -> set[Path]:
    return used_in(root, (path for pattern in _HOLDERS for path in root.glob(pattern)))


def history_note(root: Path, history: str, project: str, run: str) -> Path:
    """Where a history lists a run's attachments. The id may come from an imported file."""
    return root / _IN_HISTORY / digest([history, project, run], 24)


def note_uses(note: Path, report: Report) -> None:
    """Keep a run's attachments for as long as the note exists."""
    if note.parent.parent.is_dir() and (references := references_in(report)):
        write_atomic(note, "\n".join(sorted(references)).encode())

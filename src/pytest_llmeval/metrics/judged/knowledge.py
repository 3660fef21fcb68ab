"""A folder of documents, searched through an index in memory: SQLite's full-text search."""

import os
import re
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, read_text
from pytest_llmeval.metrics.rules.common import words

SUFFIXES = (
    *(".md", ".mdx", ".markdown", ".txt", ".rst", ".adoc", ".html", ".htm", ".xml"),
    *(".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml"),
)
_UNREADABLE = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".pptx", ".xlsx")
PASSAGE_CHARS = 800
MAX_BYTES = 200 << 20
# A word in more passages than this says little, and ranking them all would take most of a search.
_COMMON = 2000
_building = threading.Lock()


class Passage(NamedTuple):
    text: str
    source: str | None = None


class Folder:
    """It is read and indexed once in a run, on first use."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError("is no folder. Give FactCheck() a folder of documents.", path)
        self.path = path

    def __repr__(self) -> str:
        return "Folder()"  # fingerprints hold what it says, not where it lies

    def index(self) -> "_Index | InputError":
        with _building:
            return _index(self.path)


@cache
def _index(folder: Path) -> "_Index | InputError":
    try:
        return _Index(list(_read(folder)), folder)
    except InputError as error:  # kept, or else each case would read the folder again
        return error


class _Index:
    def __init__(self, passages: list[Passage], folder: Path) -> None:
        import sqlite3

        if not passages:
            raise InputError(
                f"holds no documents. Add files that end in {', '.join(SUFFIXES)}.", folder
            )
        self._passages, self._lock = passages, threading.Lock()
        self.fingerprint = digest([passage.text for passage in passages])
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute(
            "create virtual table texts using fts5(words, content='', tokenize=porter)"
        )
        rows = ((number, " ".join(words(passage.text))) for number, passage in enumerate(passages))
        self._db.executemany("insert into texts (rowid, words) values (?, ?)", rows)

    def search(self, query: str, count: int) -> list[Passage]:
        terms = [f'"{word}"' for word in dict.fromkeys(words(query))]
        with self._lock:
            terms = [term for term in terms if not self._is_common(term)] or terms
            ranked = "select rowid from texts where texts match ? order by rank, rowid limit ?"
            rows = self._db.execute(ranked, (" OR ".join(terms), count)) if terms else ()
            return [self._passages[number] for (number,) in rows]

    def _is_common(self, term: str) -> bool:
        beyond = "select 1 from texts where texts match ? limit 1 offset ?"
        return bool(self._db.execute(beyond, (term, _COMMON)).fetchone())


def documents(folder: Path) -> list[Path]:
    """The files in a folder that are not hidden, in order."""
    paths, top = [], folder.resolve()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    # A link may lead out of the folder, to a file that was never meant for a model.
    return sorted(path for path in paths if path.is_file() and path.resolve().is_relative_to(top))


def _read(folder: Path) -> Iterator[Passage]:
    paths = documents(folder)
    for path in paths:
        if path.suffix.lower() in _UNREADABLE:  # left out, its facts would count as unverified
            raise InputError(
                "is not plain text. Convert it, or give FactCheck() a retriever.", path
            )
    paths = [path for path in paths if path.suffix.lower() in SUFFIXES]
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        problem = f"holds over {MAX_BYTES >> 20} MiB of text. Give FactCheck() a retriever instead."
        raise InputError(problem, folder)
    for path in paths:
        name = path.relative_to(folder).as_posix()
        for line, text in split(read_text(path)):
            yield Passage(text, f"{name}:{line}")


def split(text: str) -> Iterator[tuple[int, str]]:
    """Passages with their first lines. They end with a paragraph, sentence or word if they can."""
    text, start, line = text.replace("\r\n", "\n"), 0, 1
    while start < len(text):
        window = text[start : start + PASSAGE_CHARS]
        for boundary in (
            (r"\n\s*\n", r"[.!?]\s|[。！？\n]", r"\s") if start + len(window) < len(text) else ()
        ):
            if found := re.match(rf"(?s).{{{PASSAGE_CHARS // 4},}}(?:{boundary})", window):
                window = found[0]
                break
        if passage := window.strip():
            yield line + window.count("\n", 0, window.index(passage)), passage
        start, line = start + len(window), line + window.count("\n")

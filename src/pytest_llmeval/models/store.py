"""Where replies are kept: the cache, the recordings and the run's journal."""

import json
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.models.cache import Cache
from pytest_llmeval.models.recordings import FORMAT, Recorded, read_journal, read_recordings
from pytest_llmeval.models.request import Slot
from pytest_llmeval.runs.log import Appender, RunLog


class Store:
    """The journal lets a resumed run pay for nothing twice."""

    def __init__(self, root: Path, log: RunLog | None, *, replay: bool, record: bool) -> None:
        self.cache = Cache(root)
        self._record = record
        self._journal = Appender(log.folder / f"replies-{log.writer}.jsonl") if log else None
        self._known: dict[tuple[str, ...], Any] = {}
        for reply in read_recordings(root) if replay else ():
            # Work that cases share is recorded under whichever asked first.
            self._known[reply.test, reply.case, reply.key] = self._known[reply.key,] = reply.reply
        for reply in read_journal(log.folder) if log else ():
            self._known[reply.test, reply.case, reply.key] = reply.reply

    def find(self, slot: Slot) -> Any:
        reply = self._known.get((slot.test, slot.case, slot.key)) or self._known.get((slot.key,))
        if reply is None and slot.cache_key and (data := self.cache.get(slot.cache_key)):
            try:
                reply = json.loads(data)
            except (ValueError, TypeError):
                return None
        if self._record and reply is not None:
            self._write_down(slot, reply)
        return reply

    def keep(self, slot: Slot, reply: bytes, *, reusable: bool) -> None:
        if slot.cache_key and reusable:
            self.cache.put(slot.cache_key, reply)
        if self._record or (reusable and not slot.cache_key):
            self._write_down(slot, msgspec.Raw(reply))

    def _write_down(self, slot: Slot, reply: Any) -> None:
        if self._journal:
            self._journal.append(to_json(Recorded(FORMAT, *slot[:4], reply)))

    def close(self) -> None:
        self.cache.close()
        if self._journal:
            self._journal.close()

"""Where replies are kept: the cache, the recordings and the run's journal."""

import json
import re
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.models import differences
from pytest_llmeval.models.cache import Cache
from pytest_llmeval.models.recordings import FORMAT, Recorded, read_journal, read_recordings
from pytest_llmeval.models.request import Asked, Entry, Slot, Storage
from pytest_llmeval.runs.log import Appender, RunLog


class Store:
    """The journal lets a resumed run pay for nothing twice."""

    def __init__(
        self, root: Path, log: RunLog | None, ignored: list[str], storage: Storage
    ) -> None:
        self.cache = Cache(root)
        self._renew = storage.renew
        self._record, self._ignored = (
            storage.record,
            [re.compile(pattern) for pattern in (*differences.ALWAYS_IGNORED, *ignored)],
        )
        self._journal = Appender(log.folder / f"replies-{log.writer}.jsonl") if log else None
        self._known: dict[tuple[str, ...], Any] = {}
        self._by_case: dict[tuple[str, str], list[Recorded]] = defaultdict(list)
        self._requests: dict[str, Asked] = {}
        self._served: set[tuple[str, str, str]] = set()
        self._lock = threading.Lock()
        for reply in read_recordings(storage.recordings()) if storage.recordings else ():
            # Work that cases share is recorded under whichever asked first.
            self._known[reply.test, reply.case, reply.key] = self._known[reply.key,] = reply.reply
            self._by_case[reply.test, reply.case].append(reply)
            if reply.request:
                self._requests[reply.asked] = reply.request
        for reply in read_journal(log.folder) if log else ():
            self._known[reply.test, reply.case, reply.key] = reply.reply

    def find(self, slot: Slot, request: Asked | None) -> Any:
        """`request` is given where recordings are read or written."""
        reply = self._known.get((slot.test, slot.case, slot.key)) or self._known.get((slot.key,))
        if reply is not None and request:  # or it would answer a repeat too, as one that is alike
            self._served.add((slot.test, slot.case, slot.key))
        elif request and (reply := self._alike(slot, request)):
            return reply
        cached = slot.cache_key and not self._renew
        if reply is None and cached and slot.cache_key and (data := self.cache.get(slot.cache_key)):
            try:
                reply = json.loads(data)
            except (ValueError, TypeError):
                return None
        if self._record and reply is not None:
            self._write_down(slot, reply, request)
        return reply

    def _alike(self, slot: Slot, request: Asked) -> Any:
        """The reply to a request of this trial that differs only in what is to be ignored."""
        fields = differences.fields_of(request, self._ignored)
        own = [r for r in self._by_case.get((slot.test, slot.case), ()) if r.trial == slot.trial]
        alike = [r for r in own if r.asked in self._requests and self._fields(r.asked) == fields]
        with self._lock:
            for recorded in alike:
                if (key := (slot.test, slot.case, recorded.key)) not in self._served:
                    self._served.add(key)
                    return recorded.reply
        return None

    def _fields(self, asked: str) -> list[str]:
        return differences.fields_of(self._requests[asked], self._ignored)

    def difference(self, slot: Slot, request: Asked) -> str:
        """How a request that has no recording differs from the nearest one that has."""
        if not (own := self._by_case.get((slot.test, slot.case))):
            return "This case has none at all."
        fields = differences.fields_of(request, self._ignored)
        hashes = dict.fromkeys(recorded.asked for recorded in own)
        known = [self._fields(asked) for asked in hashes if asked in self._requests]
        if fields in known or slot.key.partition("-")[0] in hashes:
            return f"It was recorded, but not so often, or not in trial {slot.trial + 1}."
        if not known:
            return "The prompt, the case or the settings have changed."
        return differences.described(
            max(known, key=lambda other: differences.likeness(other, fields)), fields
        )

    def keep(self, entry: Entry) -> None:
        slot, reply, reusable, request = entry
        if slot.cache_key and reusable:
            self.cache.put(slot.cache_key, reply)
        if self._record or (reusable and not slot.cache_key):
            self._write_down(slot, msgspec.Raw(reply), request)

    def _write_down(self, slot: Slot, reply: Any, request: Asked | None) -> None:
        if self._journal:
            self._journal.append(to_json(Recorded(FORMAT, *slot[:4], reply, request)))

    def close(self) -> None:
        self.cache.close()
        if self._journal:
            self._journal.close()

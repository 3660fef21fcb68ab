"""Which requests may be answered without a call, and where their replies are kept."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from pytest_llmeval.files import digest, to_json
from pytest_llmeval.models.cache import Cache
from pytest_llmeval.models.recordings import FORMAT, Recorded, read_journal, read_recordings
from pytest_llmeval.models.settings import CacheMode
from pytest_llmeval.runs.context import current, judging
from pytest_llmeval.runs.log import Appender, RunLog
from pytest_llmeval.runs.masking import Masker


class Slot(NamedTuple):
    """The identity of one call."""

    test: str
    case: str
    trial: int
    key: str  # the request, the trial, and how often the trial has asked the same
    cache_key: str | None  # that and the endpoint; None where the cache is not to be used


class Store:
    """The cache, the recordings, and the journal that lets a resumed run pay for nothing twice."""

    def __init__(
        self,
        root: Path,
        mode: CacheMode,
        masker: Masker,
        log: RunLog | None = None,
        *,
        replay: bool = False,
        record: bool = False,
    ) -> None:
        self.cache = Cache(root)
        self._offline = replay and not record
        self._mode, self._masker, self._record = mode, masker, record
        self._journal = Appender(log.folder / f"replies-{log.writer}.jsonl") if log else None
        self._known: dict[tuple[str, ...], Any] = {}
        for reply in read_recordings(root) if replay else ():
            # Work that cases share is recorded under whichever asked first.
            self._known[reply.test, reply.case, reply.key] = self._known[reply.key,] = reply.reply
        for reply in read_journal(log.folder) if log else ():
            self._known[reply.test, reply.case, reply.key] = reply.reply

    def slot(self, url: str, path: str, request: dict[str, Any]) -> Slot:
        trial, asked = current(), digest([path, request], 32)
        if trial is None:
            test, case, number, repeat = "", "", 0, 0
        else:
            test, case = trial.test, trial.case.id
            number, repeat = trial.case.trial, trial.repeats(asked)
        key = f"{asked}-{number}-{repeat}"
        # Outside a trial every repeat has the same key, and would get the first one's reply.
        wanted = self._mode != "off" if judging.get() else self._mode == "all" and trial
        cached = self._offline or wanted
        return Slot(test, case, number, key, f"{key}-{digest(url.encode())}" if cached else None)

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

    def keep(self, slot: Slot, reply: Any) -> None:
        # A masked reply is not what the model said, so it must not answer a later request.
        masked, data = self._masker.record(reply)
        if slot.cache_key and masked == reply:
            self.cache.put(slot.cache_key, data)
        if self._record or (not slot.cache_key and masked == reply):
            self._write_down(slot, masked)

    def keep_failure(self, slot: Slot, reply: Any) -> None:
        """Only a recording holds a reply that was of no use, so that a replay fails alike."""
        if self._record:
            self._write_down(slot, self._masker.record(reply)[0])

    def _write_down(self, slot: Slot, reply: Any) -> None:
        if self._journal:
            self._journal.append(to_json(Recorded(FORMAT, *slot[:4], reply)))

    def close(self) -> None:
        self.cache.close()
        if self._journal:
            self._journal.close()

"""Imports local runs in the background, so that no page waits for a large one."""

import threading
import time

from pytest_llmeval.dashboard.job import Job
from pytest_llmeval.history.database import Unavailable
from pytest_llmeval.history.local import LocalRuns

PATIENCE = 0.5  # seconds from an import's start, within which pages wait for it


class Importer:
    def __init__(self, local: LocalRuns, job: Job) -> None:
        self._local, self._job = local, job
        self.project = local.history.project
        self._thread = threading.Thread()
        self._began, self._failure = 0.0, ""
        self._lock = threading.Lock()

    @property
    def problems(self) -> list[str]:
        return list(filter(None, [self._failure, *self._local.problems.values()]))

    @property
    def is_going(self) -> bool:
        return self._thread.is_alive()

    def finish(self) -> None:
        """Return once every local run is in."""
        progress = self._job.progress()
        self._local.sync(skip=progress.run if progress.code is None else None)

    def start(self) -> bool:
        """Returns whether it is still going on."""
        with self._lock:
            if not self.is_going:
                # An import is one transaction, so the server may stop in the middle of it.
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._began = time.monotonic()
                self._thread.start()
            thread, deadline = self._thread, self._began + PATIENCE
        thread.join(max(deadline - time.monotonic(), 0))
        return thread.is_alive()

    def _work(self) -> None:
        try:
            self.finish()
            self._failure = ""
        except Unavailable as error:  # what the history has can perhaps still be read
            self._failure = f"New local runs were not imported: {error}"

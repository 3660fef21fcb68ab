"""A live line under pytest's own, on a terminal: done, missed, errors, spend and time left."""

import os
import shutil
import sys
import time
from typing import TypedDict

from pytest_llmeval.runs.records import Result, total
from pytest_llmeval.runs.wording import dollars

_EVERY = 0.1  # seconds


class Tally(TypedDict):
    """What a test report carries of its result, from any process."""

    missed: bool
    errors: bool
    spend: float | None


def tally(result: Result) -> Tally:
    outcomes = [score.outcome for score in result.scores]
    paid = (
        total([result.usage, result.judge_usage]).spend
        if result.usage or result.judge_usage
        else 0.0
    )
    broken = "error" in outcomes or result.status in ("failed", "error")
    return {"missed": "miss" in outcomes, "errors": broken, "spend": paid}


class Progress:
    """Only the main thread draws, so the line never cuts into what pytest writes."""

    def __init__(self) -> None:
        self.planned = self.done = self.missed = self.errors = 0
        self.spend: float | None = 0.0
        self._terminal: int | None = None
        self._started = self._drawn = time.monotonic()
        self._visible = False

    def open(self) -> None:
        """Call it while pytest is not capturing."""
        if self._terminal is None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            self._terminal = os.dup(sys.stdout.fileno())
            self._started = time.monotonic()

    def add(self, finished: Tally) -> None:
        self.done += 1
        self.missed += finished["missed"]
        self.errors += finished["errors"]
        known = self.spend is not None and finished["spend"] is not None
        self.spend = (self.spend or 0) + (finished["spend"] or 0) if known else None

    def draw(self) -> None:
        now = time.monotonic()
        if self._terminal is None or (self._visible and now - self._drawn < _EVERY):
            return
        line = f"llmeval: {self.done}/{self.planned} done, {self.missed} missed, "
        line += f"{self.errors} errors, spend {dollars(self.spend)}"
        if 0 < self.done < self.planned:
            left = round((now - self._started) / self.done * (self.planned - self.done))
            line += f", {left // 60}:{left % 60:02} left"
        line = line[: shutil.get_terminal_size().columns - 1]
        # Make room below, save the cursor, write there and come back.
        os.write(self._terminal, f"\x1bD\x1b[A\x1b7\x1b[B\r\x1b[2K{line}\x1b8".encode())
        self._drawn, self._visible = now, True

    def clear(self) -> None:
        if self._visible and self._terminal is not None:
            os.write(self._terminal, b"\x1b[J")
            self._visible = False

    def close(self) -> None:
        self.clear()
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

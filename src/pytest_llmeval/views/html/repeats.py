"""A long trace's page holds each line and message once. Its script fills in the repeats."""

from typing import NamedTuple

from pytest_llmeval.runs.repeats import Repeat, Repeats
from pytest_llmeval.views.html.engine import pretty
from pytest_llmeval.views.values import as_json


class Listed(NamedTuple):
    number: int  # by which later lists of the trace refer to it
    parts: list[object]  # its new items, and a Repeat for each stretch of the others


class Listing:
    """Ask it in the order of the page."""

    def __init__(self) -> None:
        self._lines: Repeats[str] = Repeats()
        self._messages: Repeats[str] = Repeats()
        self._count = 0

    def lines(self, value: object) -> Listed:
        lines = (value if isinstance(value, str) else as_json(value)).splitlines(keepends=True)
        return self._listed(self._lines, lines, list(lines))

    def messages(self, messages: list[tuple[str, object]]) -> Listed:
        texts = [f"{role}\n{pretty(content)}" for role, content in messages]
        return self._listed(self._messages, texts, list(messages))

    def _listed(self, repeats: Repeats[str], texts: list[str], items: list[object]) -> Listed:
        parts = [part if isinstance(part, Repeat) else items[part] for part in repeats.parts(texts)]
        self._count += 1
        repeats.add(self._count, texts)
        return Listed(self._count, parts)

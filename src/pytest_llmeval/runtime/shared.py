"""Values that the processes of a run hand to each other, through the one that leads it."""

from collections.abc import Hashable
from typing import Any


class Shared:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Hashable) -> Any:
        return self._values.get(key)

    def put(self, key: Hashable, value: Any) -> None:
        self._values[key] = value

    def repeats(self, work: Hashable, trial: int, called: bool) -> bool:
        """Whether shared work called no model in this trial, though it did in the first."""
        if called and not trial:
            self._values[work] = True
        return bool(trial and not called and work in self._values)

    def append(self, key: Hashable, item: Any) -> None:
        self._values.setdefault(key, []).append(item)

    def take(self, key: Hashable) -> list[Any]:
        """What has been appended since the last time."""
        return list(self._values.pop(key, ()))

"""What item-level checks share: finding an output's items, and scoring the share that pass."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import miss, quoted
from pytest_llmeval.metrics.rules.json_paths import at_path, json_path
from pytest_llmeval.metrics.rules.json_values import parsed

Picker = str | Callable[[Any], object] | None  # a JSONPath, or a function of the output's value
PASSED = Score(1.0, "pass")


class Share(RuleCheck, frozen=True, kw_only=True):
    """Base of checks whose value is a share. By default they pass only when all of it is right."""

    threshold: float = 1.0

    def _share(self, results: Iterable[tuple[object, Score]], noun: str = "items") -> Score:
        rows = [
            {"item": item, "outcome": score.outcome, "value": score.value, "reason": score.reason}
            for item, score in results
        ]
        details = {"items": rows}
        if not rows:
            return Score(0.0, "miss", f"there are no {noun}", details=details)
        if broken := next((row for row in rows if row["outcome"] == "error"), None):
            return Score(None, "error", _about(broken), details=details)
        if not (counted := [row for row in rows if row["outcome"] != "skip"]):
            return Score(None, "skip", f"it applies to none of the {noun}", details=details)
        missed = [row for row in counted if row["outcome"] == "miss"]
        passed = len(counted) - len(missed)
        reason = "; ".join(
            [f"{passed:,} of {len(counted):,} {noun} pass", *map(_about, missed[:3])]
        )
        return Score(passed / len(counted), reason=reason, details=details)


def _about(row: dict[str, object]) -> str:
    item = row["item"]
    name = item["name"] if isinstance(item, dict) and "name" in item else item
    return f"{quoted(name)}: {row['reason'] or 'missed'}"


class Itemized(Share, frozen=True):
    """Base of checks on the items that `items` picks from the output."""

    @property
    def _picker(self) -> Picker:
        # Each check declares the field, so as to place it among its positional arguments.
        return getattr(self, "items", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self._picker, str):
            json_path(self._picker)

    def only_computes(self) -> bool:
        pickers = (self._picker, getattr(self, "key", None))  # a user's function may do anything
        return super().only_computes() and not any(map(callable, pickers))

    def _picked(self, sample: Sample) -> Any:
        """What `items` finds, or a miss."""
        if isinstance(path := self._picker, str):
            found = at_path(path, sample)
            if isinstance(found, Score) or json_path(path).singular_query():
                return found
            if path.endswith(("]", "*")):  # it names the items, and not the lists that hold them
                return found
            return [item for part in found for item in (part if type(part) is list else [part])]
        if isinstance(sample.output, list | tuple) and sample.reading.messages:
            return sample.output if path is None else path(sample.output)  # each is read alone
        value = parsed(sample, fenced=True)
        if isinstance(value, Score) and re.match(r'\s*(```json|\{|\[\s*["{\[])', sample.text):
            return value  # broken JSON is not lines of text
        if path is not None and not isinstance(sample.output, str | None):
            value = sample.output  # the function gets the application's own objects
        elif isinstance(sample.reading.answer, str | None) and not isinstance(value, dict | list):
            value = sample.text
        return value if path is None else path(value)

    def _items(self, sample: Sample) -> list[Any] | Score:
        found = self._picked(sample)
        if isinstance(found, Score):
            return found
        if isinstance(found, str):
            lines = (re.sub(r"^(?:[-*•]|\d+[.)])\s+", "", s.strip()) for s in found.splitlines())
            return [line for line in lines if line]
        if isinstance(found, Mapping | bytes) or not isinstance(found, Iterable):
            return miss(f"{quoted(found)} is not a list. If it holds one, name it with items=.")
        return plain(found) if isinstance(found, set | frozenset) else list(found)

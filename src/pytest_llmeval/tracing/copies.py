"""Copies of what steps take and give. In a long trace, equal items of lists are one object."""

from typing import Any

from pytest_llmeval.files import plain, to_json
from pytest_llmeval.runs.records import FEW_SPANS
from pytest_llmeval.runtime.context import Trial, current

_DEPTH = 4  # of the mappings in which a list of messages is looked for


def copied(value: object) -> Any:
    """As `plain`. The application goes on to extend its messages, and may edit them."""
    trial = _long_trial()
    return _sharing(value, trial.copies, 0) if trial else plain(value)


def deduplicated(value: Any) -> Any:
    """The same for a value that is a copy already."""
    trial = _long_trial()
    return _sharing(value, trial.copies, 0) if trial else value


def _long_trial() -> Trial | None:
    return trial if (trial := current()) and len(trial.spans) > FEW_SPANS else None


def _sharing(value: object, copies: dict[bytes, Any], depth: int) -> Any:
    if isinstance(value, dict) and depth < _DEPTH:
        return {plain(str(key)): _sharing(item, copies, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [
            copies.get(data := to_json(item)) or copies.setdefault(data, plain(item, depth + 1))
            for item in value
        ]
    made = plain(value, depth)
    # A state object, such as a dataclass, shows its lists only now.
    opened = isinstance(made, dict) and not isinstance(value, dict)
    return _sharing(made, copies, depth) if opened else made

"""How one request differs from another, apart from what `replay_ignore` names."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.files import as_text
from pytest_llmeval.models.request import Asked

_SHOWN, _AROUND = 3, 40  # differences, and characters on each side of where one begins
# What is never the application's doing: a framework makes up the ids of tool calls where a model
# gives none, and the mark on a judge's fences is a hash of what they hold.
ALWAYS_IGNORED = (
    r"^\S*(\.function(Call|Response)\.id|\.tool_calls\[\d+]\.id|[._]call_id|\.tool_use_id): .*",
    r"(?<=[a-z]-)[0-9a-f]{12}(?=>)|(?<=tags ending -)[0-9a-f]{12}",
)


def fields_of(request: Asked, ignored: list[re.Pattern[str]]) -> list[str]:
    """A `path: value` for each value, as in `messages[0].content: Hello`."""
    fields = [f"the path: {request.path}", *_fields(request.body, "")]
    for pattern in ignored:
        fields = [pattern.sub("", field) for field in fields]
    return sorted(filter(None, fields))


def _fields(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for place, item in enumerate(value):
            yield from _fields(item, f"{path}[{place}]")
    else:
        yield f"{path}: {as_text(value)}"


def likeness(one: list[str], other: list[str]) -> float:
    return difflib.SequenceMatcher(
        None, " ".join(one).split(), " ".join(other).split()
    ).quick_ratio()


def described(recorded: list[str], now: list[str]) -> str:
    from rapidfuzz.distance import Prefix

    was, new = (dict(field.partition(": ")[::2] for field in fields) for fields in (recorded, now))
    paths = [path for path in was | new if was.get(path) != new.get(path)]
    said = []
    for path in paths[:_SHOWN]:
        start = max(Prefix.similarity(was.get(path, ""), new.get(path, "")) - _AROUND, 0)
        before, after = (_excerpt(side.get(path), start) for side in (was, new))
        said.append(f"{path} was {before} and is {after}")
    more = f"; and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return f"In the nearest one, {'; '.join(said)}{more}."


def _excerpt(text: str | None, start: int) -> str:
    if text is None:
        return "absent"
    end = start + 3 * _AROUND
    return repr("…" * bool(start) + text[start:end] + "…" * (len(text) > end))

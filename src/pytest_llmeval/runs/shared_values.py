"""JSON values that refer to a list of shared ones, so that what they repeat is stored once.

| Form | Stands for |
| --- | --- |
| `{"_shared": 3}` | The shared value 3, counted from 0 |
| `{"_shared": 3, "then": "text"}` | That text, continued |
| `{"_shared": [3, 0, 9]}` | In a list: the items 0 to 8 of that list |
| `{"_shared": {...}}` | A mapping that has this very key |

A shared value refers only to earlier ones.
"""

from typing import Any

import msgspec

from pytest_llmeval.files import plain, to_json
from pytest_llmeval.masking import ends_before_a_secret, names_a_secret
from pytest_llmeval.runs.repeats import SHORTEST, Repeat, Repeats

MARK = "_shared"
_SCALARS = (int, float, bool, type(None))


class Sharing:
    """Values are masked in this form, so it keeps whole whatever the masker has to see."""

    def __init__(self, *, continue_texts: bool) -> None:
        """A text is continued only at white space, which a passphrase or a pattern may span."""
        self.values: list[Any] = []
        self._continue_texts = continue_texts
        self._lists: Repeats[bytes] = Repeats()
        self._texts: dict[str, int] = {}
        self._latest: dict[str, str] = {}  # each text by how it begins
        self._saved = 0
        self._known: dict[
            int, tuple[bytes, object]
        ] = {}  # the item is held, so its id stays its own
        self._encodings: dict[bytes, bytes] = {}

    @property
    def saved(self) -> int:
        """About how many bytes were not stored again."""
        return self._saved + self._lists.saved

    def referring(self, value: Any) -> Any:
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, str):
            return self._text(value) if len(value) >= SHORTEST else value
        if isinstance(value, list):
            return self._list(value)
        if not isinstance(value, dict):
            return self.referring(plain(value))
        made = {
            key: item if _may_be_secret(key, item) else self.referring(item)
            for key, item in value.items()
        }
        return {MARK: made} if MARK in made else made

    def _text(self, text: str) -> dict[str, Any]:
        if text in self._texts:
            self._saved += len(text)
            return {MARK: self._texts[text]}
        stored: Any = text
        before = self._latest.get(text[:SHORTEST])
        if before and self._continue_texts and text.startswith(before):
            rest = text[len(before) :]
            if (before[-1].isspace() or rest[0].isspace()) and not ends_before_a_secret(before):
                self._saved += len(before)
                stored = {MARK: self._texts[before], "then": rest}
        self._latest[text[:SHORTEST]], self._texts[text] = text, len(self.values)
        self.values.append(stored)
        return {MARK: self._texts[text]}

    def _list(self, items: list[Any]) -> Any:
        if all(isinstance(item, _SCALARS) for item in items):  # such as an embedding
            return items
        encoded = [(self._known.get(id(item)) or self._encode(item))[0] for item in items]
        made = [
            {MARK: part} if isinstance(part, Repeat) else self.referring(items[part])
            for part in list(self._lists.parts(encoded))
        ]
        if sum(map(len, encoded)) < SHORTEST:
            return made
        self._lists.add(len(self.values), encoded)
        self.values.append(made)
        return {MARK: len(self.values) - 1}

    def _encode(self, item: object) -> tuple[bytes, object]:
        data = to_json(item)
        return self._known.setdefault(id(item), (self._encodings.setdefault(data, data), item))


def _may_be_secret(key: object, item: object) -> bool:
    """The masker knows a credential by the name that it stands under."""
    long = isinstance(item, str) and len(item) >= SHORTEST
    return long and (key == "key" or names_a_secret(str(key)))


class Resolving:
    """The way back. What is repeated is one object, so it must not be changed."""

    def __init__(self, shared: list[Any]) -> None:
        self._values: list[Any] = []
        for value in shared:
            self._values.append(self.whole(value))

    def whole(self, value: Any) -> Any:
        try:
            return self._whole(value)
        except (LookupError, TypeError, ValueError):
            raise msgspec.ValidationError(f"a `{MARK}` in the trace refers to nothing") from None

    def _whole(self, value: Any) -> Any:
        if isinstance(value, list):
            items = []
            for item in value:
                if isinstance(item, dict) and isinstance(repeat := item.get(MARK), list):
                    source, start, stop = repeat
                    items += self._values[source][start:stop]
                else:
                    items.append(self._whole(item))
            return items
        if not isinstance(value, dict):
            return value
        if not isinstance(held := value.get(MARK, value), dict):
            return self._values[held] + value["then"] if "then" in value else self._values[held]
        return {key: self._whole(item) for key, item in held.items()}

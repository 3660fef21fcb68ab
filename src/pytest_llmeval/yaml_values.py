"""YAML text to plain values, built from the parser's events.

A subclass of PyYAML's loader takes five times as long, and its C composer recurses until the
process crashes.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from pytest_llmeval.files import MAX_DEPTH

MAX_ALIASED = 5_000_000  # values, where every 256 characters of text count as one more
Lines = dict[int, dict[Any, int]]  # by the id of a list or mapping: the line of each index or key

# `off`, `no`, `007`, `12:30` and dates stay text, and `1e-3` is a number.
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"[-+]?(?:(0|[1-9][0-9]*+)|(?:[0-9]*+\.[0-9]++|[0-9]++(?:\.|(?=[eE])))(?:[eE][-+]?[0-9]++)?)"
)
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_TAGS = {*_TYPED, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_NO_KEY, _MERGE = object(), object()


class Refused(Exception):
    """What the parser accepts and we do not: a message with its remedy, and a line from 0."""


def events(text: str) -> Iterator[Any]:
    parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
    return iter(parser.get_event, None)


def build(text: str) -> tuple[Any, Lines]:
    """The document's value, and where its parts stand. Raises Refused or a YAMLError."""
    documents: list[Any] = []
    lines: Lines = {}
    anchors: dict[str, tuple[Any, int, int]] = {}  # each value with its size and height
    outer: list[tuple[Any, ...]] = []
    # The collection being filled, its lines, and the key that awaits a value.
    holder: Any = documents
    places: dict[Any, int] = {}
    key: Any = _NO_KEY
    size = aliased = deepest = 0
    for event in events(text):
        kind, line = type(event), event.start_mark.line
        if getattr(event, "tag", None) and event.tag not in _TAGS:
            raise Refused(f"the tag {event.tag} is not read. Remove it, or quote the text.", line)
        if kind is yaml.ScalarEvent:
            value = _scalar(event, line)
            size += (weight := 1 + len(event.value) // 256)
            if event.anchor:
                anchors[event.anchor] = value, weight, 0
            if value == "<<" and event.implicit[0] and key is _NO_KEY and type(holder) is dict:
                value = _MERGE
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            outer.append((holder, places, key, event.anchor, line, size, deepest))
            holder, places, key = {} if kind is yaml.MappingStartEvent else [], {}, _NO_KEY
            lines[id(holder)] = places
            size, deepest = size + 1, _within_depth(len(outer), line)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            if _MERGE in places:
                _merge(holder, places.pop(_MERGE))
            value = holder
            holder, places, key, anchor, line, size_before, deepest_before = outer.pop()
            if anchor:
                anchors[anchor] = value, size - size_before, deepest - len(outer)
            deepest = max(deepest, deepest_before)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                problem = f"*{event.anchor} has no anchor before it. If it is text, quote it."
                raise Refused(problem, line)
            value, weight, height = anchors[event.anchor]
            size, aliased = size + weight, aliased + weight
            deepest = max(deepest, _within_depth(len(outer) + height, line))
            if aliased > MAX_ALIASED:
                raise Refused("its aliases expand too far. Write the values out.", line)
        else:
            continue
        if type(holder) is list:
            places[len(holder)] = line
            holder.append(value)
        elif key is not _NO_KEY:
            holder[key], key = value, _NO_KEY
        elif isinstance(value, dict | list):
            raise Refused("a key is a list or mapping. Quote text that starts with '{'.", line)
        elif value in places:
            raise Refused(f"{'<<' if value is _MERGE else value!r} is given twice. Keep one.", line)
        else:
            key, places[value] = value, line
    found = [at for at, document in enumerate(documents) if document is not None]
    if len(found) > 1:
        raise Refused("holds several documents. Remove the '---' between them.", places[found[1]])
    return documents[found[0]] if found else None, lines


def _scalar(event: Any, line: int) -> Any:
    text = event.value
    if not (event.tag in _TYPED if event.tag else event.implicit[0]):
        return text
    if not (number := _NUMBER.fullmatch(text)):
        return _WORDS.get(text, text)
    try:
        return int(text) if number[1] else float(text)
    except ValueError:
        raise Refused("holds too long a number. Quote it.", line) from None


def _within_depth(depth: int, line: int) -> int:
    if depth > MAX_DEPTH:
        raise Refused(f"is nested over {MAX_DEPTH} levels. Flatten it.", line)
    return depth


def _merge(mapping: dict[Any, Any], line: int) -> None:
    given = mapping.pop(_MERGE)
    for other in given if isinstance(given, list) else [given]:
        if not isinstance(other, dict):
            raise Refused("'<<' takes a mapping, as in `<<: *defaults`. Correct it.", line)
        for key, value in other.items():
            mapping.setdefault(key, value)

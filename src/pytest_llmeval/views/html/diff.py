"""Two texts, each cut into the parts that the other has and has not."""

import difflib
import re
from itertools import takewhile

Parts = list[tuple[str, bool]]  # text, and whether it differs
MAX_WORDS = 1500  # matching is quadratic: a longer middle is matched by line, or not at all


def diff(before: str, after: str) -> tuple[Parts, Parts]:
    old, new = _words(before), _words(after)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > MAX_WORDS:
        old, new = ("".join(words).splitlines(keepends=True) for words in (old, new))
    if max(len(old), len(new)) > MAX_WORDS:
        old, new = ["".join(old)], ["".join(new)]
    left, right = [(start, False)], [(start, False)]
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    for n, (step, i, j, k, m) in enumerate(steps):
        # A short word that two rewritten passages happen to share would only chop them up.
        differs = step != "equal" or (0 < n < len(steps) - 1 and len("".join(old[i:j])) < 8)
        _extend(left, "".join(old[i:j]), differs)
        _extend(right, "".join(new[k:m]), differs)
    for parts in (left, right):
        _extend(parts, end, False)
    return left, right


def _shared(old: list[str], new: list[str]) -> int:
    """How many words the two begin with in common."""
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _words(text: str) -> list[str]:
    # Scripts that use no spaces are matched by character.
    return re.findall(r"[\u2e80-\ud7ff]|\w+ ?|\W ?", text)


def _extend(parts: Parts, text: str, differs: bool) -> None:
    if parts[-1][1] == differs:
        parts[-1] = (parts[-1][0] + text, differs)
    elif text:
        parts.append((text, differs))

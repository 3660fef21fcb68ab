"""A sample of texts that differ from each other, found with no model."""

import re
from collections.abc import Iterable
from zlib import crc32

import numpy as np

from pytest_llmeval.metrics.rules.common import words

_HASHES = 64
# The old generator, since numpy promises that its numbers never change.
_FACTORS = np.random.RandomState(0).randint(0, 2**63, _HASHES, np.uint64) * np.uint64(
    2
) + np.uint64(1)


def varied(texts: Iterable[str], size: int) -> list[int]:
    """The places of `size` texts, each the one least like any before it. Ties go to the first.

    A larger sample of the same texts starts with the smaller one.
    """
    signatures = np.fromiter(map(_signature, texts), np.dtype((np.uint16, _HASHES)))
    if size >= len(signatures):
        return list(range(len(signatures)))
    likeness, chosen = np.zeros(len(signatures), np.uint8), []
    for _ in range(size):
        chosen.append(place := int(likeness.argmin()))
        likeness = np.maximum(likeness, (signatures == signatures[place]).sum(1, np.uint8))
        likeness[place] = _HASHES + 1
    return chosen


def _signature(text: str) -> "np.ndarray[tuple[int], np.dtype[np.uint16]]":
    """MinHash: two signatures agree in about the share of words that their texts have in common."""
    # Questions that differ only in an order's number are one kind.
    found = {crc32(word.encode()) for word in words(re.sub(r"\d+", "0", text))} or {0}
    hashes = np.fromiter(found, np.uint64)[:, None] * _FACTORS
    return (hashes.min(0) >> np.uint64(32)).astype(np.uint16)  # type: ignore[no-any-return]

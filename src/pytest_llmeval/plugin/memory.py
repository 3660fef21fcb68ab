"""A run makes many objects that live to its end, which the garbage collector need not revisit."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 50_000  # new objects between collections; Python's own is 700 or 2,000


@contextmanager
def light_collection() -> Iterator[None]:
    before = gc.get_threshold()
    gc.unfreeze()  # what an earlier run in this process left
    if 0 < before[0] < _THRESHOLD:
        gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        # On the way out pytest and Python make ten or more full passes. One finds all there is.
        gc.collect()
        gc.freeze()

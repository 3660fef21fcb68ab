"""A run makes many objects that live to its end, which the garbage collector need not revisit."""

import gc

import pytest

_THRESHOLD = 50_000  # new objects between collections; Python's own is 700 or 2,000


class LightCollection:
    def __init__(self) -> None:
        self._before = gc.get_threshold()
        gc.unfreeze()  # what an earlier run in this process left
        if 0 < self._before[0] < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)

    def pytest_collection_finish(self) -> None:
        gc.freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        gc.set_threshold(*self._before)
        # On the way out pytest and Python make ten or more full passes. One finds all there is.
        gc.unfreeze()
        gc.collect()
        gc.freeze()

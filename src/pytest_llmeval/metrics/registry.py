"""Every metric by name: ours, and those that other packages add through an entry point."""

from functools import cache
from importlib import import_module, metadata

from pytest_llmeval.errors import InputError
from pytest_llmeval.metrics.base import REGISTRY, Metric

ENTRY_POINTS = "llmeval.metrics"


def registry() -> dict[str, type[Metric]]:
    _load()
    return dict(sorted(REGISTRY.items()))


@cache
def _load() -> None:
    # A class registers itself when it is defined.
    package = import_module("pytest_llmeval")
    for name in package.__all__:
        getattr(package, name)
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the metrics of {entry.name} ({entry.value}) cannot be loaded: {error!r}. "
                "Upgrade or remove that package."
            ) from None

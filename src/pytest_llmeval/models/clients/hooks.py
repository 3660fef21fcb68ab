"""Wraps each library that the application uses, now or when it is imported."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

# For each library, our module whose `wrappers` says what to put in place of which methods.
_HOOKS = {
    "httpx": "models.clients.httpx",
    "httpx2": "models.clients.httpx",
    "aiohttp": "models.clients.aiohttp",
    "urllib3": "models.clients.urllib3",
    "urllib.request": "models.clients.urllib",
    "opentelemetry.trace": "tracing.otel_import",
    "opentelemetry.sdk.trace": "tracing.otel_import",
}


@contextmanager
def observing() -> Iterator[None]:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):  # a replay begins earlier
        yield
        return
    with ExitStack() as undo:
        finder = _Finder(undo)
        for name in _HOOKS.keys() & sys.modules.keys():
            finder.wrap(sys.modules[name])
        sys.meta_path.insert(0, finder)
        undo.callback(sys.meta_path.remove, finder)
        yield


class _Finder:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._looking: set[str] = set()
        self._wrapped: set[tuple[type, str]] = set()  # one library may stand in for another

    def wrap(self, library: Any) -> None:
        ours = importlib.import_module(f"pytest_llmeval.{_HOOKS[library.__name__]}")
        for owner, name, wrapper in ours.wrappers(library):
            if (owner, name) not in self._wrapped:
                self._wrapped.add((owner, name))
                self._undo.callback(setattr, owner, name, original := vars(owner)[name])
                setattr(owner, name, wrapper(original))

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name not in _HOOKS or name in self._looking:
            return None
        self._looking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._looking.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_wrap(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    self.wrap(module)

            spec.loader.exec_module = execute_then_wrap  # type: ignore[method-assign]
        return spec

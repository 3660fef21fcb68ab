"""Calls that the application makes through its own OpenAI client.

The SDK sends everything through httpx2, so that is where calls are counted, traced, recorded
and replayed, whichever method, client or thread made them.
"""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from pytest_llmeval.models.gateway import Gateway


def observe_clients(gateway: Gateway) -> Callable[[], None]:
    """Start observing, now or when httpx2 is imported. Returns the undoing."""
    undo: list[Callable[[], None]] = []

    def patch() -> None:
        from pytest_llmeval.models.own_clients import patch_clients

        undo.append(patch_clients(gateway))

    if "httpx2" in sys.modules:
        patch()
    else:
        finder = _AfterImport("httpx2", patch)
        sys.meta_path.insert(0, finder)
        undo.append(lambda: sys.meta_path.remove(finder))

    def stop() -> None:
        for step in undo:
            step()

    return stop


class _AfterImport:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._looking = name, action, False

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != self._name or self._looking:
            return None
        self._looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._looking = False
        execute = spec.loader.exec_module

        def execute_then_act(module: Any) -> None:
            execute(module)
            self._action()

        spec.loader.exec_module = execute_then_act
        return spec  # type: ignore[no-any-return]

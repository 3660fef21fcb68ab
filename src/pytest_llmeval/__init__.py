"""Score LLM outputs in pytest, and block the changes that make them worse."""

from functools import cache
from typing import TYPE_CHECKING


@cache
def _homes() -> dict[str, str]:
    """The module of each public name, read from api.py without running its imports."""
    import ast
    from pathlib import Path

    tree = ast.parse(Path(__file__).with_name("api.py").read_bytes())
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
    return {alias.name: node.module or "" for node in imports for alias in node.names}


if TYPE_CHECKING:
    from pytest_llmeval.api import *  # noqa: F403
else:

    def __getattr__(name):
        # pytest imports this package in every run, so each name loads only when it is used.
        from importlib import import_module

        if name == "__all__":
            return list(_homes())
        if name.startswith("_") or name not in _homes():
            raise AttributeError(f"module 'pytest_llmeval' has no attribute {name!r}")
        return getattr(import_module(_homes()[name]), name)

    def __dir__():
        return sorted(_homes())

"""Score LLM outputs in pytest, and block the changes that make them worse."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_llmeval.api import *  # noqa: F403
else:

    def __getattr__(name):
        # pytest imports this package in every run, so the library loads on first use.
        if name == "__all__" or not name.startswith("_"):
            from importlib import import_module

            api = import_module("pytest_llmeval.api")
            if hasattr(api, name):
                return getattr(api, name)
        raise AttributeError(f"module 'pytest_llmeval' has no attribute {name!r}")

"""Score LLM outputs in pytest, and block the changes that make them worse."""

import lazy_loader

# pytest imports this package in every run, so the names in __init__.pyi load only when used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

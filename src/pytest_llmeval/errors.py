"""Errors whose message is the whole story: they are shown without a traceback."""

from collections.abc import Iterable
from pathlib import Path


class LlmevalError(Exception):
    """Base of the errors that this package raises on purpose."""


class InputError(LlmevalError):
    """A file or setting of the user's is wrong. The message ends with the remedy.

    `subject` is a name of the user's with which the message begins.
    """

    def __init__(
        self,
        message: str,
        path: Path | str | None = None,
        line: int | None = None,
        *,
        subject: str | None = None,
    ):
        if isinstance(path, Path) and path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        self.path, self.subject = path, subject
        message = f"{subject} {message}" if subject else message
        place = f"{path}:{line}" if line else path
        super().__init__(f"{place}: {message}" if path else message)


class ModelError(LlmevalError):
    """A model gave no usable reply, retries included."""


class Outage(Exception):
    """Raise it, or a subclass, where a service is down. The run is then unjudged, not blocked."""


class RunStopped(BaseException):
    """Unwinds a case whose run is over. No `except Exception` in an application catches it."""


class TimedOut(BaseException):
    """Unwinds a case or metric that ran past `timeout`."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    import difflib

    names = sorted(set(known))
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There are none yet."

"""A response in the one form that each library's module gives to an exchange, and gets back."""

import io
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Headers = list[tuple[str, str]]  # their names in lower case; one may come twice


class Answer(NamedTuple):
    status: int
    headers: Headers
    read: Callable[[], Awaitable[bytes]]  # the next of its body, decompressed; empty at the end
    close: Callable[[], Awaitable[None]]
    original: Any = None  # the library's own response, where the request was really sent


Send = Callable[[bytes | None], Awaitable[Answer]]  # with another body than the request's own


def completed(work: Awaitable[T]) -> T:
    """The value of a coroutine that never suspends."""
    try:
        next(work.__await__())
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a synchronous request was suspended")


def lowered(headers: Iterable[tuple[str, str]]) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def decompressed(headers: Headers, content: bytes | None) -> Headers:
    """For a body that is no longer as it was sent. `content` is all of it, where that is known."""
    kept = [pair for pair in headers if pair[0] not in ("content-encoding", "content-length")]
    if content is not None and "content-length" in dict(headers):
        kept.append(("content-length", str(len(content))))
    return kept


def blocking(
    status: int,
    headers: Iterable[tuple[str, str]],
    chunks: Iterator[bytes],
    close: Callable[[], None],
    original: Any,
) -> Answer:
    """The answer of a synchronous client."""

    async def read() -> bytes:
        return next(filter(None, chunks), b"")

    async def closed() -> None:
        close()

    return Answer(status, lowered(headers), read, closed, original)


class _Body(io.RawIOBase):
    def __init__(self, answer: Answer) -> None:
        self._answer, self._left = answer, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(completed(self._answer.read()))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size

    def close(self) -> None:
        if not self.closed:
            super().close()
            completed(self._answer.close())


def file_of(answer: Answer) -> io.BufferedReader:
    return io.BufferedReader(_Body(answer))

"""A streamed reply on its way to the application."""

from collections.abc import Callable

from pytest_llmeval.models import bodies
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.clients.answer import Answer, decompressed
from pytest_llmeval.models.providers.base import Provider

_LOOK_BACK = 40  # bytes: the mark of an event may be cut in two


class Stream:
    """Passes the body on as it comes. `ended` is told of it once, and whether it is whole."""

    def __init__(
        self,
        source: Answer,
        provider: Provider,
        hide_usage: bool,
        ended: Callable[[Response, bool], None],
        broke: Callable[[BaseException], None],
    ) -> None:
        self._source, self._provider, self._hide_usage = source, provider, hide_usage
        self._ended, self._broke = ended, broke
        self._seen = bytearray()
        self._held, self._over = b"", False
        self._error: Exception | None = None

    def answer(self) -> Answer:
        headers = decompressed(self._source.headers, None)
        return self._source._replace(headers=headers, read=self._read, close=self._close)

    async def _read(self) -> bytes:
        if self._error:
            raise self._error
        ready, closing = b"", False
        # Many applications stop at the last of the text, so that waits here for the usage.
        while not self._over and (closing or not ready):
            try:
                chunk = await self._source.read()
            except Exception as error:
                self._over, self._error = True, error
                self._broke(error)
                return ready or await self._read()
            recent = bytes(self._seen[-_LOOK_BACK:]) + chunk
            self._seen += chunk
            closing = closing or bool(self._provider.closing.search(recent))
            ready += self._visible(chunk)
            if not chunk or (recent.endswith((b"\n\n", b"\r\n\r\n")) and self._is_last(closing)):
                self._end(whole=True)
                return ready + self._held
        return ready or await self._source.read()

    def _is_last(self, closing: bool) -> bool:
        """A server may keep the connection open after it, or drop it."""
        if not closing or (last := self._provider.last_event) is None:
            return False
        return bool(last.search(bodies.split_events(bytes(self._seen))[-2]))

    def _visible(self, chunk: bytes) -> bytes:
        if not self._hide_usage:
            return chunk
        *events, self._held = bodies.split_events(self._held + chunk)
        return without_usage(b"".join(events))

    async def _close(self) -> None:
        if not self._over:
            self._end(whole=False)
        await self._source.close()

    def _end(self, *, whole: bool) -> None:
        self._over, source = True, self._source
        self._ended(Response(source.status, dict(source.headers), bytes(self._seen)), whole)


def without_usage(content: bytes) -> bytes:
    """Less the event that only we asked for."""

    def is_usage(event: bytes) -> bool:
        data = bodies.data_of(event) if b'"usage"' in event else {}
        return bool(data.get("usage") and not data.get("choices"))

    return b"".join(event for event in bodies.split_events(content) if not is_usage(event))

"""Lets the other processes of a run call the objects that it has only one of."""

import inspect
import json
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_llmeval.errors import LlmevalError, RunStopped
from pytest_llmeval.files import unwritable
from pytest_llmeval.runtime.connections import CLOSED, Address, Channel, Listener, connect
from pytest_llmeval.runtime.deadlines import POLL
from pytest_llmeval.runtime.loops import model_loop
from pytest_llmeval.runtime.threads import helpers, start_daemon

T = TypeVar("T")


class Server:
    """Serves each of `targets` under its class's name, with a thread for each connection."""

    def __init__(self, file: Path, ended: Callable[[int], None], *targets: object) -> None:
        """`ended` is told the id of a process that has hung up."""
        self._file, self._listener, self._ended = file, Listener(), ended
        self._targets = {type(target).__name__: target for target in targets}
        try:
            with open(file, "w", opener=partial(os.open, mode=0o600)) as out:
                json.dump(self._listener.address, out)
        except OSError as error:
            self._listener.socket.close()
            raise unwritable(file, error) from None
        self._closed = False
        self._thread = start_daemon(self._accept, "server")

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            connect(self._listener.address).close()  # closing the socket would not wake `accept`
            self._thread.join()
        self._listener.socket.close()
        self._file.unlink(missing_ok=True)

    def _accept(self) -> None:
        while not self._closed:
            with suppress(ConnectionError):
                start_daemon(partial(self._serve, self._listener.accept()), "client")

    def _serve(self, channel: Channel) -> None:
        with closing(channel), suppress(*CLOSED):
            if self._listener.admitted(channel):
                pid = channel.receive()
                try:
                    while True:
                        channel.send(self._answer(channel, *channel.receive()))
                finally:
                    self._ended(pid)

    def _answer(self, channel: Channel, kind: str, name: str, args: Any) -> tuple[str, Any]:
        def notify(news: Any) -> None:
            with suppress(*CLOSED):
                channel.send(("news", news))

        method = getattr(self._targets[kind], name)
        try:
            if not inspect.iscoroutinefunction(method):
                return "value", method(*args)
            return "value", _while_wanted(model_loop.submit(method(*args, notify)), channel)
        except RunStopped as stop:
            return "error", stop
        except Exception as error:  # not every exception survives pickling
            said = str(error) if isinstance(error, LlmevalError) else repr(error)
            return "error", LlmevalError(said)


def _while_wanted(pending: "Future[T]", channel: Channel) -> T:
    """A client says nothing while it waits, so one that is readable has gone."""
    try:
        while not pending.done():
            with suppress(TimeoutError):
                pending.exception(POLL)
            if not pending.done() and channel.connection.poll():
                raise EOFError
        return pending.result()
    finally:
        pending.cancel()


class Client:
    """Each call in progress has a connection to itself, so no thread has to read for the rest."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._address: Address | None = None
        self._idle: list[Channel] = []

    def proxy(self, kind: type[T]) -> T:
        """The server's `kind`. An async method's last argument is a function that it may call."""
        return cast(T, _Proxy(self, kind))

    def call(self, request: object, notify: Callable[[Any], None] | None = None) -> Any:
        __tracebackhide__ = True
        try:
            channel = self._take()
            channel.send(request)
            while (reply := channel.receive())[0] == "news":
                if notify:
                    notify(reply[1])
        except CLOSED:
            raise RunStopped("pytest's own process has gone.") from None
        self._idle.append(channel)
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def _take(self) -> Channel:
        with suppress(IndexError):
            return self._idle.pop()
        self._address = self._address or Address(*json.loads(self._file.read_bytes()))
        (channel := connect(self._address)).send(os.getpid())
        return channel


class _Proxy:
    def __init__(self, client: Client, kind: type) -> None:
        self._client, self._kind = client, kind

    def __getattr__(self, name: str) -> Any:
        call, kind = self._client.call, self._kind.__name__

        async def awaited(*args: Any) -> Any:
            import asyncio

            work = partial(call, (kind, name, args[:-1]), args[-1])
            return await asyncio.wrap_future(helpers.submit(work))

        if inspect.iscoroutinefunction(getattr(self._kind, name)):
            return awaited
        return lambda *args: call((kind, name, args))

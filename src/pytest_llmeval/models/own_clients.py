"""One request of the application's own client, seen at the HTTP layer."""

import json
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.models.gateway import Gateway, charge
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runtime.context import current
from pytest_llmeval.tracing.spans import start_span

_MODEL_PATH = re.compile(r"/(chat/completions|completions|responses|embeddings)$")
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_FINISHING = re.compile(rb'"finish_reason": ?"\w')
_FAILED = re.compile(rb'"error": ?({|"[^"])|"type": ?"(error|response\.failed)"')
_LAST_EVENT = re.compile(rb'^data: ?\[DONE]|"type": ?"response\.completed"', re.M)


def patch_clients(gateway: Gateway) -> Callable[[], None]:
    send, send_async = httpx2.Client.send, httpx2.AsyncClient.send

    def observed(client: Any, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (exchange := _Exchange.of(gateway, request)) is None:
            return send(client, request, **options)
        if stored := exchange.stored():
            return stored
        with exchange.sending():
            response = send(client, exchange.outgoing(), **options)
            if exchange.refused_usage(response):
                response.close()
                response = send(client, exchange.outgoing(), **options)
        return exchange.watch(response)

    async def observed_async(client: Any, request: httpx2.Request, **options: Any) -> Any:
        if (exchange := _Exchange.of(gateway, request)) is None:
            return await send_async(client, request, **options)
        if stored := exchange.stored():
            return stored
        with exchange.sending():
            response = await send_async(client, exchange.outgoing(), **options)
            if exchange.refused_usage(response):
                await response.aclose()
                response = await send_async(client, exchange.outgoing(), **options)
        return exchange.watch(response)

    def install(sync: Any, asynchronous: Any) -> None:
        httpx2.Client.send = sync  # type: ignore[method-assign]
        httpx2.AsyncClient.send = asynchronous  # type: ignore[method-assign]

    install(observed, observed_async)
    return lambda: install(send, send_async)


class _Exchange:
    @classmethod
    def of(cls, gateway: Gateway, request: httpx2.Request) -> "_Exchange | None":
        if not (path := _MODEL_PATH.search(request.url.path)):
            return None
        try:
            body = json.loads(request.content)
        except (ValueError, httpx2.RequestNotRead):
            return None
        if not isinstance(body, dict) or not isinstance(body.get("model"), str):
            return None
        return cls(gateway, request, path[0], body)

    def __init__(self, gateway: Gateway, request: httpx2.Request, path: str, body: Any) -> None:
        gateway.check_running()
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        gateway.masker.add(key or request.headers.get("api-key", ""))
        self.gateway, self.request, self.body, self.model = gateway, request, body, body["model"]
        url = str(request.url.copy_with(query=None)).removesuffix(path)
        self.slot = gateway.slot(url, path, body)
        self.step = start_span(self.model, "model", body)
        self.retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        self.trial, self.counted = current(), False
        self.usage = Usage(calls=1, unmetered=1, cost=None, spend=None, retries=int(self.retry))
        # A chat stream reports usage only when asked. We ask, and hide the extra chunk.
        self.asked_usage = (
            path.endswith("completions")
            and bool(body.get("stream"))
            and not (body.get("stream_options") or {}).get("include_usage")
        )

    def stored(self) -> httpx2.Response | None:
        if (reply := self.gateway.find(self.slot)) is None:
            if self.gateway.replay:
                # The SDK would retry an exception, and call it a connection error.
                self.gateway.stop(str(self.gateway.not_recorded(self.model)))
            self.gateway.before_paying(self.model)
            return None
        charge(self.usage)
        self._count(reply, live=False)
        if isinstance(reply, str):
            kind, content = "text/event-stream", b"".join(self.visible(_events(reply.encode())))
        else:
            kind, content = "application/json", to_json(reply)
        stream = httpx2.ByteStream(content)
        response = httpx2.Response(200, headers={"content-type": kind}, stream=stream)
        response.request = self.request
        response.read()
        return response

    def outgoing(self) -> httpx2.Request:
        if not self.asked_usage:
            return self.request
        options = (self.body.get("stream_options") or {}) | {"include_usage": True}
        old = self.request
        return httpx2.Request(
            old.method,
            old.url,
            headers=[(k, v) for k, v in old.headers.multi_items() if k != "content-length"],
            content=to_json(self.body | {"stream_options": options}),
            extensions=old.extensions,
        )

    def refused_usage(self, response: httpx2.Response) -> bool:
        refused = self.asked_usage and response.status_code in (400, 422)
        self.asked_usage &= not refused
        return refused

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(f"{type(error).__name__}: {error}")
            raise

    def _fail(self, why: str) -> None:
        self.step.error, self.step.seconds = why, time.time() - self.step.start
        charge(Usage(retries=self.retry))
        self._take_back()

    def _take_back(self) -> None:
        if self.trial:
            self.trial.take_back(self.slot.key.partition("-")[0])

    def watch(self, response: httpx2.Response) -> httpx2.Response:
        if not response.is_success:
            self._fail(f"HTTP {response.status_code}")
            return response
        charge(self.usage)  # now, and as unknown: the application may never read to the end
        if response.is_closed:
            self.finish(response.content, whole=True)
            return response
        headers = [
            (name, value)
            for name, value in response.headers.multi_items()
            if name not in ("content-encoding", "content-length")
        ]
        stream = _Watched(self, response)
        return httpx2.Response(
            response.status_code,
            headers=headers,
            stream=stream,
            request=response.request,
            extensions=response.extensions,
        )

    def visible(self, events: list[bytes]) -> list[bytes]:
        if not self.asked_usage:
            return events
        return [
            e for e in events if not ((data := _data(e)).get("usage") and not data.get("choices"))
        ]

    def finish(self, content: bytes, *, whole: bool) -> None:
        if self.counted:
            return
        reply: Any = content.decode(errors="replace")
        if self.body.get("stream"):
            whole = whole and not _FAILED.search(content)
        else:
            try:
                reply = json.loads(reply)
            except ValueError:
                whole = False
            whole = whole and isinstance(reply, dict) and not reply.get("error")
            whole = whole and reply.get("choices") != []
        self._count(reply, live=True)
        if whole:
            self.gateway.keep(self.slot, reply)
        else:
            self._take_back()

    def _count(self, reply: Any, *, live: bool) -> None:
        self.counted = True
        summary = reply
        if isinstance(reply, str):
            chunks = [_data(event) for event in _events(reply.encode())]
            chunks = [chunk.get("response") or chunk for chunk in chunks]
            summary = next((chunk for chunk in reversed(chunks) if chunk.get("usage")), None)
        usage = self.gateway.meter(self.model, summary, live=live)
        usage.retries = int(self.retry)
        for name, value in msgspec.structs.asdict(usage).items():
            setattr(self.usage, name, value)
        self.step.output, self.step.seconds = reply, time.time() - self.step.start
        self.step.attributes["usage"] = usage


class _Watched(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Passes a response's body on as it comes, and counts the call when it ends."""

    def __init__(self, exchange: _Exchange, response: httpx2.Response) -> None:
        self._exchange, self._response = exchange, response
        self._seen: list[bytes] = []
        self._held = self._partial = b""

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._response.iter_bytes():
            yield self._pass_on(chunk)
        yield self._end(whole=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            yield self._pass_on(chunk)
        yield self._end(whole=True)

    def close(self) -> None:
        self._end(whole=False)
        self._response.close()

    async def aclose(self) -> None:
        self._end(whole=False)
        await self._response.aclose()

    def _pass_on(self, chunk: bytes) -> bytes:
        self._seen.append(chunk)
        if not self._exchange.body.get("stream"):
            return chunk
        *events, self._partial = _events(self._partial + chunk)
        self._held += b"".join(self._exchange.visible(events))
        if _LAST_EVENT.search(self._held):
            return self._end(whole=True)
        if _FINISHING.search(self._held):
            return b""  # many applications stop reading here, and the usage is yet to come
        chunk, self._held = self._held, b""
        return chunk

    def _end(self, *, whole: bool) -> bytes:
        self._exchange.finish(b"".join(self._seen), whole=whole)
        rest, self._held, self._partial = self._held + self._partial, b"", b""
        return rest


def _events(content: bytes) -> list[bytes]:
    return _EVENT_END.split(content)


def _data(event: bytes) -> dict[str, Any]:
    try:
        data = json.loads(event.partition(b"data:")[2])
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}

"""aiohttp, which google-genai and LiteLLM use for async calls, and the openai package can.

It has no public way to stand in for a response, so this depends on private names of its 3.x.
"""

import asyncio
from collections.abc import Iterator
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from pytest_llmeval.files import to_json
from pytest_llmeval.models.clients.answer import Answer, completed, lowered
from pytest_llmeval.models.clients.recognition import Other, recognise
from pytest_llmeval.models.request import OURS

_NO_CONNECTION: Any = SimpleNamespace(
    pause_reading=lambda: None,
    resume_reading=lambda **_: None,
    _reading_paused=False,  # aiohttp 3.11 reads this
)


def wrappers(aiohttp: Any) -> Iterator[tuple[type, str, Any]]:
    from multidict import CIMultiDict, CIMultiDictProxy

    class Content(aiohttp.StreamReader):  # type: ignore[misc]
        def __init__(self, answer: Answer) -> None:
            super().__init__(_NO_CONNECTION, 2**20, loop=asyncio.get_running_loop())
            self._answer = answer

        async def _wait(self, _: str) -> None:
            if chunk := await self._answer.read():
                self.feed_data(chunk)
            else:
                self.feed_eof()

    class Response(aiohttp.ClientResponse):  # type: ignore[misc]
        def __init__(self, answer: Answer, method: str, url: Any) -> None:
            original, self._answer = answer.original, answer
            self.method, self.status, self.version = method, answer.status, aiohttp.HttpVersion11
            self.reason = original.reason if original else HTTPStatus(answer.status).phrase
            self.content, self._url, self._real_url = Content(answer), url, url
            self._headers = CIMultiDictProxy(CIMultiDict(answer.headers))
            self._raw_headers = tuple((k.encode(), v.encode()) for k, v in answer.headers)
            self._request_info = aiohttp.RequestInfo(
                url, method, CIMultiDictProxy(CIMultiDict()), url
            )
            if original:
                self.cookies, self._history = original.cookies, original.history
            self._cache: dict[str, Any] = {}
            self._traces, self._loop = (), asyncio.get_running_loop()

        def release(self) -> Any:
            completed(self._answer.close())
            return super().release()

        def close(self) -> None:
            completed(self._answer.close())
            super().close()

    def wrapper(request: Any) -> Any:
        async def observed(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
            if options.get("trace_request_ctx") is OURS:
                return await request(session, method, str_or_url, **options)
            url = session._build_url(str_or_url)

            def contents() -> Any:
                data = (
                    options.get("data") if options.get("json") is None else to_json(options["json"])
                )
                return {**session.headers, **dict(options.get("headers") or ())}, data

            if (exchange := recognise(method, str(url), contents)) is None:
                with Other(url) as other:
                    response = await request(session, method, str_or_url, **options)
                    other.status = response.status
                return response

            async def send(content: bytes | None) -> Answer:
                own = options | {"auto_decompress": True, "raise_for_status": False}
                if content is not None:
                    headers = {"content-type": "application/json"}
                    headers |= lowered(dict(options.get("headers") or ()).items())
                    headers.pop("content-length", None)
                    own |= {"data": content, "json": None, "headers": headers}
                sent = await request(session, method, str_or_url, **own)

                async def close() -> None:
                    sent.release()

                return Answer(
                    sent.status, lowered(sent.headers.items()), sent.content.readany, close, sent
                )

            response = Response(await exchange.run_async(send), method, url)
            check = options.get("raise_for_status")
            if callable(check := session.raise_for_status if check is None else check):
                await check(response)
            elif check:
                response.raise_for_status()
            return response

        return observed

    yield aiohttp.ClientSession, "_request", wrapper

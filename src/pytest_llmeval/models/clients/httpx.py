"""httpx and httpx2, at the transports that reach the network. A TestClient or a mock does not."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from pytest_llmeval.models.clients.answer import Answer, blocking, completed
from pytest_llmeval.models.clients.recognition import Other, recognise

if TYPE_CHECKING:
    from pytest_llmeval.models.clients.exchange import Exchange


def wrappers(httpx: Any) -> Iterator[tuple[type, str, Any]]:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, answer: Answer) -> None:
            self._answer = answer

        def __iter__(self) -> Iterator[bytes]:
            while chunk := completed(self._answer.read()):
                yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while chunk := await self._answer.read():
                yield chunk

        def close(self) -> None:
            completed(self._answer.close())

        async def aclose(self) -> None:
            await self._answer.close()

    def seen(request: Any) -> "Exchange | None":
        def contents() -> Any:
            return request.headers, request.read() if isinstance(
                request.stream, httpx.ByteStream
            ) else None

        return recognise(request.method, str(request.url), contents)

    def with_body(request: Any, content: bytes | None) -> Any:
        if content is None:
            return request
        headers = [(k, v) for k, v in request.headers.multi_items() if k != "content-length"]
        return httpx.Request(
            request.method,
            request.url,
            headers=headers,
            content=content,
            extensions=request.extensions,
        )

    def response_of(answer: Answer) -> Any:
        extensions = answer.original.extensions if answer.original else {}
        return httpx.Response(
            answer.status, headers=answer.headers, stream=Stream(answer), extensions=extensions
        )

    def synchronous(handle: Any) -> Any:
        def handle_request(transport: Any, request: Any) -> Any:
            if (exchange := seen(request)) is None:
                with Other(request.url) as other:
                    other.status = (response := handle(transport, request)).status_code
                return response

            async def send(content: bytes | None) -> Answer:
                response = handle(transport, with_body(request, content))
                return blocking(
                    response.status_code,
                    response.headers.multi_items(),
                    response.iter_bytes(),
                    response.close,
                    response,
                )

            return response_of(exchange.run(send))

        return handle_request

    def asynchronous(handle: Any) -> Any:
        async def handle_async_request(transport: Any, request: Any) -> Any:
            if (exchange := seen(request)) is None:
                with Other(request.url) as other:
                    other.status = (response := await handle(transport, request)).status_code
                return response

            async def send(content: bytes | None) -> Answer:
                response = await handle(transport, with_body(request, content))
                chunks = response.aiter_bytes()
                return Answer(
                    response.status_code,
                    response.headers.multi_items(),
                    lambda: anext(chunks, b""),
                    response.aclose,
                    response,
                )

            return response_of(await exchange.run_async(send))

        return handle_async_request

    yield httpx.HTTPTransport, "handle_request", synchronous
    yield httpx.AsyncHTTPTransport, "handle_async_request", asynchronous

"""urllib3, and so boto3 and requests."""

import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

from pytest_llmeval.models.clients.answer import Answer, blocking, file_of
from pytest_llmeval.models.clients.recognition import Other, recognise

_inside: ContextVar[bool] = ContextVar("llmeval_urlopen", default=False)  # it calls itself to retry


def wrappers(urllib3: Any) -> Iterator[tuple[type, str, Any]]:
    class Response(urllib3.HTTPResponse):  # type: ignore[misc]
        def stream(
            self, amt: int | None = 2**16, decode_content: bool | None = None
        ) -> Iterator[bytes]:
            """As for a chunked body, each piece is handed on without waiting for `amt` bytes."""
            while chunk := self.body_file.read1(amt or -1):
                yield chunk

    def response_of(answer: Answer, preload: bool) -> Any:
        original, file = answer.original, file_of(answer)
        response = Response(
            file,
            answer.headers,
            answer.status,
            reason=original.reason if original else HTTPStatus(answer.status).phrase,
            preload_content=preload,
            retries=original and original.retries,
        )
        response.body_file = file
        response._original_response = original and original._original_response  # for cookies
        return response

    def wrapper(urlopen: Any) -> Any:
        signature = inspect.signature(urlopen)

        def observed(pool: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
            if args:
                given = signature.bind(pool, method, url, *args).arguments
                options |= dict(list(given.items())[3:])
            whole = url if "://" in url[:8] else f"{pool.scheme}://{pool.host}:{pool.port}{url}"
            headers = options.get("headers") or pool.headers
            contents = lambda: (headers, options.get("body"))  # noqa: E731
            if _inside.get():
                return urlopen(pool, method, url, **options)
            if (exchange := recognise(method, whole.replace(":443/", "/", 1), contents)) is None:
                with Other(whole) as other:
                    other.status = (response := urlopen(pool, method, url, **options)).status
                return response

            async def send(content: bytes | None) -> Answer:
                own = options | {"preload_content": False, "release_conn": False}
                if content is not None:
                    kept = {k: v for k, v in headers.items() if k.lower() != "content-length"}
                    own |= {"body": content, "headers": kept}
                token = _inside.set(True)
                try:
                    response = urlopen(pool, method, url, **own)
                finally:
                    _inside.reset(token)

                def close() -> None:
                    response.close()
                    response.release_conn()

                return blocking(
                    response.status,
                    response.headers.items(),
                    response.stream(decode_content=True),
                    close,
                    response,
                )

            return response_of(exchange.run(send), options.get("preload_content", True))

        return observed

    yield urllib3.HTTPConnectionPool, "urlopen", wrapper

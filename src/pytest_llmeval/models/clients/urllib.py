"""The standard library's `urlopen`."""

import copy
from collections.abc import Iterator
from email.message import Message
from http import HTTPStatus
from typing import Any

from pytest_llmeval.models.clients.answer import Answer, blocking, file_of
from pytest_llmeval.models.clients.recognition import Other, recognise


def wrappers(urllib: Any) -> Iterator[tuple[type, str, Any]]:
    def wrapper(do_open: Any) -> Any:
        def observed(handler: Any, connection: Any, request: Any, **options: Any) -> Any:
            exchange = recognise(
                request.get_method(),
                request.full_url,
                lambda: (dict(request.header_items()), request.data),
            )
            if exchange is None:
                with Other(request.full_url) as other:
                    response = do_open(handler, connection, request, **options)
                    other.status = response.status
                return response

            async def send(content: bytes | None) -> Answer:
                own = request
                if content is not None:
                    own = copy.copy(request)
                    own.headers, own.unredirected_hdrs = dict(request.header_items()), {}
                    own.data = content  # which drops its Content-Length
                response = do_open(handler, connection, own, **options)
                return blocking(
                    response.status,
                    response.headers.items(),
                    iter(response.read1, b""),
                    response.close,
                    response,
                )

            answer, headers = exchange.run(send), Message()
            for name, value in answer.headers:
                headers[name] = value
            response = urllib.addinfourl(file_of(answer), headers, request.full_url, answer.status)
            response.msg = response.reason = (
                answer.original.reason if answer.original else HTTPStatus(answer.status).phrase
            )
            response.getheader, response.getheaders = headers.get, headers.items
            return response

        return observed

    yield urllib.AbstractHTTPHandler, "do_open", wrapper

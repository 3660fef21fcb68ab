"""Tells an outage, which says nothing of the application, from the application's own failure."""

from collections.abc import Collection, Iterator

from pytest_llmeval.errors import Outage

UNAVAILABLE = (408, 429, 502, 503, 504, 529)  # a 500 from the application's own service is its bug
# By package and class, so that none has to be imported.
_ERRORS = {
    "openai": ("APIError",),  # and so LiteLLM's
    "anthropic": ("APIError",),
    "google": ("APIError", "ServerError", "TooManyRequests", "TransportError"),
    "pydantic_ai": ("ModelAPIError",),
    "botocore": (
        "ConnectionError",
        "HTTPClientError",
        "EventStreamError",
        "ResponseStreamingError",
    ),
    "httpx": ("TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"),
    "httpx2": ("TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"),
    "requests": ("ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "urllib3": ("MaxRetryError", "TimeoutError", "ProtocolError"),
}


def is_outage(error: BaseException, declared: Collection[str] = ()) -> bool:
    """`declared` has the names of more classes, with or without their modules."""
    return any(_tells_of_one(cause, declared) for cause in _causes(error, set()))


def is_broken_connection(error: BaseException) -> bool:
    """Of what an HTTP client raises as it sends or reads."""
    from http.client import HTTPException

    return isinstance(error, OSError | HTTPException) or is_outage(error)


def _causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """An error that was merely being handled is no cause: a fallback may have its own bug."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        yield from _causes(error.__cause__, seen)
        for part in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(part, seen)


def _tells_of_one(error: BaseException, declared: Collection[str]) -> bool:
    if getattr(error, "code", None) == "content_filter":  # the provider's answer to this very input
        return False
    for kind in type(error).__mro__:
        names = kind.__name__, f"{kind.__module__}.{kind.__qualname__}"
        if kind is Outage or any(name in declared for name in names):
            return True
        if kind.__name__ in _ERRORS.get(kind.__module__.partition(".")[0], ()):
            return True
    if type(error).__name__ == "URLError":
        return isinstance(getattr(error, "reason", None), OSError)
    return _status(error) in UNAVAILABLE


def _status(error: BaseException) -> object:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None)

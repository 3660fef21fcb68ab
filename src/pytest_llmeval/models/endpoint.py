"""One HTTP request to an OpenAI-compatible endpoint, and what its failure means."""

import asyncio
import email.utils
import functools
import json
import re
import time
from typing import Any, Literal
from urllib.parse import urlsplit

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.models.limiter import Limiter

MAX_REPLY_BYTES = 32 << 20
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_exceeded"
)
# unreachable, limited and passing failures are retried; a fatal one ends the endpoint's use;
# a rejected one concerns that request alone.
Kind = Literal["unreachable", "limited", "passing", "fatal", "rejected"]


class Failure(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.retry_after = kind, retry_after


class Endpoint:
    def __init__(self, url: str, key: str, key_name: str | None, timeout: float) -> None:
        """Raises ValueError for an address that cannot be read."""
        import httpx2
        import openai

        try:
            parts = urlsplit(str(httpx2.URL(url.strip())))
        except httpx2.InvalidURL as error:
            raise ValueError from error
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.limiter = Limiter()
        self.answered = 0
        self.dead: dict[str | None, str] = {}  # why a model, or (None) all, cannot be used
        self.unsupported: set[tuple[str, str]] = set()  # (model, feature)
        self._key_name = key_name
        self._stall = min(60, timeout / 4)  # seconds of silence in a reply that has begun
        # The limiter alone decides how many connections there are.
        self._http = openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=0),
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 5), pool=None),
        )
        self._http.llmeval_own = True  # type: ignore[attr-defined]
        # The SDK would work these out anew for each request, which costs more than sending it.
        sdk = openai.AsyncOpenAI(base_url=parts.geturl(), api_key=key, http_client=self._http)
        self._headers = httpx2.Headers(self._http.headers)
        for name, value in (*sdk.auth_headers.items(), *sdk.default_headers.items()):
            if isinstance(value, str) and not name.startswith("X-Stainless"):
                self._headers[name] = value
        self._address = functools.cache(
            lambda path: httpx2.URL(parts._replace(path=parts.path.rstrip("/") + path).geturl())
        )

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON."""
        import aiohttp
        import httpx2

        request = httpx2.Request(
            "POST", self._address(path), headers=self._headers, content=to_json(body)
        )
        try:
            response = await self._http.send(request, stream=True)
            data = await self._read(response)
        except (httpx2.HTTPError, aiohttp.ClientError, OSError) as cause:
            detail = excerpt(str(cause) or type(cause).__name__, 160)
            if _never_connected(cause):
                remedy = "Check that the server is up, and base_url or OPENAI_BASE_URL."
                message = f"cannot reach {self.name} ({detail}). {remedy}"
                raise Failure("unreachable", message) from None
            raise Failure("passing", f"the connection to {self.name} broke ({detail})") from None
        if not response.is_success:
            text = data.decode(errors="replace")
            raise self._failure(response.status_code, text, response.headers)
        try:
            reply = json.loads(data)
        except (ValueError, RecursionError):
            text = excerpt(data[:1000].decode(errors="replace"))
            raise Failure("passing", f"{self.name} did not answer with JSON: {text}") from None
        if isinstance(reply, dict) and isinstance(problem := reply.get("error"), dict):
            code = problem.get("code")
            status = code if isinstance(code, int) and code >= 400 else 502
            raise self._failure(status, data.decode(errors="replace"), response.headers)
        return reply

    async def _read(self, response: Any) -> bytearray:
        data = bytearray()
        try:
            async with asyncio.timeout(self._stall) as stall:
                async for chunk in response.aiter_bytes():
                    stall.reschedule(asyncio.get_running_loop().time() + self._stall)
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        limit = f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB"
                        raise Failure("rejected", limit)
        except TimeoutError:
            raise Failure("passing", f"{self.name} stalled in the middle of a reply") from None
        finally:
            await response.aclose()
        return data

    def _failure(self, status: int, text: str, headers: Any) -> Failure:
        said = f"HTTP {status}: {_message(text)}".removesuffix(": ")
        if status == 402 or (status == 429 and _NO_CREDIT.search(text)):
            return Failure("fatal", f"{self.name} is out of quota ({said}). Add credit.")
        if status == 401:
            remedy = f"Check {self._key_name}." if self._key_name else "Set api_key_env."
            return Failure("fatal", f"{self.name} refused the key ({said}). {remedy}")
        if status == 404 or (status == 403 and not self.answered):
            remedy = "Check the model's name, the key's rights, and that base_url ends in /v1."
            return Failure("fatal", f"{self.name} does not serve this model ({said}). {remedy}")
        if status == 429:
            return Failure("limited", f"rate limited by {self.name} ({said})", _wait(headers))
        if (status in (408, 409) or status >= 500) and headers.get("x-should-retry") != "false":
            return Failure("passing", f"{self.name} failed ({said})", _wait(headers))
        return Failure("rejected", f"{self.name} rejected the request ({said})")

    async def close(self) -> None:
        await self._http.aclose()


def _never_connected(error: BaseException | None) -> bool:
    import aiohttp

    kinds = (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.InvalidURL,
        aiohttp.NonHttpUrlClientError,
    )
    return error is not None and (isinstance(error, kinds) or _never_connected(error.__cause__))


def _message(text: str) -> str:
    try:
        body = json.loads(text)
        text = (body[0] if isinstance(body, list) else body)["error"]["message"]
    except (ValueError, LookupError, TypeError):
        pass
    return excerpt(text, 300)


def _wait(headers: Any) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None

"""One HTTP request to an OpenAI-compatible endpoint, and what its failure means."""

import asyncio
import email.utils
import json
import re
import time
from typing import Any, Literal

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.models.limiter import Limiter
from pytest_llmeval.models.request import Target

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
    def __init__(self, target: Target, timeout: float) -> None:
        """Make it on the model loop. Raises ValueError for an address that cannot be read."""
        from urllib.request import getproxies, proxy_bypass

        import aiohttp
        from yarl import URL

        self._url = url = URL(target.url)
        self.name = str(url.with_user(None).with_query(None))
        self.limiter = Limiter()
        self.answered = 0
        self.dead: dict[str | None, str] = {}  # why a model, or (None) all, cannot be used
        self.unsupported: set[tuple[str, str]] = set()  # (model, feature)
        self._key_name = target.key_name
        self._stall = min(60, timeout / 4)  # seconds of silence in a reply that has begun
        # A login in the address takes the key's place. aiohttp refuses to be given both.
        self._headers = {k: v for k, v in target.headers if k != "authorization" or not url.user}
        # aiohttp's `trust_env` would look the proxy up anew for each request, in a thread.
        proxies = {} if proxy_bypass(url.host_port_subcomponent or "") else getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        self._proxy = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        self._http = aiohttp.ClientSession(
            # The limiter alone decides how many connections there are.
            connector=aiohttp.TCPConnector(limit=0, ssl=url.scheme != "https" or _trusted()),
            timeout=aiohttp.ClientTimeout(sock_connect=min(timeout, 5), sock_read=timeout),
        )

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON."""
        import aiohttp

        url = self._url.joinpath(path.lstrip("/")).with_query(self._url.query)
        try:
            async with self._http.post(
                url, data=to_json(body), headers=self._headers, proxy=self._proxy
            ) as response:
                data = await self._read(response)
        except (aiohttp.ClientError, OSError) as cause:
            detail = excerpt(str(cause) or type(cause).__name__, 160)
            if _never_connected(cause):
                remedy = "Check that the server is up, and base_url or OPENAI_BASE_URL."
                message = f"cannot reach {self.name} ({detail}). {remedy}"
                raise Failure("unreachable", message) from None
            raise Failure("passing", f"the connection to {self.name} broke ({detail})") from None
        if not 200 <= response.status < 300:
            text = data.decode(errors="replace")
            raise self._failure(response.status, text, response.headers)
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
                async for chunk in response.content.iter_any():
                    stall.reschedule(asyncio.get_running_loop().time() + self._stall)
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        limit = f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB"
                        raise Failure("rejected", limit)
        except TimeoutError:
            raise Failure("passing", f"{self.name} stalled in the middle of a reply") from None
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
        await self._http.close()


def _trusted() -> Any:
    """The certificates that the openai package trusts: the system's, or SSL_CERT_FILE."""
    import httpx2

    return httpx2.create_ssl_context()


def _never_connected(error: BaseException) -> bool:
    import aiohttp

    kinds = (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.InvalidURL,
        aiohttp.NonHttpUrlClientError,
    )
    return isinstance(error, kinds)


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

"""One HTTP request of our own to a provider."""

import asyncio
import math
from typing import Any

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.models import bodies
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.failures import Failure, error_within, failure_of
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.providers.openai import is_filtered
from pytest_llmeval.models.request import OURS, Body, Target

MAX_REPLY_BYTES = 32 << 20


class Endpoint:
    most_given_up = math.inf  # calls in a row, after which it is taken to be down

    def __init__(self, target: Target, timeout: float, **session: Any) -> None:
        """Make it on the model loop. Raises ValueError for an address that cannot be read."""
        from urllib.request import getproxies, proxy_bypass

        import aiohttp
        from yarl import URL

        self._url = url = URL(target.url)
        self._provider = PROVIDERS[target.provider]
        self.name = str(url.with_user(None).with_query(None))
        self.answered = self.given_up = 0
        self.dead: dict[str | None, str] = {}  # why a model, or (None) all, cannot be used
        self.supports: dict[tuple[str, str], bool] = {}  # by model and feature, once it is known
        self._stall = min(60, timeout / 4)  # seconds of silence in a reply that has begun
        # aiohttp's `trust_env` would look the proxy up anew for each request, in a thread.
        proxies = {} if proxy_bypass(url.host_port_subcomponent or "") else getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        self._proxy = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        self._http = aiohttp.ClientSession(
            # The limiter alone decides how many connections there are.
            connector=aiohttp.TCPConnector(limit=0, ssl=url.scheme != "https" or _trusted()),
            timeout=aiohttp.ClientTimeout(sock_connect=min(timeout, 5), sock_read=timeout),
            **session,
        )

    async def post(self, target: Target, path: str, body: Body) -> Any:
        """The reply, as it is stored."""
        url = self._url.joinpath(path.lstrip("/"), encoded=True).with_query(self._url.query)
        data, headers = to_json(body), self._headers(target)
        if target.credentials:
            headers |= self._provider.signed(target, str(url), data)
        response = await self._send("POST", url, data, headers)
        reply = bodies.stored(response)
        if is_filtered(bodies.payload(reply)):
            return reply
        if error := response if response.status >= 300 else error_within(bodies.events(reply)):
            remedy = f"Check {target.key_name}." if target.key_name else "Set api_key_env."
            remedy = "Sign in again." if target.credentials else remedy
            error = error._replace(headers=response.headers)
            raise failure_of(error, self.name, remedy, bool(self.answered))
        return reply

    def _headers(self, target: Target) -> dict[str, str]:
        # A login in the address takes the key's place. aiohttp refuses to be given both.
        return {k: v for k, v in target.headers if k != "authorization" or not self._url.user}

    async def _send(
        self, method: str, url: Any, data: bytes | None, headers: dict[str, str], **options: Any
    ) -> Response:
        import aiohttp

        options |= {"proxy": self._proxy, "trace_request_ctx": OURS}
        try:
            async with self._http.request(
                method, url, data=data, headers=headers, **options
            ) as answer:
                named = {name.lower(): value for name, value in answer.headers.items()}
                return Response(answer.status, named, await self._read(answer))
        except (aiohttp.ClientError, OSError) as cause:
            raise self._broken(cause) from None

    async def _read(self, response: Any) -> bytes:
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
        return bytes(data)

    def _broken(self, cause: Exception) -> Failure:
        import aiohttp

        detail = excerpt(str(cause) or type(cause).__name__, 160)
        if isinstance(cause, aiohttp.ClientConnectorCertificateError):
            remedy = "To trust a private authority, point SSL_CERT_FILE at its certificate."
            detail = excerpt(str(cause.certificate_error), 160)
            return Failure(
                "unreachable", f"the certificate of {self.name} is not trusted ({detail}). {remedy}"
            )
        never_connected = (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.InvalidURL,
            aiohttp.NonHttpUrlClientError,
        )
        if isinstance(cause, never_connected):
            remedy = f"Check that the server is up, and {self._provider.address_setting}."
            return Failure("unreachable", f"cannot reach {self.name} ({detail}). {remedy}")
        return Failure("passing", f"the connection to {self.name} broke ({detail})")

    async def close(self) -> None:
        await self._http.close()


def _trusted() -> Any:
    """The certificates that the providers' SDKs trust: the system's, or SSL_CERT_FILE."""
    import httpx2

    return httpx2.create_ssl_context()

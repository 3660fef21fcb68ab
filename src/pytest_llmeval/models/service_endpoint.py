"""One HTTP request to the user's own service, and what its status means."""

import base64
import json
from contextlib import suppress
from email.message import Message
from typing import Any

from pytest_llmeval.masking import MASK
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.endpoint import Endpoint
from pytest_llmeval.models.failures import Failure, retry_after, status_line
from pytest_llmeval.models.outages import UNAVAILABLE
from pytest_llmeval.models.request import Body, Target


class ServiceEndpoint(Endpoint):
    """Any status but an outage's or a refused key's is the application's reply, a 500 too."""

    most_given_up = 3

    def __init__(self, target: Target, timeout: float) -> None:
        import aiohttp

        # A cookie would carry one case's session into the next.
        super().__init__(target, timeout, cookie_jar=aiohttp.DummyCookieJar())
        self._stall = timeout  # an agent may send its headers, and then work for long

    async def post(self, target: Target, path: str, body: Body) -> Any:
        """`body` has the `method`, the encoded rest of the `url`, and any `content`."""
        from yarl import URL

        start, rest = str(self._url), body["url"]
        url = URL((start.rstrip("/") if rest.startswith("/") else start) + rest, encoded=True)
        headers = self._headers(target) | body["headers"]
        # Following a redirect would take the headers wherever the reply, or a case, says.
        response = await self._send(
            body["method"], url, body["content"], headers, allow_redirects=False
        )
        if failure := self._failure(response, target):
            raise failure
        return _stored(response)

    def _failure(self, response: Response, target: Target) -> Failure | None:
        status, headers, content = response
        if status < 300:
            return None
        text = content[:100_000].decode(errors="replace")
        moved = headers.get("location", "").partition("?")[0]
        for secret in target.credentials:  # however short it is
            text, moved = text.replace(secret, MASK), moved.replace(secret, MASK)
        said = status_line(status, text)
        if status < 400:
            remedy = "Redirects are not followed, so correct the eval's `url`."
            return Failure("rejected", f"{self.name} redirects to {moved} ({said}). {remedy}")
        if status == 401 or (status == 403 and not self.answered):
            remedy = f"Check {target.key_name}." if target.key_name else "Give it in `headers`."
            return Failure("fatal", f"{self.name} refused the key ({said}). {remedy}")
        if status == 429:
            wait = retry_after(headers, text)
            return Failure("limited", f"rate limited by {self.name} ({said})", wait)
        if status in UNAVAILABLE:
            wait = retry_after(headers, text)
            return Failure("passing", f"{self.name} is unavailable ({said})", wait)
        return None


def _stored(response: Response) -> Body:
    """In the form of `bodies`, and always with its content type, by which it is read."""
    header, content = Message(), response.content
    header["content-type"] = response.headers.get("content-type", "")
    kind = header.get_content_type()
    reply = {"http": {"status": str(response.status), "content-type": kind}}
    try:
        text = content.decode(header.get_content_charset("utf-8")).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return reply | {"base64": base64.b64encode(content).decode()}
    if kind.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return reply | {"json": json.loads(text)}
    return reply | {"text": text}

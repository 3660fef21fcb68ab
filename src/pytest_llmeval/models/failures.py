"""What a provider's error means. They share HTTP's statuses, and each has its own exceptions."""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.models.bodies import Response
from pytest_llmeval.models.request import Body

# unreachable, limited and passing failures are retried; a fatal one ends the endpoint's use;
# a rejected one concerns that request alone.
Kind = Literal["unreachable", "limited", "passing", "fatal", "rejected"]

_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_exceeded"
    r"|credit balance is too low|reached your specified (workspace )?API usage limits"
)
_BAD_KEY = re.compile(
    r"API_KEY_INVALID|API key (not valid|expired)|security token included in the request is"
    r"|request signature we calculated"
)
_NO_MODEL = re.compile(r"provided model identifier is invalid|is not a valid model ID")
_TOO_LARGE = re.compile(
    r"Request too large", re.I
)  # for the quota of a minute, however long we wait
_RETRY_DELAY = re.compile(
    r'retryDelay\\?": ?\\?"(\d+(?:\.\d+)?)s'
)  # Gemini's, maybe quoted by OpenRouter


class Failure(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.retry_after = kind, retry_after


def failure_of(response: Response, endpoint: str, key_remedy: str, answered: bool) -> Failure:
    """`answered` says that the endpoint has served other requests."""
    status, headers, text = (
        response.status,
        response.headers,
        response.content[:100_000].decode(errors="replace"),
    )
    said = status_line(status, text)
    if status == 402 or (status in (400, 403, 429) and _NO_CREDIT.search(text)):
        return Failure("fatal", f"{endpoint} is out of quota ({said}). Add credit.")
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(text)):
        return Failure("fatal", f"{endpoint} refused the key ({said}). {key_remedy}")
    if (
        status == 404
        or (status == 403 and not answered)
        or (status == 400 and _NO_MODEL.search(text))
    ):
        remedy = "Check the model's name, the key's rights, and the address (OpenAI's ends in /v1)."
        return Failure("fatal", f"{endpoint} does not serve this model ({said}). {remedy}")
    if status == 429 and not _TOO_LARGE.search(text):
        return Failure(
            "limited", f"rate limited by {endpoint} ({said})", retry_after(headers, text)
        )
    if (status in (408, 409, 424) or status >= 500) and headers.get("x-should-retry") != "false":
        return Failure("passing", f"{endpoint} failed ({said})", retry_after(headers, text))
    return Failure("rejected", f"{endpoint} rejected the request ({said})")


def error_within(events: list[Body]) -> Response | None:
    """An error that came inside a 200, as the response that it should have been."""
    for event in events:
        error = event.get("error")
        if error or event.get("type") in ("error", "response.failed"):
            code = error.get("code") if isinstance(error, dict) else None
            status = code if isinstance(code, int) and code >= 400 else 502
            return Response(status, {}, json.dumps(event).encode())
    return None


def status_line(status: int, text: str) -> str:
    return f"HTTP {status}: {_message(text)}".removesuffix(": ")


def _message(text: str) -> str:
    try:
        body: Any = json.loads(text)
        body = body[0] if isinstance(body, list) else body
        error = body.get("error") or body
        said = error if isinstance(error, str) else error.get("message") or error["Message"]
        # OpenRouter says "Provider returned error", and keeps the provider's own words here.
        raw = isinstance(error, dict) and (error.get("metadata") or {}).get("raw")
        text = f"{said}: {_message(as_text(raw))}" if raw else said
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return excerpt(text, 300)


def retry_after(headers: Mapping[str, str], text: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d*)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if date := email.utils.parsedate_tz(value):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    return float(delay[1]) if (delay := _RETRY_DELAY.search(text)) else None

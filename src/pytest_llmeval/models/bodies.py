"""A response as we store it: readable, so that it can be masked, and fit to be served again.

JSON is stored as itself, and server-sent events as their text. Anything else, and JSON whose
status or headers matter, is a mapping whose `http` has those.
"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pytest_llmeval.files import to_json
from pytest_llmeval.models.request import Body

_JSON, _EVENTS, _FRAMES = (
    "application/json",
    "text/event-stream",
    "application/vnd.amazon.eventstream",
)
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_KEPT_HEADER = re.compile(r"x-amzn-(bedrock-.*-token-count|errortype)")
_STRING = 7  # the type of a frame's header


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # their names in lower case
    content: bytes


def stored(response: Response) -> Any:
    status, headers, content = response
    kind = headers.get("content-type", "").partition(";")[0]
    http = {name: value for name, value in headers.items() if _KEPT_HEADER.fullmatch(name)}
    plain = status == 200 and not http
    http |= {"status": str(status), "content-type": kind}
    if kind == _FRAMES:
        with suppress(ValueError, struct.error):
            return {"http": http, "frames": list(_frames(content))}
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content), dict | list):
            return value if plain else {"http": http, "json": value}
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return {"http": http, "base64": base64.b64encode(content).decode()}
    return (
        text
        if plain and re.match(r"\s*(data|event|id|)\s?:", text)
        else {"http": http, "text": text}
    )


def served(reply: Any) -> Response:
    if isinstance(reply, str):
        return Response(200, {"content-type": _EVENTS}, reply.encode())
    if not _is_wrapped(reply):
        return Response(200, {"content-type": _JSON}, to_json(reply))
    headers = dict(reply["http"])
    match reply:
        case {"frames": frames}:
            content = b"".join(map(_frame, frames))
        case {"base64": data}:
            content = base64.b64decode(data)
        case {"text": text}:
            content = text.encode()
        case _:
            content = to_json(reply["json"])
    return Response(int(headers.pop("status")), headers, content)


def payload(reply: Any) -> Any:
    """The JSON of a reply that is no stream."""
    return reply.get("json", reply) if _is_wrapped(reply) else reply


def events(reply: Any) -> list[Body]:
    """The JSON objects in a reply. The token counts among its headers come as one more."""
    found: list[Any]
    if isinstance(reply, str):
        found = [data_of(event) for event in split_events(reply.encode())]
    elif not _is_wrapped(reply):
        found = reply if isinstance(reply, list) else [reply]
    else:
        found = [_content(frame) for frame in reply.get("frames", ())]
        found += map(_parsed, reply.get("text", "").splitlines())
        counts = {
            name: int(n)
            for name, n in reply["http"].items()
            if name.endswith("-count") and n.isdecimal()
        }
        found += [reply.get("json"), counts]
    return [event for event in found if event and isinstance(event, dict)]


def split_events(content: bytes) -> list[bytes]:
    """The last is what follows the last whole event."""
    return _EVENT_END.split(content)


def data_of(event: bytes) -> Body:
    lines = (line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    return _parsed(b"\n".join(lines))


def _parsed(text: bytes | str) -> Body:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return data if isinstance(data, dict) else {}


def _is_wrapped(reply: Any) -> bool:
    return (
        isinstance(reply, dict)
        and isinstance(reply.get("http"), Mapping)
        and "status" in reply["http"]
    )


# Amazon's event streams are read and written here, since botocore has no writer and a replay
# through LiteLLM or the anthropic package must not depend on it.
def _frames(content: bytes) -> Iterator[Body]:
    start = 0
    while start < len(content):
        size, head = struct.unpack_from(">II", content, start)
        if size < 16 + head or start + size > len(content):
            raise ValueError("a frame is cut short")
        headers, at = {}, start + 12
        while at < start + 12 + head:
            name, at = content[at + 1 : at + 1 + content[at]], at + 1 + content[at]
            kind, length = struct.unpack_from(">BH", content, at)
            if kind != _STRING:
                raise ValueError("a header is no text")
            headers[name.decode()], at = content[at + 3 : at + 3 + length].decode(), at + 3 + length
        body = json.loads(content[at : start + size - 4])
        if "bytes" in body:  # the model's own event
            body["bytes"] = base64.b64decode(body["bytes"]).decode()
        yield {"headers": headers, "payload": body}
        start += size


def _frame(frame: Body) -> bytes:
    body = dict(frame["payload"])
    if "bytes" in body:
        body["bytes"] = base64.b64encode(body["bytes"].encode()).decode()
    pairs = ((name.encode(), value.encode()) for name, value in frame["headers"].items())
    head = b"".join(bytes([len(n)]) + n + struct.pack(">BH", _STRING, len(v)) + v for n, v in pairs)
    data = to_json(body)
    prelude = struct.pack(">II", 16 + len(head) + len(data), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
    return message + struct.pack(">I", zlib.crc32(message))


def _content(frame: Body) -> Body:
    body: Body = frame["payload"]
    if frame["headers"].get(":message-type", "event") != "event":
        return {"error": body or frame["headers"]}
    return _parsed(body["bytes"]) if "bytes" in body else body

"""The form of a judge's reply, and the strict reading of it."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.models.reply import BadReply, parse_reply
from pytest_llmeval.outputs.thinking import split_thinking

Schema = dict[str, Any]
Answer = dict[str, Any]  # a judge's JSON
TEXT: Schema = {"type": "string"}
_MAX_OBJECTS = 200  # places in a reply at which JSON is looked for


def fields(**properties: Schema) -> Schema:
    """An object in the form that providers' strict modes accept. Put reasons before verdicts."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def one_of(*labels: str | int) -> Schema:
    """Scales are labels too: some providers reject `minimum` and `maximum`."""
    return {"type": "integer" if isinstance(labels[0], int) else "string", "enum": list(labels)}


def list_of(item: Schema, count: int | None = None) -> Schema:
    """With `count`, a reply that has more or fewer items is refused."""
    bounds = {} if count is None else {"minItems": count, "maxItems": count}
    return {"type": "array", "items": item, **bounds}


def shape(schema: Schema, name: str = "") -> str:
    """The schema in brief, for providers that ignore `response_format`."""
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if schema["type"] == "object":
        inner = (f'"{key}": {shape(part, key)}' for key, part in schema["properties"].items())
        return "{" + ", ".join(inner) + "}"
    if schema["type"] == "array":
        more = f"{schema['minItems']} in all" if "minItems" in schema else "..."
        return f"[{shape(schema['items'])}, {more}]"
    return "number from 0 to 1" if name == "confidence" else str(schema["type"])


def read_answer(response: object, schema: Schema, shown: Iterable[object] = ()) -> Answer:
    """The judge's answer, checked against `schema`. Nothing is salvaged, clamped or assumed."""
    answer = find_answer(response, schema["properties"], shown)
    return answer | _conformed(answer, schema, "reply")  # type: ignore[no-any-return]


def whole_reply(response: object) -> str:
    reply = parse_reply(response)
    if reply.finish_reason == "length":
        raise BadReply("the judge's reply was truncated. Raise max_tokens in the judge's params.")
    if reply.refusal or reply.finish_reason == "content_filter":
        raise BadReply(f"the judge refused: {excerpt(reply)}")
    answer, reasoning = split_thinking(reply, mentions=False)
    if reasoning and not answer:
        raise BadReply("the judge's reply holds only its thinking, and no verdict")
    return answer


def find_answer(response: object, keys: Iterable[str], shown: Iterable[object] = ()) -> Answer:
    """The one JSON object in the reply that has any of `keys`, and is no quote of `shown`."""
    reply = whole_reply(response)
    candidates = [found for found in _objects(reply) if found.keys() & keys]
    if not re.fullmatch(r"(?s)\s*\{.*\}\s*", reply) or len(candidates) > 1:
        quoted = [found for part in shown for found in _objects(as_text(part))]
        candidates = [found for found in candidates if found not in quoted]
    if not candidates:
        raise BadReply(f"the judge's reply holds no verdict: {excerpt(reply)!r}")
    if any(other != candidates[0] for other in candidates):
        raise BadReply("the judge's reply holds several different verdicts")
    return candidates[0]


def _objects(text: str) -> Iterator[Answer]:
    """The outermost JSON objects in a reply, whether bare, fenced or amid prose."""
    decoder, start = json.JSONDecoder(strict=False), text.find("{")
    for _ in range(_MAX_OBJECTS):
        if start < 0:
            return
        try:
            found, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)  # what a broken object holds is not the answer
        except (ValueError, RecursionError):
            return
        else:
            yield {key.strip().lower(): value for key, value in found.items()}
        start = text.find("{", end)


def _conformed(value: object, schema: Schema, name: str) -> Any:
    if "enum" in schema:
        labels = {str(label).casefold(): label for label in schema["enum"]}
        if (label := _label(value)) not in labels:
            allowed = ", ".join(map(str, schema["enum"]))
            raise BadReply(f"the judge's {name} {value!r:.60} is not one of: {allowed}")
        return labels[label]
    kind = schema["type"]
    if kind == "object" and isinstance(value, dict):
        if lacking := [key for key in schema["properties"] if key not in value]:
            raise BadReply(f"the judge's reply lacks its {lacking[0]!r}")
        return {
            key: _conformed(value[key], part, key) for key, part in schema["properties"].items()
        }
    if kind == "array" and isinstance(value, list):
        if len(value) != (count := schema.get("minItems", len(value))):
            raise BadReply(f"the judge gave {len(value)} {name}, and was asked for {count}")
        return [_conformed(item, schema["items"], name) for item in value]
    allowed_types = {
        "string": (str,),
        "boolean": (bool,),
        "integer": (int,),
        "number": (int, float),
    }
    if type(value) not in allowed_types.get(kind, ()):
        raise BadReply(f"the judge's {name} {value!r:.60} is not of type {kind}")
    return value


def _label(value: object) -> str:
    """A whole label, without regard to case, invisible characters or emphasis."""
    visible = "".join(c for c in str(value) if unicodedata.category(c) != "Cf")
    return re.sub(r"(?<=\d)\.0$", "", visible.strip(" \t\n*_").removesuffix(".").casefold())

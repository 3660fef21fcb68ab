"""What each agent must reply."""

import json

import jsonschema


def _object(**properties: dict) -> dict:
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _list(item: dict, most: int) -> dict:
    return {"type": "array", "items": item, "minItems": 1, "maxItems": most}


def _text(most: int) -> dict:
    return {"type": "string", "maxLength": most}


_NAME, _COUNT = _text(40), {"type": "integer", "minimum": 0, "maximum": 99999}
_SENTIMENT = {"type": "string", "enum": ["positive", "negative", "mixed"]}
_TREND = {"type": "string", "enum": ["rising", "falling", "flat"]}
_THEME = {"sentiment": _SENTIMENT, "count": _COUNT, "excerpts": _list(_text(120), 2)}

SCHEMAS = {
    "monthly": _object(themes=_list(_object(name=_NAME, **_THEME), 4)),
    "app": _object(
        themes=_list(_object(name=_NAME, merges=_list(_NAME, 6), **_THEME), 5), summary=_text(400)
    ),
    "market": _object(
        apps=_list(_object(app=_NAME, sentiment=_SENTIMENT, trend=_TREND), 6),
        differentiators=_list(_object(app=_NAME, theme=_NAME), 4),
        summary=_text(600),
    ),
}


def parsed(stage: str, reply: str | dict) -> dict | None:
    """The reply's document, or None if it breaks its schema."""
    try:
        document = json.loads(reply) if isinstance(reply, str) else reply
        jsonschema.Draft202012Validator(SCHEMAS[stage]).validate(document)
    except (ValueError, jsonschema.ValidationError):
        return None
    return document

"""What scripted judges read and say."""

import json
import re

from support.endpoint import last_message


def material(request):
    """The fenced parts of a judge's request, by name."""
    parts = re.findall(r"<(\w+)-(\w{12})>\n(.*?)\n</\1-\2>", last_message(request), re.S)
    return {name: text for name, _, text in parts}


def reply(confidence=0.9, **fields):
    return json.dumps(fields | {"confidence": confidence})


def approving(text):
    """A judge that gives the best answer that its schema allows, and quotes `text` for it."""

    def best(schema):
        if labels := schema.get("enum"):
            return max(labels) if schema["type"] == "integer" or "done" in labels else labels[0]
        if schema["type"] == "object":
            return {key: best(part) for key, part in schema["properties"].items()}
        if schema["type"] == "array":
            return [best(schema["items"])] * schema.get("minItems", "maxItems" not in schema)
        return text if schema["type"] == "string" else 0.9

    return lambda request: json.dumps(best(request["response_format"]["json_schema"]["schema"]))

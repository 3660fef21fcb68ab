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

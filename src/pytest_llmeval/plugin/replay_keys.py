"""An SDK refuses to work without a key, though a replay needs none. So it is given a stand-in."""

import os
import re
from pathlib import Path

from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.project import RECORDINGS


def stand_ins(root: Path) -> dict[str, str]:
    """Only for the providers that were recorded: an application may go by which key is set."""
    recorded = set()
    for path in (root / RECORDINGS).glob("*.jsonl"):
        recorded.update(re.findall(rb'"request":{"provider":"(\w+)"', path.read_bytes()))
    wanted = [
        p.key_names for name, p in PROVIDERS.items() if name.encode() in (recorded or [b"openai"])
    ]
    return {names[0]: "replay" for names in wanted if names and not any(map(os.environ.get, names))}

"""How a page shows a stored image or PDF. One that is known only by its URL is never loaded."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pytest_llmeval.outputs.attachments import PDF, Attachment, attachments_in
from pytest_llmeval.outputs.store import Store


class Shown(NamedTuple):
    name: str
    digest: str
    is_image: bool
    address: str | None  # None where the file is not here, and "" where the page has it already


Locate = Callable[[Attachment], str | None]


def shown_in(value: object, locate: Locate) -> list[Shown]:
    stored = {file.digest: file for file in attachments_in(value) if not file.url}
    return [Shown(f.name, f.digest, f.media_type != PDF, locate(f)) for f in stored.values()]


def linked(root: Path, base: str) -> Locate:
    """For the dashboard, which serves them."""
    store = Store(root)
    return lambda file: f"{base}/attachments/{file}" if store.has(file) else None


def embedded(root: Path) -> Locate:
    """For a page that is one file. It holds each once, and its script copies the address."""
    store = Store(root)
    held: set[str] = set()

    def locate(file: Attachment) -> str | None:
        if file.digest in held:
            return ""
        if not store.has(file):
            return None
        held.add(file.digest)
        return store.fetched(file).data_url

    return locate

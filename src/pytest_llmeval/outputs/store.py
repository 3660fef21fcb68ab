"""Each attachment is stored once, under its hash. A result holds a reference in its place."""

import os
import re
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import digest, write_atomic
from pytest_llmeval.outputs.attachments import (
    BASE64_STARTS,
    ENCODED,
    REFERENCE,
    Attachment,
    attachment_in,
    file_in,
    has_suffix,
)
from pytest_llmeval.outputs.objects import replaced
from pytest_llmeval.project import ATTACHMENTS

_IN_JSON = re.compile(rf'"({ENCODED})(?=\\?")'.encode())  # also within a stream's text
_STARTS = tuple(map(str.encode, BASE64_STARTS))


class Store:
    def __init__(self, root: Path) -> None:
        self.folder = root / ATTACHMENTS

    def path(self, reference: str) -> Path | None:
        found = REFERENCE.fullmatch(reference)
        return found and self.folder / f"{found[1]}{found[2].lower()}"

    def has(self, reference: str) -> bool:
        return bool((path := self.path(reference)) and path.is_file())

    def keep(self, attachment: Attachment) -> str:
        reference = attachment.reference
        if path := self.path(reference):
            try:
                os.utime(path)  # or pruning might take it before its result is logged
            except OSError:
                if attachment.is_at_hand:
                    self.put(reference, attachment.read_bytes())
        return reference

    def put(self, reference: str, data: bytes) -> None:
        """Unless the reference is to other content."""
        if (path := self.path(reference)) and path.stem == digest(data, 32):
            write_atomic(path, data)

    def files(self) -> list[Path]:
        return [path for path in self.folder.glob("[0-9a-f]*.*") if has_suffix(path.name)]

    def kept(self, value: Any) -> Any:
        """`value`, with references for its attachments."""

        def swap(part: Any) -> Any:
            if (found := attachment_in(part)) is None:
                return None
            if found.url and found is part:  # as bare text it would no longer read as one
                return {"type": "file", "source": {"url": found.url, "mime_type": found.media_type}}
            return self.keep(found) if not found.url and has_suffix(found.reference) else part

        return replaced(value, swap)

    def kept_in_json(self, data: bytes) -> bytes:
        """The same for those in base64, as a trace has them in each provider's form."""

        def swap(match: re.Match[bytes]) -> bytes:
            found = file_in(match[1].decode())
            return f'"{self.keep(found)}'.encode() if found else match[0]

        return _IN_JSON.sub(swap, data) if any(map(data.__contains__, _STARTS)) else data

    def fetched(self, attachment: Attachment) -> Attachment:
        """With its content, where it is only a reference."""
        if attachment.is_at_hand or (path := self.path(attachment)) is None:
            return attachment
        if not path.is_file():
            raise LlmevalError(f"{attachment.name} is not in {ATTACHMENTS}. Run its case again.")
        return Attachment.of_bytes(path.read_bytes(), attachment.media_type)


def referenced(request: Any) -> Any:
    """A request as a recording holds it: the hash of a file is enough to tell it from another."""
    return replaced(request, lambda part: (found := file_in(part)) and found.reference)

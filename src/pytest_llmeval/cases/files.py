"""The images and PDFs that a case names by their paths."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json
from pytest_llmeval.outputs.attachments import (
    TYPES,
    Attachment,
    attachment_in,
    attachments_in,
    has_suffix,
)
from pytest_llmeval.outputs.objects import replaced

_FIELDS = ("input", "expected", "context", "columns")
_ANY = re.compile(rf'\.(?:{"|".join(end[1:] for end in TYPES)})"'.encode(), re.I)


def with_files(case: Case, root: Path, folder: Path | None, source: Path | str) -> Case:
    """Each text that is the path of such a file, from `folder` or `root`, becomes an Attachment."""
    given = {name: getattr(case, name) for name in _FIELDS}
    if not _ANY.search(to_json(given)):
        return case
    starts = [start.resolve() for start in (folder or root, root)]

    def find(text: str, *, certain: bool) -> Attachment | None:
        if not has_suffix(text) or re.match(r"(?!file:)\w+://", text):
            return None
        for start in starts:
            path = start / text.removeprefix("file://")
            # A dataset from elsewhere must not be able to send this machine's files to a model.
            with suppress(OSError, ValueError):  # such as a text that is too long for a name
                if path.is_file() and any(map(path.resolve().is_relative_to, starts)):
                    return Attachment.of_file(path, text)
        if certain or text.startswith("file://"):
            problem = f"{text} is no file in the dataset's folder or the project. Correct the path."
            raise InputError(problem, source, case.line)
        return None

    def swap(value: Any) -> Any:
        if isinstance(value, str):
            return None if isinstance(value, Attachment) else find(value, certain=False)
        if (part := isinstance(value, dict) and attachment_in(value)) and part.url:
            found = find(part.url, certain=True)
            return replaced(value, lambda text: found if text == part.url else None)
        return None

    made = replaced(given, swap)
    specified = made | {"columns": made["columns"] | {"output": None}}
    files = tuple(found.digest for found in attachments_in(specified) if found.path)
    return msgspec.structs.replace(case, **made, files=files)

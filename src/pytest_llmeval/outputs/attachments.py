"""Images and PDFs, in whatever form a case, a message or an output holds them."""

import base64
import io
import mimetypes
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import digest, read_bytes
from pytest_llmeval.outputs.objects import Fields, fields_of, replaced

PDF = "application/pdf"
TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": PDF,
}
_SIGNATURES = {
    ".png": rb"\x89PNG\r\n",
    ".jpg": rb"\xff\xd8\xff",
    ".gif": rb"GIF8[79]a",
    ".webp": rb"RIFF....WEBP",
    ".pdf": rb"%PDF-",
}
BASE64_STARTS = ("iVBORw0K", "/9j/", "_9j_", "R0lGOD", "UklGR", "JVBERi0")  # of those signatures
ENCODED = rf"(?:data:[\w.+/-]+;base64,)?(?:{'|'.join(BASE64_STARTS)})[A-Za-z0-9+/_-]{{8,}}+={{0,2}}"
_ENCODED = re.compile(ENCODED)
REFERENCE = re.compile(
    rf"attachment:([0-9a-f]{{32}})/[\w.-]*((?i:{'|'.join(map(re.escape, TYPES))}))"
)
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")
_MEDIA = ("image", "document", "file", "audio", "video")
_PART_TYPES = re.compile(rf"(input_)?({'|'.join(_MEDIA)})([_-]url)?|binary|uploaded-file")
# Where the providers and frameworks keep a part's content, and its media type.
_SOURCES = (
    *("image_url", "inline_data", "file_data", "input_audio", "source", *_MEDIA, "data", "base64"),
    *("bytes", "path", "url", "file_url", "file_uri", "uri", "file_id"),
)
_HELD = {"source", "data", "file_uri"}
_TYPE_NAMES = ("media_type", "mime_type", "_media_type", "image_mimetype", "document_mimetype")


class Attachment(str):
    """An image or a PDF. As text it is its path as the case gives it, its URL, or its reference."""

    media_type: str
    path: Path | None = None
    url: str | None = None  # where the provider is to fetch it
    _data: bytes | None = None

    @classmethod
    def of_file(cls, path: Path, text: str | None = None) -> "Attachment":
        made = cls(text or path)
        made.path, made.media_type = path, TYPES[path.suffix.lower()]
        state = path.stat()  # hashed now, since the application may move or change it
        made.digest = _file_digest(path, state.st_mtime_ns, state.st_size)
        return made

    @classmethod
    def of_bytes(cls, data: bytes, media_type: str = "application/octet-stream") -> "Attachment":
        suffix = suffix_of(data)
        made = cls(f"attachment:{digest(data, 32)}/file{suffix or ''}")
        made._data, made.media_type = data, TYPES[suffix] if suffix else media_type
        return made

    @classmethod
    def of_url(cls, url: str, media_type: str) -> "Attachment":
        made = cls(url)
        made.url, made.media_type = url, media_type
        return made

    @classmethod
    def of_reference(cls, found: re.Match[str]) -> "Attachment":
        made = cls(found[0])
        made.digest, made.media_type = found[1], TYPES[found[2].lower()]
        return made

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.rpartition("/")[2]

    @property
    def reference(self) -> str:
        """What stands for it in a stored result."""
        name = re.sub(r"[^\w.-]", "_", self.name)
        return f"attachment:{self.digest}/{name}"

    @property
    def is_at_hand(self) -> bool:
        return self.path.is_file() if self.path else bool(self._data)

    def read_bytes(self) -> bytes:
        if self.path:
            return read_bytes(self.path)
        if self._data is None:
            raise LlmevalError(f"only the address of {self[:100]} is known, and not its content.")
        return self._data

    @cached_property
    def digest(self) -> str:
        return digest(self.url or self.read_bytes(), 32)

    @property
    def data_url(self) -> str:
        data = self.read_bytes()
        # Providers refuse a JPEG that is declared a PNG, as its name may say.
        media_type = TYPES.get(suffix_of(data) or "", self.media_type)
        return f"data:{media_type};base64,{base64.b64encode(data).decode()}"

    @property
    def part(self) -> Fields:
        """As a part of a message in OpenAI's chat form."""
        fetched = self.url is None or re.match(r"(https?|gs)://", self.url)
        if not fetched or not (self.media_type == PDF or self.media_type.startswith("image/")):
            raise LlmevalError(
                f"{self[:60]} ({self.media_type}) cannot be sent to a model. Give the content or "
                "the URL of an image or a PDF."
            )
        if self.media_type != PDF:
            return {"type": "image_url", "image_url": {"url": self.url or self.data_url}}
        file = {"filename": self.name, "file_data": self.url or self.data_url}
        return {"type": "file", "file": file}


@lru_cache(maxsize=4096)
def _file_digest(path: Path, changed: int, size: int) -> str:
    return digest(read_bytes(path), 32)


def suffix_of(data: bytes) -> str | None:
    return next((end for end, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)


def has_suffix(name: str) -> bool:
    return name[-5:].lower().endswith(tuple(TYPES))


def is_encoded(text: str) -> bool:
    """Whether it is an image or a PDF in base64, bare or as a data URL."""
    return _ENCODED.fullmatch(text) is not None


def decoded(text: str) -> bytes:
    """Google's SDK writes the URL-safe alphabet."""
    try:
        return base64.urlsafe_b64decode(text.rpartition(",")[2] + "==")
    except ValueError:
        return b""


def file_in(value: Any) -> Attachment | None:
    """The image or PDF that a value is by itself."""
    if isinstance(value, str):
        if isinstance(value, Attachment):
            return value
        if stored := REFERENCE.fullmatch(value):
            return Attachment.of_reference(stored)
        value = decoded(value) if is_encoded(value) else None
    elif isinstance(value, Path):
        return Attachment.of_file(value) if has_suffix(value.name) and value.is_file() else None
    elif type(value).__module__.startswith("PIL.") and hasattr(value, "save"):
        value.save(buffer := io.BytesIO(), "PNG")
        value = buffer.getvalue()
    if isinstance(value, bytes | bytearray) and suffix_of(data := bytes(value)):
        return Attachment.of_bytes(data)
    return None


def part_in(part: Fields) -> Attachment | None:
    """The attachment in a part of a message, in any provider's or framework's form."""
    kind = part.get("type") or part.get("block_type") or part.get("kind")
    if kind is None:  # Gemini and Bedrock name the kind in the key
        keys = ("inline_data", "file_data", *(_MEDIA if len(part) == 1 else ()))
        kind = next((key for key in keys if fields_of(part.get(key)).keys() & _HELD), None)
    elif not (isinstance(kind, str) and _PART_TYPES.fullmatch(kind)):
        return None
    source: Any = part
    stated = None
    while kind and (held := fields_of(source)):
        stated = next((held[name] for name in _TYPE_NAMES if name in held), stated)
        source = next((held[name] for name in _SOURCES if name in held), None)
    if not kind or (not isinstance(source, str | bytes | Path) and not _is_url(source)):
        return None
    if isinstance(source, bytes) and not suffix_of(source) and source.isascii():
        source = source.decode()  # LlamaIndex keeps base64 as bytes
    if found := file_in(source):
        return found
    if isinstance(source, bytes):
        return Attachment.of_bytes(source, str(stated or kind))
    if inline := _DATA_URL.match(text := str(source)):
        return Attachment.of_bytes(decoded(text), inline[1])
    if stated and re.fullmatch(r"[\w+/-]{64,}=*", text):
        return Attachment.of_bytes(decoded(text), str(stated))
    named = mimetypes.guess_type(PurePosixPath(text.partition("?")[0]).name)[0]
    return Attachment.of_url(text, str(stated or named or ("image/*" if "image" in kind else kind)))


def _is_url(value: object) -> bool:
    return type(value).__name__.endswith("Url")  # pydantic's


def attachment_in(value: Any) -> Attachment | None:
    """The same amid the user's data, where a record may only resemble a part."""
    if not isinstance(value, dict):
        return file_in(value)
    if not (value.keys() <= _PART_KEYS and (found := part_in(fields_of(value)))):
        return None
    nested = any(isinstance(item, dict) for item in value.values())
    certain = nested or value.get("type") in ("image_url", "input_image", "input_file")
    return found if certain or not found.url else None


_PART_KEYS = {
    *_SOURCES,
    *_TYPE_NAMES,
    *("type", "inlineData", "fileData", "detail", "filename", "source_type", "cache_control"),
}


def with_stand_ins(value: Any, stand_in: Callable[[Attachment], Any]) -> Any:
    """`value`, with each of its attachments replaced."""
    return replaced(value, lambda part: (found := attachment_in(part)) and stand_in(found))


def with_parts(value: Any) -> Any:
    """`value`, where each part of a message that names a file by its path holds the file."""

    def swap(part: Any) -> Any:
        found = attachment_in(part) if isinstance(part, dict) else None
        if not (found and found.path):
            return None
        if part.get("type") in ("image_url", "input_image", "input_file"):  # they take a data URL
            return replaced(part, lambda text: found.data_url if text is found else None)
        return found.part

    return replaced(value, swap)


def attachments_in(value: Any) -> list[Attachment]:
    found: list[Attachment] = []

    def note(attachment: Attachment) -> Attachment:
        found.append(attachment)
        return attachment

    with_stand_ins(value, note)
    return found


def as_parts(content: Iterable[Any]) -> list[Any]:
    """Texts and attachments as the content of a message in OpenAI's chat form."""
    return [
        found.part
        if (found := file_in(part))
        else {"type": "text", "text": part}
        if isinstance(part, str)
        else part
        for part in content
    ]

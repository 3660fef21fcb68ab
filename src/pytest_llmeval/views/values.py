"""Any recorded value as indented lines: text keeps its line breaks, structures their shape."""

from collections.abc import Iterator

import msgspec

from pytest_llmeval.files import as_text, to_json
from pytest_llmeval.views.terminal import Line, wrapped


def as_json(value: object) -> str:
    return msgspec.json.format(to_json(value)).decode()


def value_lines(
    title: str, value: object, width: int, indent: str = "", most: int | None = None
) -> Iterator[Line]:
    """`most` limits the characters shown of each text, and a list to a twentieth as many items."""
    head, inner = f"{title}: " if title != "-" else "- ", indent + "  "
    if isinstance(value, dict | list) and value and not _fits(value, width - len(indent + head)):
        parts = list(value.items()) if isinstance(value, dict) else [("-", v) for v in value]
        shown = parts[: most and most // 20]
        lines = [line for key, part in shown for line in value_lines(key, part, width, inner, most)]
        if title == "-":
            lines[0] = f"{indent}- {lines[0][0].removeprefix(inner)}", ""
        else:
            yield indent + head.rstrip(), ""
        yield from lines
        if len(shown) < len(parts):
            yield f"{inner}… {len(parts) - len(shown):,} more (--full shows them)", ""
        return
    text = f"{value:.6g}" if isinstance(value, float) else as_text(value)
    if most is not None and len(text) > most:
        text = f"{text[:most]}… {len(text) - most:,} more characters (--full shows them)"
    first, *rest = text.strip("\n").split("\n")
    for margin, part in [(indent, head + first), *((inner, part) for part in rest)]:
        yield from wrapped(part, width, margin)


def _fits(value: object, room: int) -> bool:
    """A short list of numbers or words reads best on one line."""
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        return False
    return len(value) < room and len(as_text(value)) <= room

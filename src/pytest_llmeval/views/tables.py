"""Rows as aligned columns of text."""

from collections.abc import Container, Sequence


def width_of(text: str) -> int:
    """In a terminal, where a Chinese character takes two cells and an accent none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The columns whose numbers are in `right` end at one place, and the others begin at one."""
    padded = []
    for number, column in enumerate(zip(*rows, strict=True)):
        widths = list(map(width_of, column))
        widest = max(widths)
        gaps = zip(column, (" " * (widest - width) for width in widths), strict=True)
        padded.append([gap + cell if number in right else cell + gap for cell, gap in gaps])
    return ["  ".join(row) for row in zip(*padded, strict=True)]


def without_empty_columns(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """The first row is a header."""
    columns = (column for column in zip(*rows, strict=True) if any(column[1:]))
    return list(zip(*columns, strict=True))

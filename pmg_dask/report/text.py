"""Paragraphs and tables for a terminal."""

import math
import textwrap
from collections.abc import Collection, Iterable, Mapping

WIDTH = 100


def paragraph(text: str, width: int = WIDTH) -> str:
    return textwrap.fill(_printable(text), width, break_on_hyphens=False)


def columns(table: Mapping[str, Iterable[str]], right: Collection[str] = ()) -> list[str]:
    """A heading line and a line for each row. The columns named in `right` are aligned there."""
    padded = []
    for heading, cells in table.items():
        texts = [_printable(text) for text in (heading, *cells)]
        width = max(map(len, texts))
        padded.append([x.rjust(width) if heading in right else x.ljust(width) for x in texts])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _printable(text: str) -> str:
    """A class's name must not be able to move the cursor."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def formatted(values: Iterable[float], form: str) -> list[str]:
    return ["–" if math.isnan(value) else form.format(value) for value in values]

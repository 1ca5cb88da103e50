"""Comparing and showing text that people typed."""

import unicodedata
from collections.abc import Iterable, Sequence

# What stands for "no value" among numbers and labels, in `canonical` form.
MISSING_WORDS = frozenset(
    ("", "?", "-", "--", ".", "–", "—", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null")
) | {"none", "\\n"}


def canonical(text: str) -> str:
    """The form shared by spellings that differ only in case, spacing or Unicode form."""
    return spelling(text).casefold()


def spelling(text: str) -> str:
    """As `canonical`, but letter case counts."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def printable(text: str) -> str:
    """Escape the characters that would move a terminal's cursor or reorder its line."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char
        for char in text
    )


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    texts = (repr(value) for value in values[:most])
    shown = ", ".join(text if len(text) <= 60 else f"{text[:45]}...{text[-12:]}" for text in texts)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.5g}"
    return "" if cell is None else printable(str(cell))


def _width(text: str) -> int:
    """In a terminal's columns: Chinese characters take two, and combining accents none."""
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spacing)


def aligned(lines: Iterable[Iterable[object]], numbers_from: float = float("inf")) -> str:
    """A table for a terminal. Columns that hold numbers are set to the right."""
    columns = []
    for place, cells in enumerate(zip(*lines, strict=True)):
        texts = [_shown(cell) for cell in cells]
        width = max(map(_width, texts))
        right = place >= numbers_from or any(isinstance(cell, int | float) for cell in cells)
        gaps = [" " * (width - _width(text)) for text in texts]
        columns.append([g + t if right else t + g for g, t in zip(gaps, texts, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

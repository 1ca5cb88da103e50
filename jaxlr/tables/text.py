"""Comparing and showing text that people typed."""

import unicodedata
from collections.abc import Sequence

# What stands for "no value" among numbers and labels, in `canonical` form.
MISSING_WORDS = frozenset(
    ("", "?", "-", "--", ".", "–", "—", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null")
) | {"none", "\\n"}


def canonical(text: str) -> str:
    """The form shared by spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def printable(text: str) -> str:
    """Escape the characters that would move a terminal's cursor or reorder its line."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char
        for char in text
    )


def listing(values: Sequence[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    shown = ", ".join(repr(value)[:60] for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"

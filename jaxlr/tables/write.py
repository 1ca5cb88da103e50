"""CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from typing import IO

import pandas as pd

# A spreadsheet set to semicolons or tabs starts a new cell after those too.
_FORMULA = r"(^|[;\t\r\n])([ \t\r\n\"]*[-=+@＝＋－＠])"
_SIGNED_NUMBER = r"[-+]\d+([.,]\d+)?([eE][-+]?\d+)?"


def write_csv(frames: Iterable[pd.DataFrame], stream: IO[str]) -> None:
    """Write frames under one header. Text that could start a formula gets an apostrophe."""
    for index, frame in enumerate(frames):
        columns = [c if c.dtype.kind in "biufM" else _defused(c) for _, c in frame.items()]
        header = index == 0 and _defused(frame.columns.to_series()).tolist()
        pd.concat(columns, axis=1).to_csv(stream, header=header, index=False, lineterminator="\n")


def _defused(column: pd.Series) -> pd.Series:
    texts = column.astype("string").str.replace("\r\n?", "\n", regex=True)
    is_number = texts.str.fullmatch(_SIGNED_NUMBER, na=True)
    return texts.where(is_number, texts.str.replace(_FORMULA, r"\1'\2", regex=True))

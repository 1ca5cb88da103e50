"""CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet set to semicolons or tabs starts a new cell after those too.
_FORMULA = r"(^|[;\t\r\n])([ \t\r\n\"]*[-=+@＝＋－＠])"
_SPECIAL = r'[-=+@＝＋－＠,"\r\n]'
_SIGNED_NUMBER = r"[-+]\d+([.,]\d+)?([eE][-+]?\d+)?"


def write_csv(frames: Iterable[pd.DataFrame], stream: IO[str]) -> None:
    """Write frames under one header. Text that could start a formula gets an apostrophe."""
    # pandas' writer is ten times slower, and Arrow's puts all text in quotes.
    for index, frame in enumerate(frames):
        if index == 0:
            stream.write(",".join(_fields(frame.columns.to_series()).to_pylist()) + "\n")
        columns = [_fields(column) for _, column in frame.items()]
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        stream.write("\n".join([*lines.to_pylist(), ""]))


def _fields(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.string())
    texts = pa.array(column.astype("string")).cast(pa.string())
    if not pc.any(pc.match_substring_regex(texts, _SPECIAL)).as_py():
        return texts
    texts = pc.replace_substring_regex(texts, "\r\n?", "\n")
    is_number = pc.match_substring_regex(texts, f"^{_SIGNED_NUMBER}$")
    texts = pc.if_else(is_number, texts, pc.replace_substring_regex(texts, _FORMULA, r"\1'\2"))
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, '[,"\n]'), quoted, texts)

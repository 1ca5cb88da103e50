"""What a column is, judged by its name and values and never by the labels."""

import re

import numpy as np
import pyarrow as pa

from jaxlr.tables.dates import holds_dates
from jaxlr.tables.frames import name_key, spread_sample

NUMBER, CATEGORY, DATE, ID, TEXT, CONSTANT = KINDS = (
    "number", "category", "date", "id", "free text", "constant"
)  # fmt: skip

_ENTITY = (
    "(customer|cust|client|user|account|acct|member|subscriber|patient|subject|person|passenger"
    "|employee|student|applicant|order|loan|invoice|transaction|record|row|case|sample|phone)"
)
_ENTITY_ID = re.compile(
    rf"{_ENTITY}[.-]?(id|no\.?|nr|num|number|key)|id{_ENTITY}|id|uid|uuid|guid|row\.?names?"
    r"|unnamed:0|indexlevel0|(客户|用户)(id|号)|.*编号|序号"
)
_ANY_ID = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[^A-Z]I[dD]$")
_WITH_UNIT = re.compile(r"-?\d[\d.,]* [^\d\s]{1,8}")
_FEW_LEVELS = 50
# In a shorter table, distinct whole numbers in a narrow range are as likely a measurement.
_ROWS_TO_TELL = 30


def is_named_as_id(name: str) -> bool:
    return bool(_ENTITY_ID.fullmatch(name_key(name)) or _ANY_ID.search(name.strip()))


def kind_of_numbers(name: str, values: np.ndarray, leads_headerless: bool) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    filled = values[~np.isnan(values)]
    if not len(filled):
        return CONSTANT, "it is empty"
    low, high, complete = filled.min(), filled.max(), len(filled) == len(values)
    if low == high and complete:
        return CONSTANT, "it has one value"
    if (filled != np.rint(filled)).any():
        return NUMBER, ""
    if is_named_as_id(name):
        return _kind_of_named_id(name, len(np.unique(filled)), len(filled))
    if complete and len(values) >= _ROWS_TO_TELL:
        # Twice the row count allows for rows removed after they were numbered.
        counts_rows = len(values) - 1 <= high - low < 2 * len(values)
        is_key = leads_headerless and low >= 1000
        if (counts_rows or is_key) and len(np.unique(values)) == len(values):
            return ID, "it numbers the rows"
    return NUMBER, ""


def kind_of_text(name: str, cells: pa.Array) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    levels, filled = len(cells.unique().drop_null()), len(cells) - cells.null_count
    if levels + bool(cells.null_count) <= 1:
        return CONSTANT, "it has one value" if filled else "it is empty"
    if is_named_as_id(name):
        return _kind_of_named_id(name, levels, filled)
    if holds_dates(cells):
        return DATE, "dates do not recur; name it under --features to use it as a number"
    if levels > _FEW_LEVELS and re.fullmatch(_ENTITY, name_key(name)):
        return ID, "its name says so"
    sample = spread_sample(cells)
    if levels > _FEW_LEVELS and all(map(_WITH_UNIT.fullmatch, sample)):
        return TEXT, "its numbers carry units; remove these to use it"
    words = np.mean([len(text.split()) for text in sample])
    if filled >= 10 and words >= 4 and levels > filled / 2:
        return TEXT, "few of its sentences repeat"
    if filled >= 10 and levels > 0.9 * filled:
        return ID, "nearly every value is different"
    return CATEGORY, ""


def _kind_of_named_id(name: str, levels: int, filled: int) -> tuple[str, str]:
    """A plan_id with five values names a category; a customer_id never does."""
    if levels > min(_FEW_LEVELS, filled / 2) or _ENTITY_ID.fullmatch(name_key(name)):
        return ID, "its name says so"
    return CATEGORY, ""

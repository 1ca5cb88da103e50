"""Dates as days since 1970."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables.frames import as_cells, spread_sample
from jaxlr.tables.numbers import Numbers
from jaxlr.tables.text import MISSING_WORDS, canonical
from jaxlr.type_aliases import PerRow

ISO = "ISO8601"
_IN_DIGITS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%m %Y")
_IN_WORDS = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%b %Y", "%B %Y")
DATE_FORMATS = (ISO, *_IN_DIGITS, *_IN_WORDS)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"((19|20)\d\d[-/.年](0?[1-9]|1[0-2])([-/.月]\d\d?日?)?|\d\d?[-/. ](\d\d?|{_MONTH})[-/. ]"
    rf"(\d\d){{1,2}}|{_MONTH}( \d\d?,?)? \d{{4}}|\d\d/(19|20)\d\d)([ t]\d\d?:\d\d.*)?"
)
# A spreadsheet's date without its format: five digits count the days from 1927 to 2173.
_SERIAL = r"\d{5}([.,]\d+)?"
_SERIAL_OF_1970, _SERIAL_OF_2100 = 25569, 73051
_TRIAL_DATES = 50  # rule out most formats, before those left are tried on the whole column
_MOSTLY = 0.8  # a column of dates may also hold words, such as "never"


def are_dates(sample: Iterable[str]) -> bool:
    texts = set(map(canonical, set(sample))) - MISSING_WORDS
    return sum(bool(_DATE.fullmatch(text)) for text in texts) > _MOSTLY * len(texts)


def are_days(low: float, high: float) -> bool:
    """Whether numbers in this range could be a spreadsheet's serial dates, or YYYYMMDD."""
    are_serial = low >= 10_000 and _SERIAL_OF_1970 <= high < _SERIAL_OF_2100
    return are_serial or 1900_01_01 <= low <= high <= 2099_12_31


def date_format(column: pd.Series) -> str:
    """The one format that reads every date in the column."""
    if column.dtype.kind == "M":
        return ISO
    texts = as_cells(column).unique().drop_null().to_pylist()
    texts = pd.Series([text for text in texts if canonical(text) not in MISSING_WORDS], dtype="str")
    if (
        not np.isnan(to_days(texts[:_TRIAL_DATES], ISO)).any()
        and not np.isnan(to_days(texts, ISO)).any()
    ):
        return ISO
    misses = {form: np.isnan(to_days(texts[:_TRIAL_DATES], form)).sum() for form in DATE_FORMATS}
    readings = {
        form: to_days(texts, form) for form in misses if misses[form] == min(misses.values())
    }
    best = min(readings, key=lambda form: np.isnan(readings[form]).sum())
    if (unread := np.isnan(readings[best])).any():
        raise InputError(
            f"Column {column.name!r}: {texts[unread.argmax()]!r} is not a date in the form of "
            "the others. Write dates as YYYY-MM-DD."
        )
    for days in readings.values():
        if not np.isnan(days).any() and (differs := days != readings[best]).any():
            raise InputError(
                f"Column {column.name!r}: {texts[differs.argmax()]!r} could have the day or the "
                "month first. Write dates as YYYY-MM-DD."
            )
    return best


def to_days(column: pd.Series, form: str) -> PerRow:
    """NaN where a cell is blank or is no date in `form`, in ISO 8601 or as a serial number."""
    if column.dtype.kind == "M":
        return _days(column, ISO)
    encoded = as_cells(column).fill_null("").dictionary_encode()
    texts = encoded.dictionary.to_pandas()
    days = _days(texts, ISO)
    if (serial := texts.str.fullmatch(_SERIAL).to_numpy()).any():
        days[serial] = texts[serial].str.replace(",", ".").astype(float) - _SERIAL_OF_1970
    clocks = _CLOCKS if texts.str.contains(":", regex=False).any() else _CLOCKS[:1]
    for clock in () if form == ISO else clocks:
        if (unread := np.isnan(days) & (texts != "").to_numpy()).any():
            words = texts[unread].str.replace("[-/., 年月日]+", " ", regex=True).str.strip()
            days[unread] = _days(words, form + clock)
    return days[encoded.indices.to_numpy()]


def sortable_times(column: pd.Series) -> PerRow:
    """A date or number column as floats in time order, with NaN for a blank."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "M" or are_dates(spread_sample(cells := as_cells(column))):
        return to_days(column, date_format(column))
    if (numbers := Numbers(cells, ".")).unreadable.any():
        stranger = cells[int(numbers.unreadable.argmax())].as_py()
        raise InputError(f"Column {column.name!r}: {stranger!r} is neither a date nor a number.")
    return numbers.values(".")


def _days(values: pd.Series, form: str) -> PerRow:
    moments = pd.to_datetime(values, format=form, errors="coerce", utc=True)
    elapsed = moments.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return elapsed / np.timedelta64(1, "D")

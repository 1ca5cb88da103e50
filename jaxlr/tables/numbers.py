"""Numbers as people write them: either decimal mark, thousands marks, signs and gaps."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.tables.text import MISSING_WORDS, canonical
from jaxlr.type_aliases import PerRow

# Digits that name something: a number would lose the leading zero or the last places.
CODE = r"^(0\d+|\d{16,})$"
# The commonest of MISSING_WORDS as they are written, for Arrow, which does not fold case.
GAPS = ["", " ", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]
_SIGNS = r"\s*(r\$|us\$|usd|eur|gbp|chf|[$€£¥₹₽₩元%])\s*"
# A mark that cannot separate thousands, by the digits after it or the zero before it.
SURELY_DECIMAL = r"[.,](\d{0,2}|\d{4,}|.*[eE].*)$|^-?0?[.,]"
_HEAD_CELLS = 1000  # looking at so many first is quick, and nearly always settles a question
# Brackets, a true or a trailing minus, and the apostrophe with which spreadsheets guard a sign.
_REWRITES = (
    (r"^'([-+])", r"\1"),
    (r"^\((.*)\)$|^−(.*)|^([^-]*\d)[-−]$", r"-\1\2\3"),
    ("^true$", "1"),
    ("^false$", "0"),
)
# A number with something around it: "CAD 3.50", "12 kg", "<5", "3k". Not "A12", "12B" or "AB 12".
_QUANTITY = re.compile(
    r"\D{0,4}\d[\d,.' ]*[.,]\d+\D{0,9}|[-+<>≤≥~≈=– ]{0,3}\d+( \D{1,8}|[^-_\dA-Z]{0,4}|[KM])"
)


def _unsigned(decimal: str, thousands: str) -> str:
    """The pattern of a plain number, or of one grouped in threes or the Indian way."""
    gap = f"[{thousands} '’]"
    plain = rf"(\d+([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?"
    grouped = rf"[1-9](\d{{0,2}}({gap}\d{{3}})+|\d?({gap}\d\d)+{gap}\d{{3}})([{decimal}]\d*)?"
    return f"({plain}|{grouped})"


# Most words and ids: ASCII without a digit, or more letters in a row than a currency has.
_PLAINLY_NO_NUMBER = re.compile(r"[ -/:-~]*$|.*[A-Za-z]{4}")
_ANY_NUMBER = re.compile(rf"('?[-+]|[−(])?({_unsigned('.', ',')}|{_unsigned(',', '.')})[-−)]?")


def is_number(text: str) -> bool:
    """A quick test of one cell, for telling what kind of row or column it stands in."""
    if _PLAINLY_NO_NUMBER.match(text):
        return False
    return bool(
        _ANY_NUMBER.fullmatch(text) or _ANY_NUMBER.fullmatch(re.sub(_SIGNS, "", canonical(text)))
    )


def unread_quantity(texts: Iterable[str]) -> str | None:
    """An example, if most of the cells that are no numbers are numbers in some other form."""
    words = [text for text in texts if not is_number(text) and canonical(text) not in MISSING_WORDS]
    quantities = [word for word in words if _QUANTITY.fullmatch(word) and word.count(".") < 3]
    return quantities[0] if 2 * len(quantities) > len(words) else None


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(False)


class Numbers:
    """A text column read with a decimal point and with a decimal comma; NaN where that fails."""

    readings: dict[str, PerRow]  # by decimal mark
    unreadable: PerRow  # neither mark makes a number of the cell, and it is not blank
    ambiguous: PerRow  # each mark makes another number of it, as with 1,234
    proven: set[str]  # the marks that some cell needs in order to be a number

    def __init__(self, cells: pa.Array, decimal: str | None, percent_points: bool = False) -> None:
        """With `percent_points`, 12% is 12 and not 0.12."""
        self.cells = cells
        self.ambiguous = self.is_percent = np.zeros(len(cells), bool)
        if not self._read_plainly(decimal):
            self._read_both_ways(percent_points)

    def _read_plainly(self, decimal: str | None) -> bool:
        """The fast way, for bare numbers with no mark, or with one that is surely decimal."""
        cells = self.cells
        data = bytes(cells.buffers()[2] or b"")
        marks = {mark for mark in ".," if ord(mark) in data}
        is_sure = len(marks) == 1 and matches(cells[:_HEAD_CELLS], SURELY_DECIMAL).any()
        if not (marks <= {decimal} or (is_sure and decimal is None)):
            return False
        cells = pc.replace_substring(cells, ",", ".") if "," in marks else cells
        values = plain_floats(cells)
        if values is None:
            values = plain_floats(pc.if_else(pc.is_in(cells, pa.array(GAPS)), None, cells))
        if values is None:
            return False
        self.unreadable, self.proven = np.isinf(values), marks if is_sure else set()
        values = np.where(self.unreadable, np.nan, values) if self.unreadable.any() else values
        self.readings = dict.fromkeys(".,", values)
        return True

    def _read_both_ways(self, percent_points: bool) -> None:
        encoded = self.cells.fill_null("").dictionary_encode()
        rows = encoded.indices.to_numpy()
        texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
        gaps = pc.is_in(texts, pa.array(MISSING_WORDS)).to_numpy(False)
        is_percent = matches(texts, "%") & (not percent_points)
        for old, new in ((_SIGNS, ""), *_REWRITES):
            texts = pc.replace_substring_regex(texts, old, new)
        point, comma = _read(texts, ".", ",", is_percent), _read(texts, ",", ".", is_percent)
        self.readings = {".": point[rows], ",": comma[rows]}
        self.ambiguous, self.is_percent = (np.abs(point - comma) > 0)[rows], is_percent[rows]
        self.unreadable = (np.isnan(point) & np.isnan(comma) & ~gaps)[rows]
        pairs = ((".", point, comma), (",", comma, point))
        self.proven = {
            mark for mark, own, other in pairs if (np.isnan(own) < np.isnan(other)).any()
        }

    def values(self, decimal: str) -> PerRow:
        """Each cell by `decimal`, or by the other mark where only that makes a number of it."""
        preferred, other = self.readings[decimal], self.readings[_other(decimal)]
        return preferred if preferred is other else np.where(np.isnan(preferred), other, preferred)

    def contradicts(self, decimal: str) -> bool:
        """Whether some cells depend on the mark while others show that it is not `decimal`."""
        return _other(decimal) in self.proven and bool(self.ambiguous.any())

    def ambiguity(self, name: str, place: Callable[[int], str]) -> InputError:
        row = int(self.ambiguous.argmax())
        return InputError(
            f"Column {name!r}, {place(row)}: {self.cells[row].as_py()!r} could be "
            f"{self.readings['.'][row]:g} or {self.readings[','][row]:g}. Give the decimal mark "
            "(--decimal . or --decimal ,) and use only that one in the column."
        )

    def stray_word(self, name: str, place: Callable[[int], str]) -> InputError:
        row = int(self.unreadable.argmax())
        may_be_header = row < 3
        line = re.match(r"line (\d+)", place(row)) if may_be_header else None
        return InputError(
            f"Column {name!r}, {place(row)}: {self.cells[row].as_py()[:60]!r} is not a finite "
            "number, unlike most of the column. Correct or blank the cell, delete the row if it "
            "holds units, totals or a second header, or name the column under --categorical or "
            "--drop." + (f" If it is the header, give --header-row {line[1]}." if line else "")
        )

    def check_percent_signs(self, name: str, decimal: str, place: Callable[[int], str]) -> None:
        """Beside 12%, a bare 0.13 is a share, but a bare 13 has more likely lost its sign."""
        if self.is_percent.any():
            sizes = np.nan_to_num(np.abs(self.values(decimal)))
            if (far := sizes > max(1, 10 * sizes[self.is_percent].max())).any():
                row = int(far.argmax())
                raise InputError(
                    f"Column {name!r}, {place(row)}: {self.cells[row].as_py()!r} has no percent "
                    "sign, unlike other cells, in which 12% is 0.12. Give all cells one, or none."
                )

    def likely_decimal(self, separator: str | None) -> str | None:
        """The decimal mark when no cell of the table proves it, or None if nothing hints at it."""
        if not self.ambiguous.any():
            return "."
        mark = "." if "." in self.cells[int(self.ambiguous.argmax())].as_py() else ","
        if mark == "." and separator in (",", None):
            return "."
        if not (np.abs(self.readings["."][~self.ambiguous]) > 0).any():
            return "." if mark == "." and separator != ";" else None
        # A program that writes 987 without decimals would not end a fraction as 1,230.
        keeps_zeros = matches(self.cells.filter(self.ambiguous), r"0\D*$").any()
        return _other(mark) if keeps_zeros or mark == separator else None


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."


def plain_floats(cells: pa.Array) -> PerRow | None:
    """The cells as floats, if all are bare numbers."""
    try:
        # Arrow is slow to fail on many cells, so a few go first.
        cells[:200].cast(pa.float64())
        return cells.cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None


def _read(texts: pa.Array, decimal: str, thousands: str, is_percent: np.ndarray) -> np.ndarray:
    valid = pc.if_else(matches(texts, f"^[-+]?{_unsigned(decimal, thousands)}$"), texts, None)
    bare = pc.replace_substring(
        pc.replace_substring_regex(valid, f"[{thousands} '’]", ""), ",", "."
    )
    values = bare.cast(pa.float64()).to_numpy(False)
    if is_percent.any():
        # An exponent gives the very float that a sheet stores for 7.1%, and a division does not.
        shares = pc.replace_substring_regex(bare, r"^([^e]*)$", r"\1e-2").cast(pa.float64())
        shares = np.where(matches(bare, "e"), values / 100, shares.to_numpy(False))
        values = np.where(is_percent, shares, values)
    return np.where(np.isinf(values), np.nan, values)

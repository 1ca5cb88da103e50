"""Numbers as people write them: either decimal mark, thousands marks, signs and gaps."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import in_one_piece, spread_sample
from jaxlr.tables.text import MISSING_WORDS, canonical

# Digits that name something: a number would lose the leading zero or the last places.
CODE = r"^(0\d+|\d{16,})$"
# The commonest of MISSING_WORDS as they are written, for the ways that do not fold case.
GAPS = ["", " ", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]
_SIGNS = r"\s*(r\$|us\$|usd|eur|gbp|chf|[$€£¥₹₽₩元%])\s*"
_SURELY_DECIMAL = r"[.,](\d{0,2}|\d{4,}|.*[eE].*)$|^-?0?[.,]"
_MOST_MIXED_LEVELS = 12
_CODE_SHARE = 0.05
_FEWEST_CODES = 10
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


_ANY_NUMBER = re.compile(rf"('?[-+]|[−(])?({_unsigned('.', ',')}|{_unsigned(',', '.')})[-−)]?")


def is_number(text: str) -> bool:
    """A quick test of one cell, for telling what kind of row or column it stands in."""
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

    def __init__(self, cells: pa.Array, decimal: str | None, percent_points: bool = False) -> None:
        """With `percent_points`, 12% is 12 and not 0.12."""
        self.cells = cells
        self.twofold = self.is_percent = np.zeros(len(cells), bool)
        if not self._read_plainly(decimal):
            self._read_both_ways(percent_points)

    def _read_plainly(self, decimal: str | None) -> bool:
        """The fast way, for bare numbers with no mark, or with one that is surely decimal."""
        cells = self.cells
        data = bytes(cells.buffers()[2] or b"")
        marks = {mark for mark in ".," if ord(mark) in data}
        is_sure = len(marks) == 1 and matches(cells[:1000], _SURELY_DECIMAL).any()
        if not (marks <= {decimal} or (is_sure and decimal is None)):
            return False
        cells = pc.replace_substring(cells, ",", ".") if "," in marks else cells
        values = _plain_floats(cells)
        if values is None:
            values = _plain_floats(pc.if_else(pc.is_in(cells, pa.array(GAPS)), None, cells))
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
        self.twofold, self.is_percent = (np.abs(point - comma) > 0)[rows], is_percent[rows]
        self.unreadable = (np.isnan(point) & np.isnan(comma) & ~gaps)[rows]
        pairs = ((".", point, comma), (",", comma, point))
        self.proven = {
            mark for mark, own, other in pairs if (np.isnan(own) < np.isnan(other)).any()
        }

    def values(self, decimal: str) -> np.ndarray:
        """Each cell by `decimal`, or by the other mark where only that makes a number of it."""
        preferred, other = self.readings[decimal], self.readings[_other(decimal)]
        return preferred if preferred is other else np.where(np.isnan(preferred), other, preferred)

    def contradicts(self, decimal: str) -> bool:
        """Whether some cells depend on the mark while others show that it is not `decimal`."""
        return _other(decimal) in self.proven and bool(self.twofold.any())

    def ambiguity(self, name: str, place: Callable[[int], str]) -> InputError:
        row = int(self.twofold.argmax())
        return InputError(
            f"Column {name!r}, {place(row)}: {self.cells[row].as_py()!r} could be "
            f"{self.readings['.'][row]:g} or {self.readings[','][row]:g}. Give the decimal mark "
            "(--decimal . or --decimal ,) and use only that one in the column."
        )

    def stray_word(self, name: str, place: Callable[[int], str]) -> InputError:
        row = int(self.unreadable.argmax())
        line = re.match(r"line (\d+)", place(row)) if row < 3 else None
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
        """The decimal mark when no cell of the table proves it, or None if it stays open."""
        if not self.twofold.any():
            return "."
        mark = "." if "." in self.cells[int(self.twofold.argmax())].as_py() else ","
        if mark == "." and separator in (",", None):
            return "."
        if not (np.abs(self.readings["."][~self.twofold]) > 0).any():
            return "." if mark == "." and separator != ";" else None
        # What writes 987 without decimals would not write the last zero of a fraction 1,230.
        keeps_zeros = matches(self.cells.filter(self.twofold), r"0\D*$").any()
        return _other(mark) if keeps_zeros or mark == separator else None


class NumberColumn(NamedTuple):
    values: np.ndarray
    decimal: str


def read_number_columns(
    columns: Mapping[str, pa.Array],
    *,
    lenient: Collection[str],
    place: Callable[[int], str],
    decimal: str | None = None,
    separator: str | None = None,
    proven: Collection[str] = (),
    hosts: Hosts = ALONE,
    faults: Faults = RAISING,
) -> dict[str, NumberColumn]:
    """Each text column that holds numbers.

    A stray word or an open mark is an error, except in `lenient` columns, which then stay text.
    `proven` holds the decimal marks that the table's other columns show.
    """
    candidates = {name: in_one_piece(cells) for name, cells in columns.items() if _numeric(cells)}
    codes = set().union(*hosts.gather([n for n, cells in candidates.items() if _are_codes(cells)]))
    numeric = {name: Numbers(c, decimal) for name, c in candidates.items() if name not in codes}
    shown = set(proven).union(*(n.proven for n in numeric.values() if not n.unreadable.any()))
    proven = set().union(*hosts.gather(sorted(shown)))
    result = {}
    for name, numbers in numeric.items():
        evidence = numbers.proven or proven
        mark = decimal or (
            min(evidence) if len(evidence) == 1 else numbers.likely_decimal(separator)
        )
        has_words = numbers.unreadable.any()
        is_open = mark is None or numbers.contradicts(mark)
        if (has_words and _words_belong(numbers)) or (name in lenient and (has_words or is_open)):
            continue
        with faults.noting(name):
            if has_words:
                raise numbers.stray_word(name, place)
            if mark is None or is_open:
                raise numbers.ambiguity(name, place)
            if name not in lenient:
                numbers.check_percent_signs(name, mark, place)
            result[name] = NumberColumn(numbers.values(mark), mark)
    return result


def plain_type(head: pa.Array, separator: str, decimal: str | None) -> pa.DataType | None:
    """The type of a column whose first cells are bare numbers that can mean nothing else."""
    head = head.filter(pc.invert(pc.is_in(head, pa.array(GAPS)))).drop_null()
    if not len(head) or _plain_floats(head) is None or _are_codes(head) or _has_one_length(head):
        return None
    if matches(head, r"^-?\d{1,15}$").all():
        return pa.int64()
    has_points = separator == "," or matches(head, _SURELY_DECIMAL).any()
    return pa.float64() if has_points and decimal != "," else None


def _are_codes(cells: pa.Array) -> bool:
    """Postcodes and "007", as against a measurement once typed as "07"."""
    head = cells[:5000].drop_null()[:500]
    head = head if len(head) == 500 else cells.drop_null()[:500]
    if matches(head, r"\d[.,]\d").any():
        return False
    if matches(head, CODE).mean() >= _CODE_SHARE:
        return True
    return (
        _has_one_length(head)
        and matches(cells.filter(pc.starts_with(cells, "0")), CODE).any().item()
    )


def _has_one_length(head: pa.Array) -> bool:
    lengths = pc.binary_length(head[:500]).unique().to_pylist()
    return len(lengths) == 1 and lengths[0] >= 3 and pc.ascii_is_decimal(head[0]).as_py()


def _numeric(cells: pa.Array) -> bool:
    """Whether numbers are most of a column's filled cells, or most of its distinct values."""
    sample = spread_sample(cells, 200)
    verdicts = {
        text: is_number(text) for text in set(sample) if canonical(text) not in MISSING_WORDS
    }
    if not verdicts and sample:  # The few numbers among many "NA" may have escaped the sample.
        sample = [text for text in spread_sample(cells.unique()) if any(map(str.isdigit, text))]
        return bool(sample) and all(map(is_number, sample))
    by_row = [verdicts[text] for text in sample if text in verdicts]
    return 2 * sum(by_row) > len(by_row) or 2 * sum(verdicts.values()) > len(verdicts)


def _words_belong(numbers: Numbers) -> bool:
    """Whether words are regular members of the column, and not strays among its numbers."""
    cells, words = numbers.cells, numbers.cells.filter(numbers.unreadable)
    if len(words) < max(3, 0.02 * len(cells)) or matches(words, r"(?i)^[-+]?inf|^#\D").any():
        return False
    if len(cells.unique()) <= _MOST_MIXED_LEVELS:  # Levels such as 0, 1, 2 and "3+".
        return True
    # Codes such as 17599 and "PC 17599": many different ones, and no fraction among them.
    codes = [word for word in spread_sample(words.unique()) if any(map(str.isdigit, word))]
    are_many = len(codes) >= _FEWEST_CODES and len(words) >= _CODE_SHARE * len(cells)
    return are_many and not unread_quantity(codes) and not (numbers.values(".") % 1 > 0).any()


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."


def _plain_floats(cells: pa.Array) -> np.ndarray | None:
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

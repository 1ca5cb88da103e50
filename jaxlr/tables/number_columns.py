"""Deciding which text columns of a table hold numbers, and with which decimal mark."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import in_one_piece, row_name, spread_sample
from jaxlr.tables.numbers import (
    CODE,
    GAPS,
    SURELY_DECIMAL,
    Numbers,
    is_number,
    matches,
    plain_floats,
    unread_quantity,
)
from jaxlr.tables.text import MISSING_WORDS, canonical
from jaxlr.type_aliases import PerRow

_SAMPLE_CELLS = 200  # enough to tell whether over half of a column's cells are numbers
_HEAD_CELLS = 500  # enough to show codes that are one cell in twenty
_CODE_SHARE, _FEWEST_CODES = 0.05, 10  # fewer among numbers are more likely typing errors
_WORD_SHARE, _FEWEST_WORDS = 0.02, 3  # likewise for words
_MOST_MIXED_LEVELS = 12  # a scale such as 0, 1, 2 and "3+" seldom has more steps


class NumberColumn(NamedTuple):
    values: PerRow
    decimal: str


class Clue(NamedTuple):
    """What some rows of a column show about how the whole table must be read."""

    column: str
    holds_codes: bool
    decimal_marks: list[str]


class NumberReader:
    """Reads in two steps, so that all parts of a table can pool their `clues` before `read`."""

    def __init__(self, columns: Mapping[str, pa.Array], decimal: str | None = None) -> None:
        self._decimal = decimal
        self._numbers: dict[str, Numbers] = {}
        self.clues: list[Clue] = []
        for name, pieces in columns.items():
            if not _is_mostly_numbers(pieces):
                continue
            if _are_codes(cells := in_one_piece(pieces)):
                self.clues.append(Clue(name, True, []))
                continue
            self._numbers[name] = numbers = Numbers(cells, decimal)
            if not numbers.unreadable.any():
                self.clues.append(Clue(name, False, sorted(numbers.proven)))

    def read(
        self,
        clues: Iterable[Clue],
        lenient: Collection[str],
        place: Callable[[int], str] = row_name,
        separator: str | None = None,
        faults: Faults = RAISING,
    ) -> dict[str, NumberColumn]:
        """Each column that holds numbers. `place` names a row in an error.

        A stray word or an undecided mark is an error, except in `lenient` columns, which then
        stay text.
        """
        clues = [Clue(*clue) for clue in clues]  # those of another process arrive as lists
        codes = {clue.column for clue in clues if clue.holds_codes}
        marks = {mark for clue in clues if clue.column not in codes for mark in clue.decimal_marks}
        result = {}
        for name, numbers in self._numbers.items():
            if name in codes:
                continue
            shown = numbers.proven or marks
            mark = self._decimal or (
                min(shown) if len(shown) == 1 else numbers.likely_decimal(separator)
            )
            has_words = numbers.unreadable.any()
            is_undecided = mark is None or numbers.contradicts(mark)
            if has_words and _words_belong(numbers):
                continue
            if name in lenient and (has_words or is_undecided):
                continue
            with faults.noting(name):
                if has_words:
                    raise numbers.stray_word(name, place)
                if mark is None or is_undecided:
                    raise numbers.ambiguity(name, place)
                if name not in lenient:
                    numbers.check_percent_signs(name, mark, place)
                result[name] = NumberColumn(numbers.values(mark), mark)
        return result


def merged_commas(by_part: list[list[str]]) -> list[str]:
    """The columns with a decimal comma. If only some parts show one, others may be misread."""
    if any(by_part) and not all(by_part):
        raise InputError(
            "Some parts were read with a decimal comma and some with a point. Write them all "
            "with one mark, and give it (--decimal . or --decimal ,)."
        )
    return list(dict.fromkeys(name for names in by_part for name in names))


def plain_type(head: pa.Array, separator: str, decimal: str | None) -> pa.DataType | None:
    """The type of a column whose first cells are bare numbers that can mean nothing else."""
    head = head.filter(pc.invert(pc.is_in(head, pa.array(GAPS)))).drop_null()
    if not len(head) or plain_floats(head) is None or _are_codes(head) or _has_one_length(head):
        return None
    if matches(head, r"^-?\d{1,15}$").all():
        return pa.int64()
    has_points = separator == "," or matches(head, SURELY_DECIMAL).any()
    return pa.float64() if has_points and decimal != "," else None


def _is_mostly_numbers(cells: pa.Array) -> bool:
    """Whether numbers are most of a column's filled cells, or most of its distinct values."""
    sample = spread_sample(cells, _SAMPLE_CELLS)
    verdicts = {
        text: is_number(text) for text in set(sample) if canonical(text) not in MISSING_WORDS
    }
    if not verdicts and sample:  # The few numbers among many "NA" may have escaped the sample.
        sample = _with_digits(cells)
        return bool(sample) and all(map(is_number, sample))
    by_row = [verdicts[text] for text in sample if text in verdicts]
    return 2 * sum(by_row) > len(by_row) or 2 * sum(verdicts.values()) > len(verdicts)


def _with_digits(cells: pa.Array) -> list[str]:
    """A sample of the distinct cells that hold a digit."""
    return [text for text in spread_sample(cells.unique()) if any(map(str.isdigit, text))]


def _are_codes(cells: pa.Array) -> bool:
    """Whether these are postcodes or "007", as against a measurement once typed as "07"."""
    head = cells[: 10 * _HEAD_CELLS].drop_null()  # spares copying a long column without its blanks
    head = (head if len(head) >= _HEAD_CELLS else cells.drop_null())[:_HEAD_CELLS]
    if matches(head, r"\d[.,]\d").any():
        return False
    if matches(head, CODE).mean() >= _CODE_SHARE:
        return True
    if not _has_one_length(head):
        return False
    return bool(matches(cells.filter(pc.starts_with(cells, "0")), CODE).any())


def _has_one_length(head: pa.Array) -> bool:
    """Whether all cells have the same three or more digits, as codes do."""
    lengths = pc.binary_length(head[:_HEAD_CELLS]).unique().to_pylist()
    return len(lengths) == 1 and lengths[0] >= 3 and pc.ascii_is_decimal(head[0]).as_py()


def _words_belong(numbers: Numbers) -> bool:
    """Whether words are regular members of the column, and not strays among its numbers."""
    cells, words = numbers.cells, numbers.cells.filter(numbers.unreadable)
    are_few = len(words) < max(_FEWEST_WORDS, _WORD_SHARE * len(cells))
    if are_few or matches(words, r"(?i)^[-+]?inf|^#\D").any():  # or a spreadsheet's "#DIV/0!"
        return False
    if len(cells.unique()) <= _MOST_MIXED_LEVELS:
        return True
    # Codes such as 17599 and "PC 17599": many different ones, and no fraction among them.
    codes = _with_digits(words)
    are_many = len(codes) >= _FEWEST_CODES and len(words) >= _CODE_SHARE * len(cells)
    return are_many and not unread_quantity(codes) and not (numbers.values(".") % 1 > 0).any()

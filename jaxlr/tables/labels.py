"""Any two values as the negative and the positive class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.tables.text import MISSING_WORDS, canonical, listing
from jaxlr.type_aliases import PerRow

Label = bool | int | float | str
Identity = float | str  # what all spellings of one label share

POSITIVE_WORDS = frozenset(
    ("yes", "y", "t", "positive", "pos", "churn", "churned", "default", "defaulted", "fraud")
) | {"oui", "vrai", "ja", "wahr", "si", "sí", "sì", "sim", "да", "是", "有", "流失", "违约", "はい"}
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_CLEARLY_RARER = 0.4  # of the rows: nearer to a half, the next export might swap the classes
_NEGATIVE, _POSITIVE, _UNLABELLED = 0, 1, 2


class Factorized(NamedTuple):
    """A column's distinct values, missing ones included, and each row's index into them."""

    values: list[Any]  # whatever the user's column holds
    codes: PerRow


def factorize(column: ArrayLike) -> Factorized:
    if _is_empty(column):
        raise InputError("There are no rows. Check the filter or the slice that chose them.")
    if hasattr(column, "factorize") and getattr(getattr(column, "dtype", None), "kind", "O") == "O":
        codes, uniques = column.factorize(use_na_sentinel=False)  # pandas is quick with text
        return Factorized(uniques.tolist(), codes)
    array = np.asarray(column)
    if array.dtype.kind == "U" and isinstance(column, list | tuple):
        array = np.asarray(column, dtype=object)  # NumPy would turn a stray NaN into a word.
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or not array.size:
        raise InputError(f"Expected one value for each row, but the shape is {array.shape}.")
    if array.dtype.kind in "biuf":
        # Two values, as is usual, are found without a sort.
        is_first = array == array[0]
        second = array[is_first.argmin()]
        is_second = array == second
        if np.count_nonzero(is_first) + np.count_nonzero(is_second) == len(array):
            return Factorized([array[0].item(), second.item()], is_second.view(np.uint8))
        uniques, codes = np.unique(array, return_inverse=True)
        return Factorized(uniques.tolist(), codes)
    seen: dict[object, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in array.tolist()])
    return Factorized(list(seen), codes)


def _is_empty(column: object) -> bool:
    if isinstance(column, list | tuple):
        return not column
    return getattr(column, "shape", ())[:1] == (0,)


def identity(value: object) -> Identity:
    """The values 1, 1.0, "1", "'1'" and True are all one label."""
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = canonical(str(plain_label(value))).strip("'\"")
    text = text if text in MISSING_WORDS else text.rstrip(".") or text
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return _TRUTH_VALUES.get(text, text)
    return number if math.isfinite(number) else text


def plain_label(value: object) -> Label:
    """As a plain Python value, which JSON can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    return value if isinstance(value, bool | int | float) else str(value).strip()


@dataclass(frozen=True)
class Labels:
    """The two classes, sorted and spelled as the user spells them, and which one is positive."""

    classes: tuple[Label, Label]
    positive: Label

    @property
    def negative(self) -> Label:
        return self.classes[self.classes[0] == self.positive]

    @classmethod
    def infer_and_encode(
        cls, y: ArrayLike | Factorized, positive: object = None
    ) -> tuple["Labels", PerRow, PerRow]:
        """The classes of `y`, and the two masks that `encode` gives for it."""
        values, codes = y if isinstance(y, Factorized) else factorize(y)
        labels = cls._from_distinct(values, codes, positive)
        return labels, *labels._encode_distinct(values, codes)

    def encode(self, y: ArrayLike) -> tuple[PerRow, PerRow]:
        """Two masks over the rows: which are positive, and which have a label."""
        return self._encode_distinct(*factorize(y))

    def decode(self, is_positive: ArrayLike) -> PerRow:
        mixed = isinstance(self.negative, str) != isinstance(self.positive, str)
        pair = np.array([self.negative, self.positive], dtype=object if mixed else None)
        return pair[np.asarray(is_positive, dtype=np.intp)]

    @classmethod
    def _from_distinct(cls, values: Sequence[object], codes: PerRow, positive: object) -> "Labels":
        counts = _counts(codes, len(values))
        spelling: dict[Identity, Label] = {}
        rows: dict[Identity, int] = {}
        # The commonest spelling names a class.
        for index in sorted(range(len(values)), key=lambda index: -counts[index]):
            key = identity(values[index])
            if key not in MISSING_WORDS or _names_a_class(values[index], values):
                spelling.setdefault(key, plain_label(values[index]))
                rows[key] = rows.get(key, 0) + counts[index]
        if len(spelling) != 2:
            raise InputError(
                f"The labels must take exactly two values, but they take {len(spelling):,}: "
                f"{listing(list(spelling.values())) or 'all are blank'}. Check that this is "
                "the label column, and that it holds both outcomes and nothing else."
            )
        first, last = sorted(spelling, key=lambda key: (isinstance(key, str), key))
        if positive is not None:
            chosen = identity(positive)
            if chosen not in spelling:
                raise InputError(
                    f"The positive class {positive!r} is not one of the labels, which are "
                    f"{spelling[first]!r} and {spelling[last]!r}."
                )
        elif (first, last) in ((0, 1), (-1, 1), (1, 2)):
            chosen = 1
        elif (first in POSITIVE_WORDS) != (last in POSITIVE_WORDS):
            chosen = first if first in POSITIVE_WORDS else last
        else:
            chosen = first if rows[first] < rows[last] else last
            if rows[chosen] > _CLEARLY_RARER * (rows[first] + rows[last]):
                raise InputError(
                    f"The labels {spelling[first]!r} and {spelling[last]!r} are about equally "
                    "common, so nothing says which one is positive. Name it with --positive "
                    "(positive= in Python)."
                )
        return cls((spelling[first], spelling[last]), spelling[chosen])

    def _encode_distinct(self, values: Sequence[object], codes: PerRow) -> tuple[PerRow, PerRow]:
        known: dict[Identity, int] = dict.fromkeys(MISSING_WORDS, _UNLABELLED)
        known |= {identity(self.negative): _NEGATIVE, identity(self.positive): _POSITIVE}
        roles = [_UNLABELLED if value is None else known.get(identity(value)) for value in values]
        strangers = [value for value, role in zip(values, roles, strict=True) if role is None]
        if strangers:
            raise InputError(
                f"The labels hold {listing(strangers)}, but the classes are "
                f"{self.classes[0]!r} and {self.classes[1]!r}. Correct or blank those cells."
            )
        if len(roles) == 2 and set(roles) == {_NEGATIVE, _POSITIVE}:
            return codes == roles.index(_POSITIVE), np.ones(len(codes), dtype=bool)
        role_of_row = np.array(roles, dtype=np.uint8).take(codes)
        return role_of_row == _POSITIVE, role_of_row != _UNLABELLED


def _counts(codes: PerRow, length: int) -> list[int]:
    if length != 2:
        return np.bincount(codes, minlength=length).tolist()
    ones = int(np.count_nonzero(codes))  # bincount would first widen every code to 64 bits
    return [len(codes) - ones, ones]


def _names_a_class(value: object, values: Sequence[object]) -> bool:
    """Whether "NA" or "None" is a class, as beside "EU" or "Severe" alone, and not a gap."""
    if not isinstance(value, str) or identity(value) not in ("na", "none"):
        return False
    others = {identity(other) for other in values} - MISSING_WORDS
    return len(others) == 1 and isinstance(other := others.pop(), str) and other != "yes"

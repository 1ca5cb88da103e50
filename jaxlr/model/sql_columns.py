"""Standard SQL for a function of one typed column. Users' text enters only through the quoters."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from jaxlr.errors import InputError
from jaxlr.tables.encoders import OneHot, Target
from jaxlr.tables.frames import cell_text
from jaxlr.tables.kinds import DATE
from jaxlr.tables.levels import MISSING_LEVEL, LevelReader, Levels
from jaxlr.tables.schema import Column
from jaxlr.tables.text import MISSING_WORDS

Function = Callable[[np.ndarray], np.ndarray]  # of what a column's encoder looks up
_NO_LEVEL = "\0"  # cells are trimmed of it, so it is never a level


def _quoted(text: str, mark: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"SQL cannot hold a character of {text!r}. Rename it, and train again.")
    return mark + text.replace(mark, 2 * mark) + mark


def identifier(name: str) -> str:
    return _quoted(name, '"')


def string(text: str) -> str:
    return _quoted(text, "'")


def number(value: float) -> str:
    """With an exponent, since a database would take 0.1 for a decimal of few digits."""
    text = repr(float(value))
    return text if "e" in text else text + "e0"


def cell(name: str) -> str:
    """With its table's alias, since SQLite takes a lone unknown name for a string."""
    return f"t.{identifier(name)}"


def _as_text(name: str) -> str:
    return f"CAST({cell(name)} AS VARCHAR(4000))"


def as_number(name: str, missing: Sequence[float] = ()) -> str:
    return _without(f"CAST({cell(name)} AS DOUBLE PRECISION)", missing)


def _without(value: str, missing: Sequence[float]) -> str:
    for code in missing:
        value = f"NULLIF({value}, {number(code)})"
    return value


def _as_days(name: str) -> str:
    """Since 1970, from the ISO 8601 text, as no two databases subtract dates alike."""
    year, month, day, *clock = (
        f"CAST(NULLIF(SUBSTR({_as_text(name)}, {start}, {length}), '') AS DOUBLE PRECISION)"
        for start, length in ((1, 4), (6, 2), (9, 2), (12, 2), (15, 2), (18, 2))
    )
    # Years run from March, so that a leap day comes last.
    early = f"CASE WHEN {month} < 3 THEN 1 ELSE 0 END"
    years, months = f"({year} - {early})", f"({month} - 3 + 12 * {early})"
    leaps = f"FLOOR({years} / 4) - FLOOR({years} / 100) + FLOOR({years} / 400)"
    times = (f"COALESCE({n}, 0) / {per}" for n, per in zip(clock, (24, 1440, 86400), strict=True))
    days = f"365 * {years} + {leaps} + FLOOR((153 * {months} + 2) / 5) + {day} - 719469"
    return f"({days} + {' + '.join(times)})"


def _case(subject: str, branches: Sequence[tuple[str, str]], otherwise: str) -> str:
    lines = "".join(f"\n      WHEN {test} THEN {value}" for test, value in branches)
    return f"CASE{subject}{lines}\n      ELSE {otherwise} END" if branches else otherwise


def of_number(
    column: Column, missing: Sequence[float], function: Function, knots: Sequence[float]
) -> str:
    """A function that is straight between `knots` and flat beyond; without any, a multiple."""
    x = (
        _without(_as_days(column.name), missing)
        if column.kind == DATE
        else as_number(column.name, missing)
    )
    blank, *heights = function(np.array([np.nan, *(knots or [1.0])]))
    if not knots:
        return f"COALESCE({number(heights[0])} * {x}, {number(blank)})"
    branches = [(f"{x} IS NULL", number(blank)), (f"{x} <= {number(knots[0])}", number(heights[0]))]
    slopes = np.diff(heights) / np.diff(knots)
    for low, high, height, slope in zip(knots, knots[1:], heights, slopes, strict=False):
        line = f"{number(height)} + {number(slope)} * ({x} - {number(low)})"
        branches.append((f"{x} <= {number(high)}", line))
    return _case("", branches, number(heights[-1]))


def _number_spellings(value: float) -> list[str]:
    """What databases make of a number, or a flag, that is cast to text."""
    return [cell_text(value), repr(value), *{0.0: ["false"], 1.0: ["true"]}.get(value, [])]


def of_levels(
    column: Column, missing: Sequence[float], function: Function, encoder: OneHot | Target
) -> str:
    """A CASE with a branch for each level: by value if all are numbers, or else by text."""
    keys = [*encoder.levels, MISSING_LEVEL, _NO_LEVEL]
    looked_up = encoder.look_up(Levels(np.arange(len(keys)), keys, keys))
    *results, blank, unseen = map(number, function(looked_up))
    known = zip(encoder.levels, encoder.names, results, strict=False)
    levels = [(key, name, result) for key, name, result in known if key != MISSING_LEVEL]
    found = {} if column.exact else LevelReader().places(encoder.levels)
    numbers = {key: value for key, (rank, value, _) in found.items() if rank == 0}
    if levels and all(
        key in numbers and re.fullmatch(r"[-+.\de]+", name) for key, name, _ in levels
    ):
        x = as_number(column.name, missing)
        by_value = [(number(numbers[key]), result) for key, _, result in levels]
        return f"CASE WHEN {x} IS NULL THEN {blank} ELSE {_case(f' {x}', by_value, unseen)} END"

    fold = "{}" if column.exact else "LOWER({})"
    tests = {string(key): result for key, _, result in levels}
    for key, name, result in levels:
        # No database folds all that we do, so training's own spelling is listed too.
        if not name.isascii() or (name if column.exact else name.lower()) != key:
            tests.setdefault(fold.format(string(name)), result)
        for text in _number_spellings(numbers[key]) if key in numbers else ():
            tests.setdefault(string(text), result)
    if blank != unseen:
        codes = [text for code in missing for text in _number_spellings(code)]
        for text in [*sorted(MISSING_WORDS), *codes]:
            tests.setdefault(string(text), blank)
    subject = fold.format(f"TRIM(COALESCE({_as_text(column.name)}, ''))")
    return _case(f" {subject}", list(tests.items()), unseen)

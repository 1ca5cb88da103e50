"""What a feature means in the table that it came from."""

from typing import NamedTuple

CURVE, PAIR = "(curve)", "(pair)"  # in place of a level


class Term(NamedTuple):
    column: str
    level: str | None = None
    reference: str | None = None  # the level that this one is compared with
    rows: float | None = None
    rate: float | None = None  # of the positive class in those rows
    reference_rows: float | None = None
    reference_rate: float | None = None

"""What a feature means in the table that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxlr.tables.limits import MAX_COLUMNS

CURVE, PAIR = "(curve)", "(pair)"  # in place of a level


class Term(NamedTuple):
    column: str
    level: str | None = None
    reference: str | None = None  # the level that this one is compared with
    rows: float | None = None
    rate: float | None = None  # of the positive class in those rows
    reference_rows: float | None = None
    reference_rate: float | None = None


@dataclass(frozen=True)
class NumberedNames(Sequence[str]):
    """x0, x1 and so on, made on demand: a list of millions would take longer than their fit."""

    width: int

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, index: Any) -> Any:
        places = range(self.width)[index]
        return [f"x{j}" for j in places] if isinstance(places, range) else f"x{places}"


def numbered_names(width: int) -> Sequence[str]:
    return NumberedNames(width) if width > MAX_COLUMNS else NumberedNames(width)[:]

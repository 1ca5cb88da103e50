"""What a feature means in the table that it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxlr.system.limits import MAX_COLUMNS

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
class OnDemand(Sequence[Any]):
    """An item for each feature, made when asked for: millions would take longer than their fit."""

    length: int
    make: Callable[[int], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        places = range(self.length)[index]
        return list(map(self.make, places)) if isinstance(places, range) else self.make(places)

    def listed_if_short(self) -> Sequence[Any]:
        return self if self.length > MAX_COLUMNS + 1 else self[:]


def _numbered(place: int) -> str:
    return f"x{place}"


def numbered_names(width: int) -> Sequence[str]:
    return OnDemand(width, _numbered).listed_if_short()

"""What a feature means in the table that it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, overload

from jaxlr.system.limits import MAX_COLUMNS

Item = TypeVar("Item")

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
class OnDemand(Sequence[Item]):
    """An item for each feature, made when asked for: millions would take longer than their fit."""

    length: int
    make: Callable[[int], Item]

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        places = range(self.length)[index]
        return list(map(self.make, places)) if isinstance(places, range) else self.make(places)

    def listed_if_short(self) -> Sequence[Item]:
        return self if self.length > MAX_COLUMNS + 1 else self[:]


def _numbered(place: int) -> str:  # not a lambda, so that a model can be pickled
    return f"x{place}"


def numbered_names(width: int) -> Sequence[str]:
    return OnDemand(width, _numbered).listed_if_short()

"""What stops training is only noted while a table is described."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jaxlr.errors import InputError


@dataclass(frozen=True)
class Faults:
    found: dict[str, str] | None = None  # The first message for each column; None to raise.

    def __contains__(self, column: str) -> bool:
        return column in (self.found or ())

    @contextmanager
    def noting(self, column: str) -> Iterator[None]:
        """`column` is empty for a fault of the whole table."""
        try:
            yield
        except InputError as error:
            if self.found is None:
                raise
            self.found.setdefault(column, str(error))


RAISING = Faults()

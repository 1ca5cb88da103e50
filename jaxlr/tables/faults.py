"""Errors in a table's columns, which training raises and `describe` collects."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jaxlr.errors import InputError

WHOLE_TABLE = ""  # in place of a column's name


@dataclass(frozen=True)
class Faults:
    found: dict[str, str] | None = None  # The first message for each column; None to raise.

    def __contains__(self, column: str) -> bool:
        return column in (self.found or ())

    @contextmanager
    def noting(self, column: str) -> Iterator[None]:
        """An `InputError` in the block is raised, or else noted as this column's fault."""
        try:
            yield
        except InputError as error:
            if self.found is None:
                raise
            self.found.setdefault(column, str(error))


RAISING = Faults()

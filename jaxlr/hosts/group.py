"""Rows that are divided among processes, and how these agree on what no one of them can see.

Features stay where they are. Labels, weights and folds are known everywhere, for all rows, so
row numbers always count through the whole table, in the order of the processes.
"""

import operator
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NoReturn, TypeVar, cast, overload

import numpy as np

from jaxlr.errors import InputError
from jaxlr.type_aliases import DenseMatrix, PerColumn, PerRow

Value = TypeVar("Value")
Key = TypeVar("Key", bound=Hashable)
Summable = TypeVar("Summable", int, float, np.ndarray)

_SHOWN_CHARACTERS = 300  # of a setting that differs, so that a long array does not fill the screen


class _FailedElsewhere(InputError):
    """Another process has failed, and has already told all the others."""


@dataclass(frozen=True)
class Hosts:
    """The processes of a job. All must make the same calls in the same order.

    With a single process, each method hands back what it was given and exchanges nothing.
    """

    # Sends a value made of arrays and of what JSON can hold, and returns every process's.
    exchange: Callable[[object], list[Any]] | None = None
    index: int = 0
    bounds: tuple[int, ...] = ()  # process p has the rows from bounds[p] up to bounds[p + 1]

    @property
    def many(self) -> bool:
        return self.exchange is not None

    @property
    def own(self) -> slice:
        """The rows that this process holds."""
        return slice(*self.bounds[self.index : self.index + 2]) if self.many else slice(None)

    def gather(self, value: Value) -> list[Value]:
        """Each process's value. It raises if one of them has failed since the last call."""
        if self.exchange is None:
            return [value]
        errors, values = zip(*self.exchange((None, value)), strict=True)
        for index, error in enumerate(errors):
            if error is not None:
                raise _FailedElsewhere(f"Process {index} failed: {error}")
        return list(values)

    def check_in(self) -> None:
        """Wait for the other processes, and raise if one has failed."""
        self.gather(None)

    def together(self) -> AbstractContextManager[None]:
        """Bad input on one process raises on all, instead of leaving the others to wait."""
        return self._sharing_errors() if self.many else nullcontext()

    @contextmanager
    def _sharing_errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, MemoryError, Warning) as error:
            if self.exchange and not isinstance(error, _FailedElsewhere | ConnectionError):
                with suppress(ConnectionError):
                    self.exchange((str(error) or type(error).__name__, None))
            raise
        self.check_in()

    def agree(self, **values: object) -> None:
        """Refuse values that differ between the processes."""
        if not self.many:
            return
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            shown = [re.sub(r" at 0x\w+", "", repr(value)) for value in values.values()]
        for name, *texts in zip(values, *self.gather(shown), strict=False):
            if other := next((p for p, text in enumerate(texts) if text != texts[0]), 0):
                raise InputError(
                    f"All processes need the same {name}, but process 0 has "
                    f"{texts[0][:_SHOWN_CHARACTERS]} and process {other} has "
                    f"{texts[other][:_SHOWN_CHARACTERS]}."
                )

    def sum(self, value: Summable) -> Summable:
        return reduce(operator.add, self.gather(value))

    def concatenate(self, values: np.ndarray) -> np.ndarray:
        if not self.many:
            return values
        return np.concatenate([part for part in self.gather(values) if len(part)] or [values])

    def chain(self, values: Sequence[Value]) -> list[Value]:
        """Every process's items in one list."""
        return [value for part in self.gather(values) for value in part]

    def union(self, values: list[Key]) -> tuple[list[Key], np.ndarray]:
        """The distinct values of all processes, and where this one's stand among them."""
        seen: dict[Key, int] = {}
        places = [[seen.setdefault(v, len(seen)) for v in part] for part in self.gather(values)]
        return list(seen), np.array(places[self.index], np.min_scalar_type(len(seen)))

    def holding(self, rows: int) -> "Hosts":
        """The same processes, of which this one has `rows` rows."""
        if not self.many:
            return self
        return replace(self, bounds=tuple(np.cumsum([0, *self.gather(rows)]).tolist()))

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, "Hosts"]:
        """Of some rising row numbers: the places of those held here, and how all are divided."""
        if not self.many:
            return rows, self
        assert rows.dtype.kind == "i" and (rows[1:] >= rows[:-1]).all()
        taken = replace(self, bounds=tuple(np.searchsorted(rows, self.bounds).tolist()))
        return rows[taken.own] - self.own.start, taken

    def spread(self, rows: int, size: int) -> np.ndarray:
        """Those of this process's `rows` that are among about `size` spread evenly over all."""
        hosts = self.holding(rows)
        total = hosts.bounds[-1] if self.many else rows
        return hosts.take(np.arange(0, total, max(1, total // size)))[0]

    def sample(self, values: np.ndarray, size: int) -> np.ndarray:
        """About `size` values, spread evenly over those of all processes."""
        return self.concatenate(values[self.spread(len(values), size)])

    def matrix(self, own: Value) -> Value:
        """The matrix of all rows, given those that are here.

        Across processes it is a `Scattered`, which goes wherever the array would.
        """
        return cast(Value, Scattered(np.asarray(own), self)) if self.many else own


ALONE = Hosts()


@dataclass(frozen=True)
class Scattered:
    """A matrix of all rows, of which only `own` are here."""

    own: DenseMatrix
    hosts: Hosts

    def __len__(self) -> int:
        return self.hosts.bounds[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.own.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.own.dtype

    def __getitem__(self, rows: np.ndarray | slice) -> "Scattered":
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        here, hosts = self.hosts.take(rows)
        return Scattered(self.own[here], hosts)

    def __matmul__(self, coef: PerColumn) -> PerRow:
        return self.hosts.concatenate(self.own @ coef)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("One process's rows must not pass for the whole matrix.")


@overload
def own_rows(X: DenseMatrix | Scattered) -> tuple[DenseMatrix, Hosts]: ...
@overload
def own_rows(X: Value | Scattered) -> tuple[Value | DenseMatrix, Hosts]: ...
def own_rows(X: object) -> tuple[object, Hosts]:
    """The rows of any matrix that are here, and who has the others."""
    return (X.own, X.hosts) if isinstance(X, Scattered) else (X, ALONE)


def sample_rows(X: DenseMatrix | Scattered, rows: np.ndarray) -> DenseMatrix:
    """A few rows of a matrix, on every process. Their numbers must rise."""
    own, hosts = own_rows(X[rows])
    return hosts.concatenate(own)

"""Rows that are divided among processes, and how these agree on what no one of them can see.

Features stay where they are. Labels, weights and folds are known everywhere, for all rows, so
row numbers always count through the whole table, in the order of the processes.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlr.errors import InputError


class _FailedElsewhere(InputError):
    """All processes know of it already."""


@dataclass(frozen=True)
class Hosts:
    """All processes must make the same calls in the same order. For one, they do nothing."""

    exchange: Callable[[Any], list[Any]] | None = None  # of arrays and of what JSON can hold
    index: int = 0
    bounds: tuple[int, ...] = ()  # process p has the rows from bounds[p] up to bounds[p + 1]

    @property
    def many(self) -> bool:
        return self.exchange is not None

    @property
    def own(self) -> slice:
        return slice(*self.bounds[self.index : self.index + 2]) if self.many else slice(None)

    def gather(self, value: Any) -> list[Any]:
        """Each process's value; or an error, if one of them has failed since the last call."""
        if self.exchange is None:
            return [value]
        errors, values = zip(*self.exchange((None, value)), strict=True)
        for index, error in enumerate(errors):
            if error is not None:
                raise _FailedElsewhere(f"Process {index} failed: {error}")
        return list(values)

    def check_in(self) -> None:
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

    def agree(self, **values: Any) -> None:
        """Refuse values that differ between the processes."""
        if not self.many:
            return
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            shown = [re.sub(r" at 0x\w+", "", repr(value)) for value in values.values()]
        for name, *texts in zip(values, *self.gather(shown), strict=False):
            if other := next((p for p, text in enumerate(texts) if text != texts[0]), 0):
                raise InputError(
                    f"All processes need the same {name}, but process 0 has {texts[0][:300]} "
                    f"and process {other} has {texts[other][:300]}."
                )

    def sum(self, value: Any) -> Any:
        return np.sum(self.gather(value), axis=0) if self.many else value

    def concatenate(self, values: np.ndarray) -> np.ndarray:
        if not self.many:
            return values
        return np.concatenate([part for part in self.gather(values) if len(part)] or [values])

    def union(self, values: list[Any]) -> tuple[list[Any], np.ndarray]:
        """The distinct values of all processes, and where this one's stand among them."""
        seen: dict[Any, int] = {}
        places = [[seen.setdefault(v, len(seen)) for v in part] for part in self.gather(values)]
        return list(seen), np.array(places[self.index], np.min_scalar_type(len(seen)))

    def holding(self, rows: int) -> "Hosts":
        """The same processes, of which this one has `rows` rows."""
        if not self.many:
            return self
        return replace(self, bounds=tuple(np.cumsum([0, *self.gather(rows)]).tolist()))

    def take(self, rows: Any) -> tuple[Any, "Hosts"]:
        """Of some rising row numbers: their places here, and how they are divided."""
        if not self.many:
            return rows, self
        rows = np.arange(*rows.indices(self.bounds[-1])) if isinstance(rows, slice) else rows
        assert rows.dtype.kind == "i" and (rows[1:] >= rows[:-1]).all()
        taken = replace(self, bounds=tuple(np.searchsorted(rows, self.bounds).tolist()))
        return rows[taken.own] - self.own.start, taken

    def matrix(self, own: Any) -> Any:
        return Scattered(own, self) if self.many else own


ALONE = Hosts()


@dataclass(frozen=True)
class Scattered:
    """A matrix of all rows, of which only `own` are here."""

    own: np.ndarray
    hosts: Hosts

    def __len__(self) -> int:
        return self.hosts.bounds[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.own.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.own.dtype

    def __getitem__(self, rows: Any) -> "Scattered":
        here, hosts = self.hosts.take(rows)
        return Scattered(self.own[here], hosts)

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        return self.hosts.concatenate(self.own @ coef)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("One process's rows must not pass for the whole matrix.")


def own_rows(X: Any) -> tuple[Any, Hosts]:
    """The rows of any matrix that are here, and who has the others."""
    return (X.own, X.hosts) if isinstance(X, Scattered) else (X, ALONE)


def sample_rows(X: Any, rows: Any) -> np.ndarray:
    """A few rows of any matrix, on every process."""
    own, hosts = own_rows(X[rows])
    return hosts.concatenate(np.asarray(own))

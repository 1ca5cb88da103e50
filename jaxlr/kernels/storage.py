"""The three ways in which `HostRows` can hold a NumPy matrix. Each hands out blocks of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.kernels.blocks import PlainBlock, SignedBlock
from jaxlr.kernels.threads import in_threads
from jaxlr.kernels.units import Units

_COPY_BYTES = 2**19  # of the rows that are copied at one time, so that they stay in a core's cache
_BYTES_PER_THREAD = 2**20  # a shorter copy is over before another thread has woken
# How far a column's centre may lie from zero, in ordinary sizes, before folding it into the
# intercept costs more digits than a fit can spare.
_MOST_OFFSET = {np.dtype(np.float32): 4, np.dtype(np.float64): 64}
_MOST_LOG_SIZE = 20  # larger or smaller values could overflow float32 when squared and summed
_SMALL_BYTES = 2**26  # a copy of this size is no burden, however small X is


def _filled(out: np.ndarray, write: Callable[[slice], object]) -> np.ndarray:
    """Call `write` on each run of the rows of `out`, on all cores."""
    size = max(_COPY_BYTES // out[0].nbytes, 16)

    def write_runs(starts: Iterator[int]) -> None:
        for start in starts:
            write(slice(start, start + size))

    in_threads(write_runs, range(0, len(out), size), out.nbytes // _BYTES_PER_THREAD)
    return out


def _gathered(X: np.ndarray, index: np.ndarray) -> np.ndarray:
    out = np.empty((len(index), X.shape[1]), X.dtype)
    # In its default mode, `take` would write to a buffer first.
    return _filled(out, lambda run: X.take(index[run], axis=0, out=out[run], mode="clip"))


class InPlace(NamedTuple):
    """X as it lies. `units` are None if its columns are conditioned already."""

    X: np.ndarray
    sign: np.ndarray  # (rows,), or (sets, rows) if each row set has labels of its own
    units: Units | None

    def block(self, rows: slice, sets: np.ndarray) -> PlainBlock:
        sign = self.sign[rows] if self.sign.ndim == 1 else self.sign[sets, rows]
        return PlainBlock(self.X[rows], sign.astype(self.X.dtype, copy=False), units=self.units)

    def take(self, index: np.ndarray) -> "InPlace":
        return InPlace(_gathered(self.X, index), self.sign.take(index, axis=-1), self.units)


class SignedCopy(NamedTuple):
    """All rows as `SignedBlock` wants them."""

    X: np.ndarray

    def block(self, rows: slice, sets: np.ndarray) -> SignedBlock:
        return SignedBlock(self.X[rows])

    def take(self, index: np.ndarray) -> "SignedCopy":
        return SignedCopy(_gathered(self.X, index))


class SignedOnDemand(NamedTuple):
    """X as it lies, from which each pass makes its signed blocks anew."""

    X: np.ndarray
    order: np.ndarray | None  # which row of X stands at each place
    sign: np.ndarray  # in that order, and in the precision of a pass
    units: Units  # in X's own precision: a timestamp must lose its centre before it is rounded

    def _signed(self, rows: slice, out: np.ndarray) -> np.ndarray:
        if self.order is None:
            given = self.X[rows]
        elif self.X.flags.c_contiguous:  # `take` is twice as fast, but copies any other X whole
            given = self.X.take(self.order[rows], axis=0)
        else:
            given = self.X[self.order[rows]]
        cells = np.subtract(given, self.units.centre)
        cells *= self.units.gain
        np.multiply(cells, self.sign[rows, None], out=out[:, :-1], casting="unsafe")
        out[:, -1] = self.sign[rows]
        return out

    def _empty(self, count: int) -> np.ndarray:
        return np.empty((count, self.X.shape[1] + 1), self.sign.dtype)

    def block(self, rows: slice, sets: np.ndarray) -> SignedBlock:
        return SignedBlock(self._signed(rows, self._empty(rows.stop - rows.start)))

    def copy(self) -> SignedCopy:
        out = self._empty(len(self.sign))
        return SignedCopy(_filled(out, lambda run: self._signed(run, out[run])))

    def copied_if_affordable(self) -> "SignedCopy | SignedOnDemand":
        """A copy in a wider type could be several times X."""
        size = self.sign.nbytes * self.X.shape[1]
        return self.copy() if size <= max(self.X.nbytes, _SMALL_BYTES) else self

    def take(self, index: np.ndarray) -> "SignedCopy | SignedOnDemand":
        order = index if self.order is None else self.order[index]
        return self._replace(order=order, sign=self.sign[index]).copied_if_affordable()


Storage = InPlace | SignedCopy | SignedOnDemand


def _can_read_in_place(X: np.ndarray, units: Units, dtype: np.dtype) -> bool:
    if X.dtype != dtype or not X.flags.c_contiguous:
        return False
    is_centred = np.abs(units.centre * units.gain) <= _MOST_OFFSET[dtype]
    return bool((is_centred & (np.abs(np.log(units.gain)) < _MOST_LOG_SIZE)).all())


def store(
    X: np.ndarray,
    y: np.ndarray,
    order: np.ndarray | None,
    units: Units,
    dtype: np.dtype,
    has_many_lanes: bool,
    may_copy: bool,
) -> Storage:
    """One lane reads X where it lies, if it can. Many repay a copy."""
    sign = 1 - 2 * y.view(np.int8)
    units = Units(*(part.astype(np.result_type(X, dtype)) for part in units))
    if sign.ndim == 2:  # row sets differ in their labels, so no sign can be folded into a row
        if _can_read_in_place(X, units, dtype):
            return InPlace(X, sign, units)
        conditioned = SignedOnDemand(X, None, np.ones(len(X), dtype), units).copy().X
        return InPlace(conditioned[:, :-1].copy(), sign, None)
    sign = (sign if order is None else sign.take(order)).astype(dtype)
    if not has_many_lanes and _can_read_in_place(X, units, dtype):
        return InPlace(X, sign, units)
    on_demand = SignedOnDemand(X, order, sign, units)
    return on_demand.copied_if_affordable() if may_copy else on_demand

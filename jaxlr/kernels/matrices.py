"""A user's matrix, whether it is NumPy's, JAX's or divided among processes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError
from jaxlr.hosts.group import Scattered, own_rows, sample_rows
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.threads import in_threads, thread_pool
from jaxlr.system.limits import MAX_SPARSE_COLUMNS, check_bytes, check_columns
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

_BLOCK_CELLS = 2**16  # that are widened to float64 at one time, and so stay in a core's cache
_CELLS_PER_THREAD = 2**21  # about a millisecond's work
# The columns, and the share of cells that are not zero, at which a sparse sweep starts to win.
_WIDE, _FEW_STORED = 500, 0.04
_MOST_STORED = 0.25  # of the cells: a fuller matrix is faster when dense, and hardly larger


@dataclass(frozen=True)
class Sparse:
    """A SciPy CSR array without repeated entries, which acts as a matrix where we need it to."""

    csr: "csr_array"

    @classmethod
    def of(cls, X: "sparray | np.ndarray") -> "Sparse":
        from scipy.sparse import csr_array

        check_columns(X.shape[1], MAX_SPARSE_COLUMNS)
        csr = csr_array(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
        # The caller's own array remembers the answer, so asking it spares a pass over the indices.
        known = getattr(X, "format", None) == "csr" and getattr(X, "has_canonical_format", False)
        if not (known or csr.has_canonical_format):
            csr = csr.copy()  # the caller's is left as it is
            csr.sum_duplicates()
        return cls(csr)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.shape

    @property
    def dtype(self) -> np.dtype:
        return self.csr.dtype

    def __getitem__(self, index: object) -> "Sparse":
        return Sparse(self.csr[index])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        return self.csr @ coef

    def __array__(self, dtype: DTypeLike | None = None, **_: object) -> np.ndarray:
        check_bytes(8 * math.prod(self.shape), "The dense form of this sparse matrix")
        return np.asarray(self.csr.toarray(), dtype)


Matrix: TypeAlias = Array | Sparse  # or a `Scattered`, which stands in for NumPy's


def as_matrix(X: Any) -> Matrix:
    """A NumPy, JAX or sparse matrix of real numbers, not copied if it is one already."""
    if isinstance(X, Sparse):
        return X
    if hasattr(X, "tocsr"):
        if (
            X.ndim == 2
            and X.dtype.kind in "biuf"
            and X.nnz < _MOST_STORED * np.prod(X.shape, dtype=float)
        ):
            return Sparse.of(X)
        X = np.asarray(Sparse(X))
    if hasattr(X, "mask") and np.ma.is_masked(X):  # importing np.ma takes 10 ms
        raise InputError("X has masked cells. Fill them, or pass a data frame with blanks.")
    try:
        X = X if is_jax(X) else np.asarray(X)
        if X.dtype.kind in "OV":
            X = np.asarray(X, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"X must be a rectangle of numbers ({error}). For text or blanks, pass a data frame."
        ) from None
    if X.dtype.kind not in "biuf":
        raise InputError(f"X holds {X.dtype} values. For text or dates, pass a data frame.")
    if X.ndim != 2:
        raise InputError(
            f"X must be (rows, columns), but its shape is {X.shape}. Use X.reshape(-1, 1) for "
            "one column, or X.reshape(1, -1) for one row."
        )
    return X


def sparse_if_faster(X: np.ndarray) -> np.ndarray | Sparse:
    """For a table's matrix, in which many one-hot columns leave most cells zero."""
    if (
        X.shape[1] < _WIDE
        or np.count_nonzero(sample := X[:: len(X) // 100 + 1]) > _FEW_STORED * sample.size
    ):
        return X
    return Sparse.of(X)


def check_width(X: Matrix) -> None:
    """A sparse matrix met its own, higher limit before it was converted."""
    if not isinstance(X, Sparse):
        check_columns(X.shape[1])


def as_offset(offset: ArrayLike | None, rows: int) -> np.ndarray:
    """A finite number for each row."""
    try:
        values = np.asarray(offset, np.float64)
        values = values.reshape(rows) if values.ndim else np.full(rows, values)
    except (TypeError, ValueError):
        raise InputError(f"The offset must hold a number for each of the {rows:,} rows.") from None
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise InputError(
            f"The offset in row {bad[0] + 1:,} is {values[bad[0]]}. Each must be finite."
        )
    return values


def on_host_if_free(X: Matrix) -> Matrix:
    """A JAX array on the CPU as NumPy's, whose operations compile nothing."""
    is_on_cpu = is_jax(X) and all(device.platform == "cpu" for device in X.devices())
    return np.asarray(X) if is_on_cpu else X


def rows_at(X: Matrix, index: np.ndarray) -> np.ndarray:
    """A few rows of any matrix, on the host of every process."""
    if is_jax(X):
        from jaxlr.kernels.device_rows import fetch_rows

        return fetch_rows(X, index)
    if not isinstance(X, Scattered):
        return np.asarray(X[index])
    rising, places = np.unique(index, return_inverse=True)
    return sample_rows(X, rising)[places]


def linear_scores(X: Matrix, coef: np.ndarray, intercept: np.ndarray | float) -> np.ndarray:
    """X @ coef.T + intercept in float64, without a float64 copy of X."""
    if isinstance(X, Scattered):
        return X.hosts.concatenate(linear_scores(X.own, coef, intercept))
    if isinstance(X, Sparse):
        return X @ coef.T + intercept
    X = np.asarray(X)
    with np.errstate(all="ignore"):  # callers look for what is not finite
        if X.dtype == np.float64 or X.size <= _BLOCK_CELLS:
            return X @ coef.T + intercept
        scores = _widened_product(X, coef)
        scores += intercept
        return scores


def _widened_product(X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """X @ coef.T, with a block of X at a time in float64."""
    step, scores = max(_BLOCK_CELLS // X.shape[1], 16), np.empty(X.shape[:1] + coef.shape[:-1])

    def multiply(starts: Iterator[int]) -> None:
        block = np.empty((step, X.shape[1]))
        for start in starts:
            rows = X[start : start + step]
            block[: len(rows)] = rows
            np.dot(block[: len(rows)], coef.T, out=scores[start : start + step])

    with thread_pool():
        in_threads(multiply, range(0, len(X), step), X.size // _CELLS_PER_THREAD)
    return scores


def refuse_non_finite(X: Matrix, name: str = "X") -> None:
    """Name the first NaN or infinity in X, if it has one."""
    X, hosts = own_rows(X)
    if isinstance(X, Sparse):
        bad = np.unique(
            X.csr.indptr.searchsorted(np.flatnonzero(~np.isfinite(X.csr.data)), "right") - 1
        )
    else:
        bad = np.flatnonzero(~np.isfinite(X := np.asarray(X)).all(axis=1))
    if len(bad):
        row = np.asarray(X[bad[:1]])[0]
        column = int(np.argmin(np.isfinite(row)))
        raise InputError(
            f"{name}[{bad[0]}, {column}] is {row[column]}, and {len(bad):,} of its rows hold "
            "a NaN or an infinity. Fill them, or train on a data frame, whose blanks are imputed."
        )
    hosts.check_in()

"""A user's matrix, whether it is NumPy's, JAX's or divided among processes."""

from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels.arrays import is_jax
from jaxlr.tables.hosts import Scattered, own_rows, sample_rows
from jaxlr.tables.limits import check_bytes

_BLOCK_CELLS = 2**16


def as_matrix(X: Any) -> Any:
    """A NumPy or JAX matrix of real numbers, not copied if it is one already."""
    if hasattr(X, "toarray"):
        check_bytes(8 * int(np.prod(X.shape)), "The dense form of this sparse matrix")
        X = X.toarray()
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


def rows_at(X: Any, index: np.ndarray) -> np.ndarray:
    """A few rows of any matrix, on the host of every process."""
    if is_jax(X):
        from jaxlr.kernels.device_rows import fetch_rows

        return fetch_rows(X, index)
    if not isinstance(X, Scattered):
        return X[index]
    rising, places = np.unique(index, return_inverse=True)
    return sample_rows(X, rising)[places]


def linear_scores(X: Any, coef: np.ndarray, intercept: Any) -> np.ndarray:
    """X @ coef.T + intercept in float64, without a float64 copy of X."""
    if isinstance(X, Scattered):
        return X.hosts.concatenate(linear_scores(X.own, coef, intercept))
    X = np.asarray(X)
    with np.errstate(all="ignore"):  # callers look for what is not finite
        if X.dtype == np.float64 or X.size <= _BLOCK_CELLS:
            return X @ coef.T + intercept
        step = max(_BLOCK_CELLS // X.shape[1], 16)
        scores, block = np.empty(X.shape[:1] + coef.shape[:-1]), np.empty((step, X.shape[1]))
        for start in range(0, len(X), step):
            rows = X[start : start + step]
            block[: len(rows)] = rows
            np.matmul(block[: len(rows)], coef.T, out=scores[start : start + step])
        scores += intercept
        return scores


def refuse_non_finite(X: Any, name: str = "X") -> None:
    """Name the first NaN or infinity in X, if it has one."""
    X, hosts = own_rows(X)
    X = np.asarray(X)
    if len(bad := np.flatnonzero(~np.isfinite(X).all(axis=1))):
        column = int(np.argmin(np.isfinite(X[bad[0]])))
        raise InputError(
            f"{name}[{bad[0]}, {column}] is {X[bad[0], column]}, and {len(bad):,} of its rows hold "
            "a NaN or an infinity. Fill them, or train on a data frame, whose blanks are imputed."
        )
    hosts.check_in()

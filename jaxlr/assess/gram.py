"""Weighted cross-products of columns, and the exact dependence that they reveal."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.hosts.group import own_rows

MAX_COLUMNS = 2000  # wider than this, a Gram matrix and its eigenvectors cost more than the fit
SINGULAR = 1e-12  # an eigenvalue below this share of the largest is round-off
BLOCK_CELLS = 2**18


def row_blocks(X: np.ndarray) -> Iterator[slice]:
    size = max(1024, BLOCK_CELLS // max(X.shape[1], 1))
    return (slice(start, start + size) for start in range(0, len(X), size))


class Gram(NamedTuple):
    """A.T @ diag(weights) @ A, where A = [X - centre, 1]: centred, so that offsets cost nothing."""

    matrix: np.ndarray
    centre: np.ndarray
    moments: np.ndarray  # A.T @ target, if one was given

    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns' correlations and deviations; both are 0 for a constant column."""
        means = self.matrix / self.matrix[-1, -1]
        covariance = means[:-1, :-1] - np.outer(means[-1, :-1], means[-1, :-1])
        is_constant = np.diag(covariance) <= (1e-15 * self.centre) ** 2
        return unit_diagonal(covariance * np.outer(~is_constant, ~is_constant))


def weighted_gram(
    X: np.ndarray,
    weights: np.ndarray,
    *,
    centre: np.ndarray | None = None,
    target: np.ndarray | None = None,
) -> Gram:
    """About `centre`, or else the weighted mean."""
    (X, hosts), n, total = own_rows(X), X.shape[1], weights.sum()
    weights, target = weights[hosts.own], None if target is None else target[hosts.own]
    matrix, moments = np.zeros((n + 1, n + 1)), np.zeros(n + 1)
    if centre is None:
        sums = (weights[rows] @ X[rows] for rows in row_blocks(X))
        centre = hosts.sum(sum(sums, np.zeros(n))) / total
    for rows in row_blocks(X):
        block = np.empty((len(X[rows]), n + 1))
        np.subtract(X[rows], centre, out=block[:, :n])
        block[:, n] = 1
        if target is not None:
            moments += target[rows] @ block
        block *= np.sqrt(weights[rows, None])
        matrix += block.T @ block
    return Gram(hosts.sum(matrix), centre, hosts.sum(moments))


def unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix freed of units, and the roots of its diagonal that it was divided by."""
    roots = np.sqrt(np.diag(matrix))
    divisors = np.where(roots > 0, roots, 1)
    return matrix / divisors / divisors[:, None], roots


def split_spectrum(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W, such that W @ W.T is the pseudo-inverse, and an orthonormal basis of the null space."""
    values, vectors = np.linalg.eigh(correlations)
    kept = values > SINGULAR * values.max(initial=1)
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


def linked_groups(links: np.ndarray) -> list[list[int]]:
    """The connected groups of a symmetric boolean matrix; an index with no link is in none."""
    groups, left = [], links.any(axis=1)
    while left.any():
        group = reached = np.arange(len(links)) == left.argmax()
        while reached.any():
            reached = links[reached].any(axis=0) & ~group
            group = group | reached
        groups.append(np.flatnonzero(group).tolist())
        left &= ~group
    return groups


def null_groups(root_inverse: np.ndarray, null_space: np.ndarray) -> list[list[int]]:
    """The groups of columns that the null space from `split_spectrum` ties together."""
    # The projector, unlike the basis, never mixes unrelated dependences.
    projector = null_space @ null_space.T
    # Round-off leaks into nearly dependent columns; a member is one that cannot be done without.
    is_member = np.diag(projector) > SINGULAR * (1 + (root_inverse**2).sum(axis=1))
    return linked_groups((np.abs(projector) > 1e-6) & np.outer(is_member, is_member))


def column_correlations(
    X: np.ndarray, weights: np.ndarray, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Correlations, scales and centres; all about zero when there is no intercept."""
    gram = weighted_gram(
        X, weights / weights.sum(), centre=None if fit_intercept else np.zeros(X.shape[1])
    )
    scaled = gram.correlations() if fit_intercept else unit_diagonal(gram.matrix[:-1, :-1])
    return *scaled, gram.centre


def dependent_columns(
    X: np.ndarray, weights: np.ndarray | None = None, fit_intercept: bool = True
) -> list[list[int]]:
    """Groups of columns that determine one another exactly, with the intercept's help if any.

    A constant column is a group of one. Above MAX_COLUMNS nothing is checked: the list is empty.
    """
    if X.shape[1] > MAX_COLUMNS:
        return []
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    return null_groups(*split_spectrum(column_correlations(X, weights, fit_intercept)[0]))

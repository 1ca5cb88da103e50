"""Sums over the rows of a matrix, and the exact dependence between columns that they reveal.

Inference gets all that it needs of X from here, so it need not know where the rows are held.
"""

from collections.abc import Callable, Iterator
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

import numpy as np

from jaxlr.hosts.group import Scattered, own_rows
from jaxlr.kernels import sums
from jaxlr.kernels.threads import in_threads, thread_pool
from jaxlr.type_aliases import DenseMatrix, PerColumn, PerRow

AnyRows: TypeAlias = DenseMatrix | Scattered  # a matrix, whichever processes hold it
Square: TypeAlias = Annotated[np.ndarray, "columns columns"]
Sums = TypeVar("Sums")

MAX_COLUMNS = 2000  # wider than this, a Gram matrix and its eigenvectors cost more than the fit
SINGULAR = 1e-12  # an eigenvalue below this share of the largest is round-off
BLOCK_CELLS = 2**17  # a block of float64 that stays in the processor's cache
_FEWEST_BLOCK_ROWS = 1024  # a product over fewer is slow, however wide they are
_MOST_THREADS = 8  # each holds a Gram matrix of its own
_ROUNDING = 1e-15  # of a column's size: a smaller deviation is that of a constant
_LINKED = 1e-6  # an entry of a projector that is too large to be round-off
_JITTER = 1e-10  # lets a singular matrix of correlations be factored, despite round-off


def row_blocks(X: DenseMatrix) -> Iterator[slice]:
    size = max(_FEWEST_BLOCK_ROWS, BLOCK_CELLS // max(X.shape[1], 1))
    return (slice(start, start + size) for start in range(0, len(X), size))


class Gram(NamedTuple):
    """A.T @ diag(weights) @ A, where A = [X - centre, 1]: centred, so that offsets cost nothing."""

    matrix: Square
    centre: PerColumn
    target_sums: PerColumn  # A.T @ target, if one was given

    def correlations(self) -> tuple[Square, PerColumn]:
        """The columns' correlations and deviations; both are 0 for a constant column."""
        means = self.matrix / self.matrix[-1, -1]
        covariance = means[:-1, :-1] - np.outer(means[-1, :-1], means[-1, :-1])
        is_constant = np.diag(covariance) <= (_ROUNDING * self.centre) ** 2
        return unit_diagonal(covariance * np.outer(~is_constant, ~is_constant))


def _by_thread(work: Callable[[Iterator[slice]], Sums], X: DenseMatrix) -> list[Sums]:
    """`work` of each thread's blocks. BLAS's own threads would mostly wait on a busy machine."""
    with thread_pool():
        return in_threads(work, list(row_blocks(X)), _MOST_THREADS)


def _centred(X: DenseMatrix, centre: PerColumn) -> DenseMatrix:
    """[X - centre, 1], in float64."""
    block = np.empty((len(X), X.shape[1] + 1))
    np.subtract(X, centre, out=block[:, :-1])
    block[:, -1] = 1
    return block


def weighted_gram(
    X: AnyRows,
    weights: PerRow,
    *,
    centre: PerColumn | None = None,
    target: PerRow | None = None,
) -> Gram:
    """The Gram matrix about `centre`, or else about the weighted mean."""
    (X, hosts), n, total = own_rows(X), X.shape[1], weights.sum()
    weights, target = weights[hosts.own], None if target is None else target[hosts.own]

    def column_sums(share: Iterator[slice]) -> PerColumn:
        return sum((weights[rows] @ X[rows] for rows in share), np.zeros(n))

    if centre is None:
        centre = hosts.sum(np.sum(_by_thread(column_sums, X), axis=0)) / (total or 1)

    def products(share: Iterator[slice]) -> tuple[Square, PerColumn]:
        matrix, target_sums = np.zeros((n + 1, n + 1)), np.zeros(n + 1)
        for rows in share:
            block = _centred(X[rows], centre)
            matrix += sums.gram(block, np.sqrt(weights[rows]))
            if target is not None:
                target_sums += target[rows] @ block
        return matrix, target_sums

    matrices, target_sums = zip(*_by_thread(products, X), strict=True)
    matrix = hosts.sum(np.sum(matrices, axis=0))
    return Gram(matrix, centre, hosts.sum(np.sum(target_sums, axis=0)))


def group_sums(
    X: AnyRows, weights: PerRow, groups: PerRow, centre: PerColumn
) -> Annotated[np.ndarray, "groups columns+1"]:
    """The weighted sum of [X - centre, 1] over the rows of each group."""
    from scipy.sparse import csc_array  # slow to import, and seldom needed

    (X, hosts), groups = own_rows(X), np.unique(groups, return_inverse=True)[1]
    totals = np.zeros((groups.max() + 1, X.shape[1] + 1))
    weights, groups = weights[hosts.own], groups[hosts.own]
    for rows in row_blocks(X):
        block = _centred(X[rows], centre)
        present, members = np.unique(groups[rows], return_inverse=True)
        totals[present] += csc_array((weights[rows], members, np.arange(len(members) + 1))) @ block
    return hosts.sum(totals)


def column_ranges(X: AnyRows) -> PerColumn:
    """Each column's largest value less its smallest."""
    X, hosts = own_rows(X)
    blocks = (np.asarray(X[rows], np.float64) for rows in row_blocks(X))
    ends = [end for block in blocks for end in (block.min(axis=0), block.max(axis=0))]
    return np.ptp(hosts.concatenate(np.reshape(ends, (-1, X.shape[1]))), axis=0)


def take_columns(X: AnyRows, columns: np.ndarray) -> AnyRows:
    X, hosts = own_rows(X)
    return hosts.matrix(X[:, columns])


def unit_diagonal(matrix: Square) -> tuple[Square, PerColumn]:
    """The matrix freed of units, and the roots of its diagonal that it was divided by."""
    roots = np.sqrt(np.diag(matrix))
    divisors = np.where(roots > 0, roots, 1)
    return matrix / divisors / divisors[:, None], roots


def split_spectrum(correlations: Square) -> tuple[np.ndarray, np.ndarray]:
    """W, such that W @ W.T is the pseudo-inverse, and an orthonormal basis of the null space."""
    values, vectors = np.linalg.eigh(correlations)
    kept = values > SINGULAR * values.max(initial=1)
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


def linked_groups(links: Square) -> list[list[int]]:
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
    return linked_groups((np.abs(projector) > _LINKED) & np.outer(is_member, is_member))


def _correlations(X: AnyRows, weights: PerRow, fit_intercept: bool) -> Square:
    """About zero, if there is no intercept."""
    shares = weights / weights.sum()
    if fit_intercept:
        return weighted_gram(X, shares).correlations()[0]
    gram = weighted_gram(X, shares, centre=np.zeros(X.shape[1]))
    return unit_diagonal(gram.matrix[:-1, :-1])[0]


def redundant_columns(X: AnyRows, weights: PerRow, fit_intercept: bool) -> np.ndarray:
    """The columns that earlier ones determine. Without them, no dependence is left."""
    correlations = _correlations(X, weights, fit_intercept)
    _, null_space = split_spectrum(correlations)
    unexplained = np.diag(np.linalg.cholesky(correlations + _JITTER * np.eye(X.shape[1])))
    return np.argsort(unexplained)[: null_space.shape[1]]


def dependent_columns(
    X: AnyRows, weights: PerRow | None = None, fit_intercept: bool = True
) -> list[list[int]]:
    """Groups of columns that determine one another exactly, with the intercept's help if any.

    A constant column is a group of one. Above MAX_COLUMNS nothing is checked: the list is empty.
    """
    if X.shape[1] > MAX_COLUMNS:
        return []
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    return null_groups(*split_spectrum(_correlations(X, weights, fit_intercept)))

"""Effects that cannot be read one by one, because other columns could stand in for them."""

from collections.abc import Sequence

import numpy as np

from jaxlr.assess.gram import unit_diagonal, weighted_gram
from jaxlr.assess.metrics import probabilities
from jaxlr.kernels.matrices import Matrix, rows_at
from jaxlr.tables.sampling import Z_95
from jaxlr.type_aliases import PerColumn, PerRow

_MOST_FEATURES = 500  # beyond this the check would take longer than the fit
_FEWEST_ROWS, _ROWS_PER_FEATURE = 5000, 20  # a sample this large shows a tenfold inflation
_INFLATED = 10  # the usual limit for a variance inflation factor
_LARGEST_LOGIT = 10  # so that a separated row keeps a little weight
_JITTER = 1e-8  # makes an exact dependence a huge inflation, not an error


def unreliable_effects(
    X: Matrix,
    weights: PerRow,
    coef: PerColumn,
    intercept: float,
    sources: Sequence[str],
    baselines: PerColumn,
    curves: Sequence[slice] = (),
) -> list[int]:
    """The features whose variance other columns inflate tenfold, so far that the sign is in doubt.

    `weights` are in units of one case. A feature's effect is measured against its entry in
    `baselines`, unless that is negative. Each of `curves` is judged as one effect, under its
    first feature.
    """
    rows, width = X.shape
    if width > _MOST_FEATURES or rows < 2 * width:
        return []
    size = min(rows, max(_FEWEST_ROWS, _ROWS_PER_FEATURE * width))
    taken = np.arange(size) * rows // size
    sample = rows_at(X, taken)
    logits = np.clip(sample @ coef + intercept, -_LARGEST_LOGIT, _LARGEST_LOGIT)
    coef = coef.copy()
    for span in curves:
        whole = sample[:, span] @ coef[span]
        sample[:, span], coef[span] = 0, 0
        sample[:, span.start], coef[span.start] = whole, 1
    curvatures = weights[taken] * probabilities(logits) * probabilities(-logits)
    if not curvatures.any():
        return []
    gram = weighted_gram(sample, curvatures * (rows / size))
    information, roots = unit_diagonal(gram.matrix[:-1, :-1])
    information += _JITTER * np.eye(width)
    contrasts = np.eye(width) - (baselines[:, None] == np.arange(width))
    scaled = contrasts / np.where(roots > 0, roots, np.inf)
    source = np.unique(sources, return_inverse=True)[1]
    together, alone = (
        (scaled * np.linalg.solve(matrix, scaled.T).T).sum(axis=1)
        for matrix in (information, information * (source == source[:, None]))
    )
    is_inflated = together * (1 - width / size) > _INFLATED * alone
    effects = contrasts @ coef
    return np.flatnonzero(is_inflated & (effects != 0) & (effects**2 < Z_95**2 * together)).tolist()

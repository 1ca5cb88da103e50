"""What a gradient would be under each common mistake, to be matched against a wrong one."""

import numpy as np

from jaxlr.assess.metrics import probabilities
from jaxlr.gradcheck.point_errors import ErrorsAtPoint
from jaxlr.gradcheck.problems import Example
from jaxlr.kernels import sums
from jaxlr.kernels.blocks import PlainBlock


def mistaken_gradients(problem: Example, errors: ErrorsAtPoint) -> dict[str, np.ndarray]:
    """Each mistake that this problem exercises, with the gradient that it would give.

    Where several match, the first is named.
    """
    point, right = errors.probe.point, errors.reference
    assert right is not None
    X, y, weights, total = problem.X, problem.y, problem.sample_weight, problem.total_weight
    coef, intercept = point.theta[:-1], point.theta[-1]
    is_intercept = np.arange(len(right)) == len(coef)
    shrinkage = (point.l2 or 0) * point.theta / total
    penalty = shrinkage * ~is_intercept
    data = right - penalty

    def row_sum(row_weights: np.ndarray) -> np.ndarray:
        """The data term with other weights, before it is divided by their total."""
        block = PlainBlock.of_labels(X, y, row_weights)
        return np.asarray(sums.loss_and_gradient(block, point.theta)[1])

    ones = np.ones(len(y))
    weights = ones if weights is None else weights
    p = probabilities(X @ coef + intercept)
    unweighted = row_sum(ones)
    extra_factor = row_sum(weights * p * (1 - p))
    general = {
        "the gradient equals jaxlr's, so look at the loss": row_sum(weights) / total + penalty,
        "the sign is flipped": -right,
        "the sign is flipped in the data term: it is p - y, not y - p": penalty - data,
        "the 1/m is missing: divide by the total weight": right * total,
        "the 1/m is missing from the data term": data * total + penalty,
        "it is divided by the number of rows, not by the total weight": right * total / len(y),
        "the intercept's gradient is missing": right * ~is_intercept,
        "an extra p(1-p) factor: it cancels in the chain rule": extra_factor / total + penalty,
    }
    in_penalty = {
        "the 1/m is missing from the L2 term": data + penalty * total,
        "the L2 term is missing": data,
        "the L2 term is doubled": data + 2 * penalty,
        "the L2 term is halved": data + penalty / 2,
        "the L2 term has the wrong sign": data - penalty,
        "the intercept is penalised": data + shrinkage,
    }
    in_weights = {
        "the row weights are ignored": (unweighted + penalty * total) / len(y),
        "the row weights are ignored in the data term": unweighted / len(y) + penalty,
        "the row weights are ignored in the sum over rows": unweighted / total + penalty,
    }
    return (
        general
        | (in_penalty if problem.l2 else {})
        | (in_weights if problem.has_unequal_weights else {})
    )

"""The evidence that a lane is at the optimum, or that there is none."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlr.kernels.passes import audit_sums, margin_extremes
from jaxlr.solvers.curvature import Curvature, Wide
from jaxlr.solvers.problem import Evaluated, Problem, least_subgradient


def round_off(loss: Array) -> Array:
    """How much two computed losses may differ and still be equal."""
    return (4 * jnp.finfo(loss.dtype).eps + 1e-13) * loss


def remaining_gap(
    problem: Problem, curvature: Curvature, here: Evaluated, direction: Array, steps: Array
) -> Array:
    """An estimate of how far the objective is above its minimum."""
    point, _, gradient = here
    gap = abs(problem.slope(point, gradient, direction)) / 2
    if not isinstance(curvature, Wide):
        return gap
    # A diagonal preconditioner overlooks flat valleys, but none is flatter than the penalty.
    slope = least_subgradient(point, gradient, problem.lasso)[:-1]
    bound = jnp.sum(jnp.where(slope == 0, 0, slope**2 / problem.ridge[:-1])) / 2
    # Nor much flatter than the pace so far shows: steps grow as the root of the condition number.
    return jnp.clip(bound, gap, (50 + steps.astype(gap.dtype) ** 2 / 30) * gap)


def is_near(gap: Array, last_gap: Array, allowed: Array) -> Array:
    """Whether one more step will do. Where steps shrink the gap fast, that step is counted on."""
    shrinking = (
        jnp.isfinite(last_gap) & (gap <= 25 * allowed) & (2 * gap * (gap / last_gap) <= allowed)
    )
    return (gap <= allowed) | shrinking


class Audit(NamedTuple):
    stands: Array
    loss: Array
    boost: Array  # what to add to the inverse Hessian's diagonal, if the claim fell
    validation_loss: Array | None


def audit(
    problem: Problem,
    curvature: Curvature,
    here: Evaluated,
    direction: Array,
    allowed: Array,
    exact: Array,
) -> Audit:
    """Take the last step, and check the claim of convergence against all rows.

    The claim rests on a sampled or borrowed Hessian. A column that nearly separates its rows
    can have far less curvature than that says, and so much further to go.
    """
    point, loss, gradient = here
    final, total = point + direction, problem.columns.total
    summed, diagonal, validation_loss = audit_sums(problem.rows, final, problem.validation)
    final_loss = summed / total + problem.penalty(final)
    diagonal = diagonal / total + problem.ridge

    promised = abs(problem.slope(point, gradient, direction)) / 2
    squared = least_subgradient(point, gradient, problem.lasso) ** 2
    # Outliers make the gradient noisy, but only an `exact` Hessian can say whether they count here.
    noise = jnp.where(exact, (4 * jnp.finfo(loss.dtype).eps) ** 2 * curvature.diagonal, 0)
    unsettled = squared > (2 * allowed + 3 * promised) * diagonal + noise
    stands = ~unsettled.any() & (loss - final_loss >= promised - allowed - round_off(loss))
    collapsed = problem.free & (diagonal > 0) & (4 * diagonal < curvature.diagonal)
    return Audit(stands, final_loss, jnp.where(collapsed, 1 / diagonal, 0), validation_loss)


def probe_separation(problem: Problem, point: Array, direction: Array) -> tuple[Array, Array]:
    """Whether an unpenalised lane has no optimum, and whether its logits have settled.

    There is none if the point classifies every row rightly, or if the Newton `direction`
    helps some rows and hurts none: either can then be followed for ever.
    """
    wrongest, help_, harm, movement = margin_extremes(problem.rows, point, direction)
    # An outlier alone can gain a lot from a step that is too small for other rows to feel.
    ordinary = jnp.max(abs(direction))
    harmless = harm <= jnp.sqrt(jnp.finfo(point.dtype).eps) * jnp.minimum(help_, ordinary)
    return (wrongest < 0) | (harmless & (help_ > 0)), movement < 2e-3

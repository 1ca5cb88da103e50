"""The rules that end a descent, and what they remember of earlier epochs."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp

from jaxlr.solvers.descent.loss_surface import LossSurface, Measured
from jaxlr.solvers.lanes import select
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from jaxlr.solvers.descent.gradient_descent import Descent

# A loss so many times its start does not come back, while a bold rate's overshoot stays below it.
_DIVERGED = 100
_LOSS_AT_ZERO = 0.7  # about log 2. A warm start may lie far below it, and still rise that far
# A loss that has stopped changing is no optimum if this share of it is certainly still to gain.
_FLAT = 1e-3
# An epoch that moves so many times the mean of those before it is gathering speed. A linear warm-up
# gives 2, and the noise of batches seldom reaches this.
_SPEEDING = 1.25


def loss_ceiling(start: Measured) -> Array:
    """The loss above which a run has diverged."""
    return _DIVERGED * jnp.maximum(start.loss, _LOSS_AT_ZERO)


def is_flat(surface: LossSurface, at: Measured) -> Array:
    """Whether a loss that has stopped changing here has done so away from the optimum."""
    return surface.certain_gain(at) > _FLAT * at.loss


class LastEpoch(NamedTuple):
    """What `loss_tol` compares with."""

    point: Array
    loss: Array
    travelled: Array  # the summed lengths of all epochs' moves

    @classmethod
    def at(cls, start: Measured) -> "LastEpoch":
        return cls(start.point, start.loss, jnp.zeros_like(start.loss))

    def followed_by(self, here: Measured) -> "LastEpoch":
        move = jnp.linalg.norm(here.point - self.point)
        return LastEpoch(here.point, here.loss, self.travelled + move)

    def has_settled(self, here: Measured, epochs: Array, flat: Array, solver: "Descent") -> Array:
        """Whether epoch number `epochs`, which ends `here`, meets `loss_tol`."""
        assert solver.loss_tol is not None
        is_small = jnp.abs(here.loss - self.loss) < solver.loss_tol
        if solver.has_constant_rate:
            return is_small
        # The steps of a warm-up change the loss little too, but they grow, or have not yet begun.
        move = jnp.linalg.norm(here.point - self.point)
        is_steady = move * (epochs - 1).astype(move.dtype) <= _SPEEDING * self.travelled
        return is_small & (epochs > 1) & is_steady & ((self.travelled > 0) | ~flat)


class BestEpoch(NamedTuple):
    """The epoch with the least validation loss, for `patience`."""

    measured: Measured
    epochs_since: Array

    @classmethod
    def at(cls, here: Measured) -> "BestEpoch":
        return cls(here, jnp.int32(0))

    def followed_by(self, here: Measured) -> "BestEpoch":
        assert here.validation_loss is not None and self.measured.validation_loss is not None
        is_better = here.validation_loss < self.measured.validation_loss
        return select(is_better, self.at(here), BestEpoch(self.measured, self.epochs_since + 1))

"""`compare_gradient`: a hand-written gradient of any scalar function of a pytree."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlr.errors import InputError
from jaxlr.gradcheck.conclusion import conclude
from jaxlr.gradcheck.differences import EPS, Callback, Point, Probe
from jaxlr.gradcheck.flattening import Flattening
from jaxlr.gradcheck.point_errors import MAX_COORDINATES, check_step, errors_at
from jaxlr.gradcheck.problems import as_numbers
from jaxlr.gradcheck.result import GradientCheck

# How far the seeded point lies, in each coordinate's size. The first that is tame is taken.
_DISTANCES = (0.3, 1e-2, 1e-4, 1e-6, 1e-8)
_TRIAL_STEP = 1e-3  # of a coordinate's size. Over so much, a slope should change by about as little
_TAME = 100  # times the given point's value; further up, as in an exp, one term hides the rest


def _sizes(layout: Flattening, theta: np.ndarray) -> np.ndarray:
    """Each coordinate's size: its own or its leaf's typical one, and 1 in a leaf of zeros."""
    leaves = np.split(abs(theta), np.cumsum(layout.sizes)[:-1])
    typical = [np.median(leaf[leaf > 0]) if leaf.any() else 1.0 for leaf in leaves]
    return np.maximum(abs(theta), np.repeat(typical, layout.sizes))


def _rescaled(probe: Probe) -> Probe:
    """With smaller sizes where the function curves sharply, as along a column in large units."""
    scale, pending = probe.point.scale.copy(), np.arange(len(probe.point.scale))
    directions, rounding = np.eye(len(scale)), 100 * EPS * abs(probe.value) / _TRIAL_STEP
    for share in (1, 1e-2, 1e-4, 1e-6):  # a kink passes at none of these, and keeps its size
        slope, uncertainty = probe.differences(directions[pending] * share, _TRIAL_STEP)
        is_gentle = np.isfinite(uncertainty) & (uncertainty <= _TRIAL_STEP * abs(slope) + rounding)
        scale[pending[is_gentle]] /= share
        if not len(pending := pending[~is_gentle]):
            break
    return replace(probe, point=probe.point._replace(scale=scale))


def _nearby(given: Probe, rng: np.random.Generator) -> Probe | None:
    """A seeded point, off any zero, kink or optimum that would hide a term. No sign changes."""
    theta, scale = given.point.theta, given.point.scale
    away = np.where(theta == 0, rng.choice([-1, 1], len(theta)), np.sign(theta))
    moves = np.outer(_DISTANCES, away * rng.uniform(0.5, 1, len(theta)))
    for move, value in zip(moves, given.values(moves), strict=True):
        if abs(value) <= _TAME * max(abs(given.value), 1):
            return replace(given, point=Point("seeded", theta + move / scale, scale))
    return None


def compare_gradient(
    function: Callback, gradient: Callback, params: object, *, step: float = 1e-6, seed: int = 0
) -> GradientCheck:
    """Check a hand-written gradient against central differences and autodiff, in float64.

    It is checked at `params` and at a seeded point nearby. A coordinate in which the function has
    a kink is not judged at that point, and `not_exercised` names it.

    Args:
        function: Takes the parameters and returns one number. It may use JAX or NumPy, and must
            not cast the parameters or its result to float32.
        gradient: Takes the parameters and returns a pytree of the same shapes.
        params: Where to check: any pytree of real arrays and numbers.
        step: The step of the differences, relative to each coordinate's size; from 1e-9 to 1e-3.
        seed: Chooses the nearby point.

    Returns:
        A `GradientCheck`, with the verdict and the worst coordinate of each leaf.

    >>> import jaxlr, numpy as np
    >>> function = lambda p: np.sum(np.sin(p["w"])) + p["b"] ** 2
    >>> gradient = lambda p: {"w": np.cos(p["w"]), "b": p["b"]}
    >>> result = jaxlr.compare_gradient(function, gradient, {"w": np.ones(3), "b": 2.0})
    >>> result.verdict, result.worst[0].name
    ('wrong', "['b']")
    """
    check_step(step)
    if not (callable(function) and callable(gradient)):
        raise InputError("compare_gradient takes a function, its gradient function, and params.")
    layout = Flattening.of(params)
    if not sum(layout.sizes):
        raise InputError("params holds no numbers.")
    theta = np.concatenate([as_numbers("params", leaf).ravel() for leaf in jax.tree.leaves(params)])
    rng, notes = np.random.default_rng(seed), list[str]()
    with jax.enable_x64(True), np.errstate(all="ignore"):
        point = Point("given", theta, 1 / _sizes(layout, theta))
        # A new function object, or JAX would reuse what it traced before the caller's data changed.
        given = Probe(Partial(partial(function)), gradient, layout, point)
        if not np.isfinite(given.value):
            raise InputError(f"The function is {given.value} at params. Check where it is finite.")
        given = _rescaled(given) if len(theta) <= MAX_COORDINATES else given
        if (nearby := _nearby(given, rng)) is None:
            notes.append("a nearby point, since the function is not finite there")
        probes = [given] if nearby is None else [given, nearby]
        errors = [each for probe in probes if (each := errors_at(probe, step, rng, notes))]
        if not errors:
            raise InputError("The function is not finite around params. Check at an inner point.")
        return conclude(errors, notes, by_leaf=len(layout.shapes) > 1)

"""`sweep`: folds x candidates as lanes of one batch, and the best candidate refitted."""

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError
from jaxlr.fitting import grid as grids
from jaxlr.fitting.constraints import BoundsLike, PerColumnLike
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.folds import FoldsLike, as_folds
from jaxlr.fitting.prepare import SharedArguments, prepare
from jaxlr.fitting.refit import choose_and_refit
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.hosts.exchange import hosts_of
from jaxlr.kernels.threads import thread_pool
from jaxlr.solvers.protocol import Solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.tables.labels import Label
from jaxlr.tables.options import ColumnOptions
from jaxlr.type_aliases import Features

if TYPE_CHECKING:
    from jax.sharding import Mesh


def sweep(
    X: Features,
    y: ArrayLike,
    *,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = 0.0,
    learning_rate: ArrayLike | None = None,
    solver: Solver | None = None,
    folds: FoldsLike = 5,
    metric: str = "log_loss",
    sample_weight: ArrayLike | None = None,
    standardize: bool = True,
    positive: Label | None = None,
    fit_intercept: bool = True,
    seed: int = 0,
    mesh: "Mesh | None" = None,
    candidates: Mapping[str, ArrayLike] | None = None,
    options: Mapping[str, ArrayLike] | None = None,
    one_standard_error: bool = False,
    dtype: DTypeLike | None = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    groups: ArrayLike | None = None,
    counts: bool = False,
    auto_group: bool = True,
    offset: ArrayLike | None = None,
    penalty_factor: PerColumnLike | None = None,
    bounds: BoundsLike | None = None,
) -> Sweep:
    """Cross-validate a grid of penalties and learning rates, and refit the best on all rows.

    Args:
        X, y: The features and the labels, as for `fit`.
        l2, l1: A value, a list, or None for a default grid of up to 20.
        learning_rate: A list of rates, which makes the solver a `Descent`.
        folds: A count, a fold id per row, a list of (train, validation) indices, or None to
            train and score on all rows. A count keeps `groups`, and copied rows, together.
        metric: "log_loss", "roc_auc", "average_precision" or "brier".
        candidates: Lists of one length by name, read across, in place of their product.
        options: Lists for keywords of a descent's optimizer, or for "seed": further axes.
        one_standard_error: Whether to take the strongest penalty that is nearly the best.
        seed: For the folds, and all else that `fit` seeds.
        solver, sample_weight, standardize, positive, fit_intercept, mesh, dtype: See `fit`.
        columns, class_weight, undersample, groups, counts, auto_group, offset: See `fit`.
        penalty_factor, bounds: See `fit`.

    Returns:
        A `Sweep`, whose `model` is the best candidate fitted to all rows.

    >>> import jaxlr, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 3))
    >>> result = jaxlr.sweep(X, X[:, 0] > rng.logistic(size=500))
    >>> result.scores.shape, result.model.converged
    ((5, 20), True)
    """
    shared, hosts = SharedArguments.among(locals()), hosts_of(mesh)
    with hosts.together(), thread_pool():
        lists: grids.Lists = {"learning_rate": learning_rate, "l1": l1, "l2": l2}
        if candidates is not None:
            if l2 is not None or learning_rate is not None or np.any(l1 != 0):
                raise InputError("Give either candidates, or lists of l2, l1 and learning_rate.")
            lists = paired = grids.paired(candidates)
        if solver is None and (options or lists.get("learning_rate") is not None):
            from jaxlr.solvers.descent import Descent

            solver = Descent()
        solver = QuasiNewton() if solver is None else solver
        axes = grids.option_axes(options, solver)
        lists = {**lists, **axes} if candidates is None else grids.crossed(paired, axes)
        hosts.agree(grid=lists, metric=metric, one_standard_error=one_standard_error)

        trainer = prepare(X, y, solver, shared, splits=isinstance(folds, Integral))
        masks = as_folds(folds, trainer.data, seed, trainer.data.hosts)
        validation = CrossValidation(trainer, masks, lists, candidates is not None, metric)
        return choose_and_refit(validation, one_standard_error, warns_of_failure=True)

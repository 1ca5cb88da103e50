"""Checks of the machinery on a table: the gradient, and how near descent comes to the optimum."""

from typing import Any

import numpy as np

from jaxlr.fitting.data import Dataset
from jaxlr.fitting.grid import as_candidates, product
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Trainer
from jaxlr.gradcheck.problems import builtin_problems
from jaxlr.kernels.units import Params
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.protocol import Candidates, Solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import NO_RULES

# For the demo: a grid from too slow to fast enough, and from hardly any penalty to a heavy one.
RATES, PENALTIES, EPOCHS = (0.001, 0.01, 0.1, 1.0), (1.0, 100.0, 10_000.0), 200


def builtin_gradient_problems() -> dict[str, dict[str, Any]]:
    return {name: problem._asdict() for name, problem in builtin_problems().items()}


def gradient_problem(data: Dataset) -> dict[str, Any]:
    """The arguments of `check_gradient` for a table, with a penalty to exercise."""
    X = data.matrix(data.encoding(1, reference_level=False, seed=0))
    weights = None if (data.weights == 1).all() else data.weights
    params = Params(np.zeros(X.shape[1]), np.zeros(()))
    return {
        "params": params,
        "X": X,
        "y": data.y.astype(float),
        "l2": 1.0,
        "sample_weight": weights,
    }


def rate_gaps(data: Dataset) -> np.ndarray:
    """How far above the optimum descent ends, for RATES x PENALTIES."""
    grid = as_candidates(product({"learning_rate": RATES, "l1": 0, "l2": PENALTIES}, {}))
    X = data.matrix(data.encoding(1, reference_level=False, seed=0))

    def losses(solver: Solver, candidates: Candidates) -> np.ndarray:
        return run(Trainer(data, solver).design(X, NO_RULES), solver, candidates).loss[0]

    ends = losses(Descent(epochs=EPOCHS), grid)
    least = losses(QuasiNewton(), Candidates(np.array(PENALTIES)))
    return np.maximum(ends.reshape(len(RATES), -1) - least, 0)

"""`QuasiNewton`: preconditioned L-BFGS steps to the optimum. Start reading at `step`."""

from jaxlr.solvers.quasi_newton.solver import QuasiNewton

__all__ = ["QuasiNewton"]

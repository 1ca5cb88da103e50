"""`Descent`: gradient descent with any optax optimizer, as a JAX program."""

from jaxlr.solvers.descent.solver import Descent

__all__ = ["Descent"]

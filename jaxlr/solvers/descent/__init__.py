"""`Descent`: gradient descent with any optax optimizer, as a JAX program."""

from jaxlr.solvers.descent.gradient_descent import Descent

__all__ = ["Descent"]

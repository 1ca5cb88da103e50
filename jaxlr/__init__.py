"""Binary logistic regression in JAX.

Names load on first use, so that work on NumPy arrays needs neither JAX nor pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxlr.version import __version__

if TYPE_CHECKING:
    from jaxlr.assess.describe import describe
    from jaxlr.errors import ConvergenceWarning, InputError, JaxlrWarning
    from jaxlr.fitting.descent_comparison import compare_descents
    from jaxlr.fitting.each import fit_each, sweep_each
    from jaxlr.fitting.fit import fit
    from jaxlr.fitting.rate_search import search_learning_rate
    from jaxlr.fitting.sweep import sweep
    from jaxlr.fitting.sweep_result import Sweep
    from jaxlr.gradcheck.any_function import compare_gradient
    from jaxlr.gradcheck.logistic import check_gradient
    from jaxlr.gradcheck.result import GradientCheck
    from jaxlr.gradcheck.step_sizes import step_size_study
    from jaxlr.kernels.objective import gradient, hessian, loss, sigmoid
    from jaxlr.kernels.units import Params
    from jaxlr.model import Model, load
    from jaxlr.report.figures import plot_comparison, plot_curves, plot_history, plot_sweep
    from jaxlr.solvers.descent import Descent
    from jaxlr.solvers.quasi_newton import QuasiNewton
    from jaxlr.solvers.solution import Solution, Status
    from jaxlr.solvers.solve import solve
    from jaxlr.tables.options import ColumnOptions
    from jaxlr.tables.read import read_table

_EXPORTS = {
    "errors": "ConvergenceWarning InputError JaxlrWarning",
    "fitting.descent_comparison": "compare_descents",
    "fitting.each": "fit_each sweep_each",
    "fitting.fit": "fit",
    "fitting.rate_search": "search_learning_rate",
    "fitting.sweep": "sweep",
    "fitting.sweep_result": "Sweep",
    "gradcheck.any_function": "compare_gradient",
    "gradcheck.logistic": "check_gradient",
    "gradcheck.result": "GradientCheck",
    "gradcheck.step_sizes": "step_size_study",
    "kernels.objective": "gradient hessian loss sigmoid",
    "kernels.units": "Params",
    "model": "Model load",
    "report.figures": "plot_comparison plot_curves plot_history plot_sweep",
    "solvers.descent": "Descent",
    "solvers.quasi_newton": "QuasiNewton",
    "solvers.solution": "Solution Status",
    "solvers.solve": "solve",
    "assess.describe": "describe",
    "tables.options": "ColumnOptions",
    "tables.read": "read_table",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlr' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxlr.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

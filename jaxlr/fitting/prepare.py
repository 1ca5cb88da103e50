"""From the arguments that `fit` and `sweep` share to a `Trainer`."""

from typing import TYPE_CHECKING, Any

from jaxlr.fitting.constraints import Constraints
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.grouping import auto_grouped
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.exchange import hosts_of
from jaxlr.solvers.protocol import Solver
from jaxlr.tables.options import ColumnOptions

if TYPE_CHECKING:
    from jax.sharding import Mesh


def prepare(
    X: Any,
    y: Any,
    solver: Solver,
    splits: bool,
    *,
    sample_weight: Any = None,
    standardize: bool = True,
    positive: Any = None,
    fit_intercept: bool = True,
    mesh: "Mesh | None" = None,
    dtype: Any = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    seed: int = 0,
    groups: Any = None,
    counts: bool = False,
    auto_group: bool = True,
    offset: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
) -> Trainer:
    """`splits` says that jaxlr will draw folds, and so must look for copied rows."""
    hosts = hosts_of(mesh)
    hosts.agree(auto_group=auto_group, count_of_folds=splits)
    per_row = {"groups": groups, "counts": counts, "offset": offset}
    data = Dataset.of(
        *(X, y, sample_weight, positive, dtype, columns),
        hosts=hosts,
        keeps_constant=not fit_intercept,
        **per_row,
    )
    data = auto_grouped(data, X, splits) if auto_group else data
    constraints = Constraints.of(penalty_factor, bounds, data.features)
    return Trainer(
        data, solver, standardize, fit_intercept, class_weight, undersample, seed, mesh, constraints
    )

"""From the arguments that `fit` and `sweep` share to a `Trainer`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, DTypeLike

from jaxlr.fitting.constraints import BoundsLike, Constraints, PerColumnLike
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.grouping import auto_grouped
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.exchange import hosts_of
from jaxlr.solvers.protocol import Solver
from jaxlr.tables.labels import Label
from jaxlr.tables.options import ColumnOptions
from jaxlr.type_aliases import Features

if TYPE_CHECKING:
    from jax.sharding import Mesh


@dataclass(frozen=True)
class SharedArguments:
    """`fit` describes each."""

    sample_weight: ArrayLike | None = None
    standardize: bool = True
    positive: Label | None = None
    fit_intercept: bool = True
    mesh: "Mesh | None" = None
    dtype: DTypeLike | None = None
    columns: ColumnOptions | None = None
    class_weight: str | None = None
    undersample: float | None = None
    seed: int = 0
    groups: ArrayLike | None = None
    counts: bool = False
    auto_group: bool = True
    offset: ArrayLike | None = None
    penalty_factor: PerColumnLike | None = None
    bounds: BoundsLike | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "SharedArguments":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


def prepare(
    X: Features, y: ArrayLike, solver: Solver, given: SharedArguments, splits: bool = False
) -> Trainer:
    """`splits` says that jaxlr will draw folds, and so must look for copied rows."""
    hosts = hosts_of(given.mesh)
    hosts.agree(auto_group=given.auto_group, count_of_folds=splits)
    data = Dataset.of(
        X,
        y,
        given.sample_weight,
        given.positive,
        given.dtype,
        given.columns,
        hosts=hosts,
        groups=given.groups,
        counts=given.counts,
        offset=given.offset,
        keeps_constant=not given.fit_intercept,
    )
    return Trainer(
        auto_grouped(data, X, splits) if given.auto_group else data,
        solver,
        standardize=given.standardize,
        fit_intercept=given.fit_intercept,
        class_weight=given.class_weight,
        undersample=given.undersample,
        seed=given.seed,
        mesh=given.mesh,
        constraints=Constraints.of(given.penalty_factor, given.bounds, data.features),
    )

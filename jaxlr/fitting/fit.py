"""`fit`: one model from arrays or a data frame."""

from dataclasses import replace
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError, check_count
from jaxlr.fitting.constraints import BoundsLike, PerColumnLike
from jaxlr.fitting.final_fit import fit_candidate
from jaxlr.fitting.grid import one_candidate
from jaxlr.fitting.prepare import SharedArguments, prepare
from jaxlr.fitting.run import MOST_LANES
from jaxlr.hosts.exchange import hosts_of
from jaxlr.kernels.threads import thread_pool
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Solver, check_solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.tables.labels import Label
from jaxlr.tables.options import ColumnOptions
from jaxlr.type_aliases import Features

if TYPE_CHECKING:
    from jax.sharding import Mesh


def fit(
    X: Features,
    y: ArrayLike,
    *,
    l2: float | None = None,
    l1: float = 0.0,
    solver: Solver | None = None,
    sample_weight: ArrayLike | None = None,
    standardize: bool = True,
    positive: Label | None = None,
    fit_intercept: bool = True,
    init: Model | Params | None = None,
    validation: tuple[Features, ...] | None = None,
    firth: bool = False,
    mesh: "Mesh | None" = None,
    dtype: DTypeLike | None = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
    seed: int = 0,
    groups: ArrayLike | None = None,
    counts: bool = False,
    auto_group: bool = True,
    offset: ArrayLike | None = None,
    penalty_factor: PerColumnLike | None = None,
    bounds: BoundsLike | None = None,
) -> Model:
    """Fit one model, by minimising the weighted log loss + l2/2 |coef|^2 + l1 |coef|_1.

    Args:
        X: A NumPy, JAX or SciPy sparse matrix; or a data frame, whose columns are encoded.
        y: Any two values. Rows without a label are left out.
        l2: The L2 penalty, scikit-learn's 1 / C. It is 1 unless given, or 0 with `firth`.
        l1: The L1 penalty.
        solver: `QuasiNewton()`, the default, or a `Descent`.
        sample_weight: How much each row matters.
        standardize: Whether the penalties act on coefficients per standard deviation.
        positive: The label that counts as positive, if the labels do not show it.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        init: A `Model` or `Params` to start from.
        validation: (X, y), and then any weights and offset, for a `Descent` to record and stop on.
        firth: Whether to use Firth's method, which stays finite under separation.
        mesh: Devices to divide the rows among. If it spans processes, each passes its own rows.
        dtype: "float32" or "float64". By default float32 only for a float32 array.
        columns: Which columns of a data frame are used, and how.
        class_weight: "balanced" to weigh both classes alike. Probabilities keep the true base rate.
        undersample: The share of the negatives to train on, with the same correction.
        bootstrap: A number of refits, for the intervals in `Model.summary`.
        log_every: The epochs between a descent's log lines.
        seed: For resamples, undersampling and target encodings.
        groups: A label for each row, such as its customer. Inference takes a group as one case.
        counts: Whether each weight is a number of identical rows, and not an amount.
        auto_group: Whether to group a data frame's rows by an id column that repeats.
        offset: A known part of each row's logit.
        penalty_factor: What both penalties are multiplied by, for each column.
        bounds: (lower, upper) for the coefficients. For a data frame, this and `penalty_factor`
            may map column names to values.

    Returns:
        The `Model`. If the fit did not reach its optimum, a `ConvergenceWarning` says why.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> model = jaxlr.fit(X, y, l2=0)
    >>> round(model.intercept, 4), model.coef.round(4)
    (-2.6734, array([0.5941]))
    """
    shared, hosts = SharedArguments.among(locals()), hosts_of(mesh)
    with hosts.together(), thread_pool():
        solver = QuasiNewton() if solver is None else solver
        check_solver(solver, validation is not None)
        check_count("bootstrap", bootstrap, MOST_LANES)
        check_count("log_every", log_every)
        candidate = one_candidate((not firth) if l2 is None else l2, l1)
        if log_every and not solver.descends:
            raise InputError(
                "log_every counts epochs, so it has no effect without solver=Descent()."
            )
        if firth and (candidate.strength[0] or solver != QuasiNewton() or bootstrap or mesh):
            raise InputError(
                "Firth's fit takes no penalty, solver, bootstrap or mesh. Leave them out."
            )
        if hosts.many and validation is not None:
            raise InputError("validation does not work across processes. Use sweep with folds.")
        hosts.agree(
            penalties=candidate, bootstrap=bootstrap, log_every=log_every, auto_group=auto_group
        )

        if firth:
            solver, shared = Firth(), replace(shared, dtype="float64")
        return fit_candidate(
            prepare(X, y, solver, shared),
            candidate,
            init=init,
            validation=validation,
            bootstrap=bootstrap,
            log_every=log_every,
        )

"""Standard errors, p-values and intervals of an unpenalised fit, or why there are none."""

import math
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from jaxlr.assess import remedies
from jaxlr.assess.findings import distinct
from jaxlr.assess.gram import (
    MAX_COLUMNS,
    AnyRows,
    Square,
    column_ranges,
    dependent_columns,
    group_sums,
    null_groups,
    redundant_columns,
    split_spectrum,
    take_columns,
    unit_diagonal,
    weighted_gram,
)
from jaxlr.assess.metrics import log_loss, probabilities, scored_rows
from jaxlr.kernels import sums
from jaxlr.solvers.solution import Status
from jaxlr.tables.sampling import FEWEST_GROUPS, INDEPENDENT, Sampling, quantile_95
from jaxlr.tables.terms import numbered_names
from jaxlr.tables.text import listing
from jaxlr.type_aliases import Json, PerColumn, PerRow

Cause = Literal["penalty", "too_wide", "dependent", "separation", "not_converged", "few_groups"]
Method = Literal["wald", "sandwich", "clustered", "profile"]
_MAX_DISTANCE = 0.1  # from the optimum, in standard errors: no reader would notice less
_SATURATED = 200  # a logit whose curvature counts as none, as its inverse could overflow
_SEPARATING_SHARE = 1e-3  # of the largest move of a logit; a column that gives less has settled
_WORSE_THAN_NULL = 1.001  # times the null deviance, which leaves room for round-off
_MOST_TO_DROP = 30  # columns that a message names: more would not be typed
REASONS: dict[Cause, str] = {
    "penalty": f"A penalty biases the estimates. {remedies.NO_PENALTY} {remedies.BOOTSTRAP}",
    "too_wide": f"They are not computed for over {MAX_COLUMNS:,} columns. {remedies.BOOTSTRAP}",
    "dependent": "Some columns are constant or determine one another exactly{}, so their "
    "coefficients are not identified.",
    "separation": "The classes are separated{}, so no finite optimum exists. "
    f"{remedies.FINITE_FIT}",
    "not_converged": f"The fit stopped short of the optimum. {remedies.DEFAULT_SOLVER} "
    f"{remedies.DOUBLE_PRECISION} {remedies.SMALLER_TOLERANCE}",
    "few_groups": f"The rows fall into fewer than {FEWEST_GROUPS} groups, too few to show how "
    "much groups differ.",
}
METHODS: dict[Method, str] = {
    "wald": "Intervals are Wald's.",
    "sandwich": "Standard errors are robust, as the weights are amounts.",
    "clustered": "Standard errors are clustered by group.",
    "profile": "Intervals and p-values are from the profile likelihood.",
}


@dataclass(frozen=True)
class Inference:
    """The lists hold a value per coefficient, then the intercept's if one was fitted.

    When `cause` is set they are empty, `withheld` says why, and `columns` says where. Otherwise
    `columns` are those at a bound, whose values are None.
    `Inference(**record.to_dict())` restores a record.
    """

    standard_errors: list[float | None] = field(default_factory=list)
    z: list[float | None] = field(default_factory=list)
    p_values: list[float | None] = field(default_factory=list)
    lower: list[float | None] = field(default_factory=list)  # 95%
    upper: list[float | None] = field(default_factory=list)
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    cause: Cause | None = None
    withheld: str | None = None
    columns: list[int] = field(default_factory=list)
    method: Method = "wald"

    def to_dict(self) -> dict[str, Json]:
        return asdict(self)


def _withhold(cause: Cause, columns: Sequence[int] = (), names: Sequence[str] = ()) -> Inference:
    where = distinct(names[j] for j in columns)
    reason = REASONS[cause].format(f" ({listing(where)})" if where else "")
    return Inference(cause=cause, withheld=reason, columns=list(columns))


class _Newton(NamedTuple):
    """The local quadratic model of the likelihood. Vectors hold the intercept last, if any."""

    standard_errors: PerColumn
    step: PerColumn
    flat: list[int]  # columns with a direction of no curvature
    centre: PerColumn
    sensitivity: Square  # from a score of the centred columns to the change in the estimates


def _newton(X: AnyRows, y: PerRow, weights: PerRow, logits: PerRow, fit_intercept: bool) -> _Newton:
    signs, n = 1 - 2.0 * y, X.shape[1]
    wrong = signs * logits
    gram = weighted_gram(
        X,
        weights * sums.curvatures(wrong) * (abs(wrong) < _SATURATED),
        centre=None if fit_intercept else np.zeros(n),
        target=-signs * weights * probabilities(wrong),  # y - p, accurate where p rounds to y
    )
    fitted = slice(n + fit_intercept)
    information, roots = unit_diagonal(gram.matrix[fitted, fitted])
    root_inverse, null_space = split_spectrum(information)
    flat = [j for group in null_groups(root_inverse, null_space) for j in group if j < n]
    root_inverse /= np.where(roots > 0, roots, 1)[:, None]
    whitening = root_inverse.copy()
    if fit_intercept:
        root_inverse[n] -= gram.centre @ root_inverse[:n]  # back from the centred columns
    return _Newton(
        standard_errors=np.linalg.norm(root_inverse, axis=1),
        step=root_inverse @ (gram.target_sums[fitted] @ whitening),
        flat=flat,
        centre=gram.centre,
        sensitivity=whitening @ root_inverse.T,
    )


def _sandwich_errors(
    X: AnyRows, residuals: PerRow, groups: PerRow | None, newton: _Newton
) -> PerColumn:
    """From the spread of the rows' scores, or of the groups'. `residuals` are weighted."""
    if groups is None:
        spread = weighted_gram(X, residuals**2, centre=newton.centre).matrix
    else:
        scores = group_sums(X, residuals, groups, newton.centre)
        spread = scores.T @ scores
    fitted, sensitivity = slice(len(newton.step)), newton.sensitivity
    return np.sqrt((spread[fitted, fitted] @ sensitivity * sensitivity).sum(axis=0))


def _p_values(z: PerColumn, clusters: int | None) -> list[float | None]:
    if clusters is None:
        return [math.erfc(abs(score) / math.sqrt(2)) for score in z]
    from scipy.special import stdtr

    return (2 * stdtr(clusters - 1, -abs(z))).tolist()


def _deviance(y: PerRow, logits: PerRow, weights: PerRow) -> float:
    return 2 * float(weights.sum()) * log_loss(y, logits, weights)


def _separating_columns(X: AnyRows, newton: _Newton) -> list[int]:
    """Once the solver has found separation: the columns along which the likelihood still rises."""
    if newton.flat:
        return newton.flat
    moves = np.abs(newton.step[: X.shape[1]]) * column_ranges(X)
    return np.flatnonzero(moves > _SEPARATING_SHARE * moves.max(initial=0)).tolist()


def _redundant(
    X: AnyRows, weights: PerRow, fit_intercept: bool, dependent: list[int], sources: Sequence[str]
) -> list[int]:
    """Features to do without, from the sources with the fewest features, which lose the least."""
    sizes = Counter(sources)
    order = np.array(sorted(dependent, key=lambda j: (-sizes[sources[j]], j)))
    return sorted(order[redundant_columns(take_columns(X, order), weights, fit_intercept)].tolist())


def _null_intercept(y: PerRow, weights: PerRow, offset: PerRow) -> float:
    """The intercept of the model without columns, whose probabilities add up to the positives."""
    log_odds = float(np.log((weights @ y) / (weights @ ~y)))
    low, high = log_odds - offset.max(), log_odds - offset.min()
    while high - low > 1e-7 * (1 + abs(low)):  # the deviance is then right to its square
        middle = (low + high) / 2
        is_high = weights @ (probabilities(offset + middle) - y) > 0
        low, high = (low, middle) if is_high else (middle, high)
    return float(low)


def _with_gaps(rest: Inference, free: np.ndarray, held: list[int]) -> Inference:
    """From the inference on the `free` columns to that on all."""
    if rest.withheld:
        return replace(rest, columns=free[rest.columns].tolist())
    whole = replace(deepcopy(rest), columns=held)
    for values in (whole.standard_errors, whole.z, whole.p_values, whole.lower, whole.upper):
        for j in held:
            values.insert(j, None)
    return whole


def infer(
    X: AnyRows,
    y: PerRow,
    weights: PerRow | None,
    coef: PerColumn,
    intercept: float,
    fit_intercept: bool = True,
    *,
    status: Status = Status.CONVERGED,
    feature_names: Sequence[str] = (),
    sources: Sequence[str] = (),
    penalised: bool = False,
    firth: bool = False,
    sampling: Sampling = INDEPENDENT,
    offset: PerRow | None = None,
    held: Sequence[int] = (),
) -> Inference:
    """Inference at the given estimates, for about the cost of one Gram matrix.

    `status` is how the search for the optimum ended, and alone decides whether the classes are
    separated. With `firth`, the estimates are taken to be Firth's, which are not meant to
    maximise the plain likelihood. Coefficients `held` at a bound are taken as known.
    `sources` names the table's column that each feature came from.
    """
    if penalised:
        return _withhold("penalty")
    if X.shape[1] > MAX_COLUMNS:
        return _withhold("too_wide")
    coef = np.asarray(coef, np.float64)
    feature_names = feature_names or numbered_names(len(coef))
    sources = sources or feature_names
    offset = np.zeros(len(X)) if offset is None else offset
    if len(held):
        is_held = np.isin(np.arange(len(coef)), held)
        free = np.flatnonzero(~is_held)
        rest = infer(
            *(take_columns(X, free), y, weights, coef[free], intercept, fit_intercept),
            status=status,
            feature_names=[feature_names[j] for j in free.tolist()],
            sources=[sources[j] for j in free.tolist()],
            sampling=sampling,
            offset=offset + X @ (coef * is_held),
        )
        return _with_gaps(rest, free, sorted(held))
    y, logits, weights = scored_rows(y, X @ coef + intercept + offset, weights)
    weights = sampling.rescaled(weights)
    newton = _newton(X, y, weights, logits, fit_intercept)
    groups = dependent_columns(X, weights, fit_intercept) if newton.flat else []
    dependent = [j for group in groups for j in group]
    redundant = _redundant(X, weights, fit_intercept, dependent, sources) if dependent else []
    if status == Status.SEPARATED:
        kept = np.delete(np.arange(len(coef)), redundant)
        if redundant:  # they have no curvature either, and would be taken for the cause
            X = take_columns(X, kept)
            newton = _newton(X, y, weights, logits, fit_intercept)
        return _withhold("separation", kept[_separating_columns(X, newton)].tolist(), feature_names)
    if dependent:
        found = _withhold("dependent", dependent, sources)
        to_drop = listing(distinct(sources[j] for j in redundant), _MOST_TO_DROP)
        return replace(found, withheld=f"{found.withheld} For p-values, drop {to_drop}.")

    deviance = _deviance(y, logits, weights)
    null_logits = offset + (_null_intercept(y, weights, offset) if fit_intercept else 0)
    null_deviance = _deviance(y, null_logits, weights)
    is_short = not firth and (
        status != Status.CONVERGED
        or deviance > _WORSE_THAN_NULL * null_deviance
        or (np.abs(newton.step) > _MAX_DISTANCE * newton.standard_errors).any()
    )
    if is_short or newton.flat:
        return _withhold("not_converged")

    estimates = np.append(coef, intercept) if fit_intercept else coef
    errors, clusters = newton.standard_errors, sampling.clusters(weights)
    residuals = weights * (y - probabilities(logits))
    method: Method = "wald"
    if clusters is not None:
        if clusters < FEWEST_GROUPS:
            return _withhold("few_groups")
        errors = _sandwich_errors(X, residuals, sampling.groups, newton)
        errors, method = errors * math.sqrt(clusters / (clusters - 1)), "clustered"
    elif not sampling.counts and np.ptp(weights[weights > 0]) > 0:
        errors, method = _sandwich_errors(X, residuals, None, newton), "sandwich"
    z, margins = estimates / errors, quantile_95(clusters) * errors
    return Inference(
        standard_errors=errors.tolist(),
        z=z.tolist(),
        p_values=_p_values(z, clusters),
        lower=(estimates - margins).tolist(),
        upper=(estimates + margins).tolist(),
        method=method,
        deviance=deviance,
        null_deviance=null_deviance,
        aic=deviance + 2 * len(estimates),
    )

"""Standard errors, p-values and intervals of an unpenalised fit, or why there are none."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlr.assess import remedies
from jaxlr.assess.gram import (
    MAX_COLUMNS,
    dependent_columns,
    null_groups,
    row_blocks,
    split_spectrum,
    unit_diagonal,
    weighted_gram,
)
from jaxlr.assess.metrics import probabilities, row_log_losses, scored_rows
from jaxlr.hosts.group import own_rows
from jaxlr.kernels.arrays import append
from jaxlr.tables.sampling import FEWEST_GROUPS, INDEPENDENT, Sampling, quantile_95
from jaxlr.tables.text import listing

Cause = Literal["penalty", "too_wide", "dependent", "separation", "not_converged", "few_groups"]
Method = Literal["wald", "sandwich", "clustered", "profile"]
MAX_DISTANCE = 0.1  # from the optimum, in standard errors
MAX_NEWTON_STEPS = 30
REASONS: dict[Cause, str] = {
    "penalty": f"A penalty biases the estimates. {remedies.NO_PENALTY} {remedies.BOOTSTRAP}",
    "too_wide": f"They are not computed for over {MAX_COLUMNS:,} columns. {remedies.BOOTSTRAP}",
    "dependent": "Some columns are constant or determine one another exactly{}, so their "
    "coefficients are not identified. Drop one column of each such group.",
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

    standard_errors: list[Any] = field(default_factory=list)
    z: list[Any] = field(default_factory=list)
    p_values: list[Any] = field(default_factory=list)
    lower: list[Any] = field(default_factory=list)  # 95%
    upper: list[Any] = field(default_factory=list)
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    cause: Cause | None = None
    withheld: str | None = None
    columns: list[int] = field(default_factory=list)
    method: Method = "wald"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def withhold(cause: Cause, columns: Sequence[int] = (), names: Sequence[str] = ()) -> Inference:
    where = [names[j] if len(names) else f"x{j}" for j in columns]
    reason = REASONS[cause].format(f" ({listing(where)})" if where else "")
    return Inference(cause=cause, withheld=reason, columns=list(columns))


class _Newton(NamedTuple):
    """The local quadratic model of the likelihood. Vectors hold the intercept last, if any."""

    standard_errors: np.ndarray
    step: np.ndarray
    logit_step: np.ndarray
    flat: list[int]  # columns with a direction of no curvature
    centre: np.ndarray
    sensitivity: np.ndarray  # from a score of the centred columns to the change in the estimates


def _newton(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, logits: np.ndarray, fit_intercept: bool
) -> _Newton:
    signs, n = 2.0 * y - 1, X.shape[1]
    # Clipped, so that the curvature of a saturated row does not underflow to nothing.
    margins = np.clip(signs * logits, -200, 200)
    misses = weights * probabilities(-margins)
    centre = None if fit_intercept else np.zeros(n)
    gram = weighted_gram(X, misses * probabilities(margins), centre=centre, target=signs * misses)
    fitted = slice(n + fit_intercept)
    information, roots = unit_diagonal(gram.matrix[fitted, fitted])
    root_inverse, null_space = split_spectrum(information)
    flat = [j for group in null_groups(root_inverse, null_space) for j in group if j < n]
    root_inverse /= np.where(roots > 0, roots, 1)[:, None]
    whitening = root_inverse.copy()
    if fit_intercept:
        root_inverse[n] -= gram.centre @ root_inverse[:n]  # back from the centred columns
    step = root_inverse @ (gram.moments[fitted] @ whitening)
    errors, logit_step = np.linalg.norm(root_inverse, axis=1), X @ step[:n] + step[n:].sum()
    return _Newton(errors, step, logit_step, flat, gram.centre, whitening @ root_inverse.T)


def _sandwich_errors(
    X: np.ndarray, residuals: np.ndarray, groups: np.ndarray | None, newton: _Newton
) -> np.ndarray:
    """From the spread of the rows' scores, or of the groups'. `residuals` are weighted."""
    if groups is None:
        spread = weighted_gram(X, residuals**2, centre=newton.centre).matrix
    else:
        from scipy.sparse import csc_array

        (own, hosts), groups = own_rows(X), np.unique(groups, return_inverse=True)[1]
        scores = np.zeros((groups.max() + 1, X.shape[1] + 1))
        for rows in row_blocks(own):
            names, members = np.unique(groups[hosts.own][rows], return_inverse=True)
            summing = csc_array((residuals[hosts.own][rows], members, np.arange(len(members) + 1)))
            scores[names] += summing @ append(np.subtract(own[rows], newton.centre), 1)
        scores = hosts.sum(scores)
        spread = scores.T @ scores
    fitted, sensitivity = slice(len(newton.step)), newton.sensitivity
    return np.sqrt((spread[fitted, fitted] @ sensitivity * sensitivity).sum(axis=0))


def _p_values(z: np.ndarray, clusters: int | None) -> list[float]:
    if clusters is None:
        return [math.erfc(abs(score) / math.sqrt(2)) for score in z]
    from scipy.special import stdtr

    return (2 * stdtr(clusters - 1, -abs(z))).tolist()


def _deviance(y: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> float:
    return float(2 * weights @ row_log_losses(y, logits))


def _separated_columns(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, logits: np.ndarray, newton: _Newton
) -> list[int] | None:
    """The columns along which the likelihood rises for ever; None if an optimum exists.

    A Newton step that raises no row's margin by 1 leaves positive row weights under which the
    classes balance exactly, which proves that no direction separates them (Stiemke's lemma).
    """
    signs, n = np.where(weights > 0, 2.0 * y - 1, 0), X.shape[1]
    for _ in range(MAX_NEWTON_STEPS):
        gains = signs * newton.logit_step
        if newton.flat:
            return newton.flat
        if gains.max() < 0.5:
            return None
        if gains.min() > -1e-8 or (signs * logits)[weights > 0].min() > 0:
            break
        step, before = newton.logit_step, _deviance(y, logits, weights)
        while _deviance(y, logits + step, weights) > before * (1 + 1e-12):
            step = step / 2
        logits = logits + step
        newton = _newton(X, y, weights, logits, fit_intercept=len(newton.step) > n)
    own, hosts = own_rows(X)
    blocks = (np.asarray(own[rows]) for rows in row_blocks(own))
    ends = [end for block in blocks for end in (block.min(axis=0), block.max(axis=0))]
    extremes = hosts.concatenate(np.reshape(ends, (-1, n)))
    moves = np.abs(newton.step[:n]) * np.ptp(extremes, axis=0)
    return np.flatnonzero(moves > 1e-3 * moves.max(initial=0)).tolist()


def _null_intercept(y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
    """Of the model without columns, whose probabilities add up to the positives."""
    log_odds = float(np.log((weights @ y) / (weights @ ~y)))
    low, high = log_odds - offset.max(), log_odds - offset.min()
    while high - low > 1e-7 * (1 + abs(low)):
        middle = (low + high) / 2
        is_high = weights @ (probabilities(offset + middle) - y) > 0
        low, high = (low, middle) if is_high else (middle, high)
    return float(low)


def _with_gaps(rest: Inference, free: np.ndarray, held: list[int]) -> Inference:
    """From the inference on the `free` columns to that on all."""
    if rest.withheld:
        return replace(rest, columns=free[rest.columns].tolist())
    lists: dict[str, Any] = {}
    for name in ("standard_errors", "z", "p_values", "lower", "upper"):
        lists[name] = list(getattr(rest, name))
        for j in held:
            lists[name].insert(j, None)
    return replace(rest, columns=held, **lists)


def infer(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    coef: np.ndarray,
    intercept: float,
    fit_intercept: bool = True,
    *,
    feature_names: Sequence[str] = (),
    penalised: bool = False,
    firth: bool = False,
    sampling: Sampling = INDEPENDENT,
    offset: np.ndarray | None = None,
    held: Sequence[int] = (),
) -> Inference:
    """Inference at the given estimates, for about the cost of one Gram matrix.

    With `firth`, the estimates are taken to be Firth's, which exist under separation and are not
    meant to maximise the plain likelihood. Coefficients `held` at a bound are taken as known.
    """
    if penalised:
        return withhold("penalty")
    if X.shape[1] > MAX_COLUMNS:
        return withhold("too_wide")
    coef = np.asarray(coef, np.float64)
    offset = np.zeros(len(X)) if offset is None else offset
    if len(held):
        (own, hosts), free = own_rows(X), np.setdiff1d(np.arange(len(coef)), held)
        known = offset + X @ np.where(np.isin(np.arange(len(coef)), held), coef, 0)
        names = [feature_names[j] for j in free] if len(feature_names) else ()
        arguments = hosts.matrix(own[:, free]), y, weights, coef[free], intercept, fit_intercept
        rest = infer(*arguments, feature_names=names, sampling=sampling, offset=known)
        return _with_gaps(rest, free, sorted(held))
    y, logits, weights = scored_rows(y, X @ coef + intercept + offset, weights)
    weights = sampling.rescaled(weights)
    newton = _newton(X, y, weights, logits, fit_intercept)
    if newton.flat and (groups := dependent_columns(X, weights, fit_intercept)):
        return withhold("dependent", [j for group in groups for j in group], feature_names)

    deviance = _deviance(y, logits, weights)
    null_deviance = _deviance(
        y, offset + _null_intercept(y, weights, offset) * fit_intercept, weights
    )
    if firth and newton.flat:
        return withhold("separation", newton.flat, feature_names)
    if not firth:
        # A fit that diverged is saturated too, and must not pass for a separated one.
        if deviance > null_deviance * 1.001:
            return withhold("not_converged")
        if (columns := _separated_columns(X, y, weights, logits, newton)) is not None:
            return withhold("separation", columns, feature_names)
        if (np.abs(newton.step) > MAX_DISTANCE * newton.standard_errors).any():
            return withhold("not_converged")

    estimates = np.append(coef, intercept) if fit_intercept else coef
    errors, clusters = newton.standard_errors, sampling.clusters(weights)
    residuals = weights * (y - probabilities(logits))
    method: Method = "wald"
    if clusters is not None:
        if clusters < FEWEST_GROUPS:
            return withhold("few_groups")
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

"""What is wrong with a fit, judged by its held-out scores, its coefficients and its loss curve."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.assess import remedies
from jaxlr.assess.findings import Finding, distinct
from jaxlr.assess.intervals import independent_auc_interval
from jaxlr.assess.metrics import row_log_losses, scored_rows
from jaxlr.assess.ranking import rank
from jaxlr.tables.sampling import INDEPENDENT, Z_95, Sampling
from jaxlr.tables.text import listing
from jaxlr.type_aliases import PerColumn, PerRow

CLEAR_AUC = 0.6  # an interval wholly above this shows signal, however poor the probabilities
GOOD_AUC = 0.8  # an interval that reaches this leaves a model that beats the base rate unproven
OVERFITTING_GAP = 0.25  # held-out minus training loss, as a share of the base rate's loss
HUGE_COEFFICIENT = 10.0  # per standard deviation: odds of 22,000 to 1
SWINGING_COEFFICIENT = 0.5  # per standard deviation, with both signs: odds up and down by over half
SWINGING_AUC = 0.05  # a deviation between splits that would change how the model is graded
VALIDATION_RISE = 0.1  # above the validation loss's own minimum: more than batches' noise gives
SETTLED = 0.01  # a change in a loss below this share of it does not matter

CURVE_MESSAGES = {
    "converged": "The loss has settled.",
    "still_falling": f"The loss was still falling when training stopped. {remedies.LONGER} "
    f"{remedies.HIGHER_RATE}",
    "flat": f"The loss has stalled far from its minimum. {remedies.HIGHER_RATE} "
    f"{remedies.STANDARDISE}",
    "oscillating": f"The loss jumps about instead of settling. {remedies.LOWER_RATE} "
    f"{remedies.LARGER_BATCHES}",
    "diverged": f"The loss blew up. {remedies.LOWER_RATE} {remedies.STANDARDISE}",
    "overfitting": "The validation loss rose while the training loss fell. Stop earlier. "
    f"{remedies.MORE_PENALTY}",
}


def _mean_and_margin(values: PerRow, weights: PerRow, sampling: Sampling) -> tuple[float, float]:
    """A weighted mean, and half the width of its 95% interval."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    variance = sampling.variances(weights) @ (values - mean) ** 2 / weights.sum() ** 2
    return mean, Z_95 * float(np.sqrt(variance * sampling.design_effect(values - mean, weights)))


def score_findings(
    y: PerRow,
    logits: PerRow,
    weights: PerRow | None = None,
    training_loss: float | None = None,
    sampling: Sampling = INDEPENDENT,
) -> list[Finding]:
    """`no_signal` or `overfitting`, from held-out logits and the training rows' plain log loss."""
    y, logits, weights = scored_rows(y, logits, weights)
    ranking = rank(y, logits, weights)
    if (auc_interval := independent_auc_interval(ranking, y, weights)) is None:
        return []
    losses = row_log_losses(y, logits)
    base_losses = row_log_losses(y, np.log((weights @ y) / (weights @ ~y)))
    held_out, margin = _mean_and_margin(losses, weights, sampling)
    gain, gain_margin = _mean_and_margin(base_losses - losses, weights, sampling)
    base = held_out + gain
    least_auc, most_auc = auc_interval
    is_promising = least_auc >= CLEAR_AUC or (gain > 0 and most_auc >= GOOD_AUC)
    if gain <= gain_margin and not is_promising:
        message = (
            f"On held-out rows the model is not clearly better than the base rate: log loss "
            f"{held_out:.3f} against {base:.3f}, AUC {ranking.roc_auc():.2f}. Check that the "
            "labels line up with the rows; then look for more rows or more telling columns."
        )
        return [Finding("no_signal", (), message)]
    if training_loss is not None and held_out - training_loss > max(OVERFITTING_GAP * base, margin):
        message = (
            f"The log loss is {training_loss:.3f} on training rows but {held_out:.3f} on held-out "
            f"ones. Use fewer columns or more rows. {remedies.MORE_PENALTY}"
        )
        return [Finding("overfitting", (), message)]
    return []


def model_findings(
    coef: PerColumn,
    names: Sequence[str],
    *,
    split_coefs: np.ndarray | None = None,
    split_aucs: np.ndarray | None = None,
    rarer_rows: float = 10,
) -> list[Finding]:
    """`huge_coefficients` and `unstable`.

    `coef` (n,) and `split_coefs` (splits, n) are standardised; `names` gives each one's column.
    `rarer_rows`, the size of the rarer class in a split's held-out rows, says how far
    `split_aucs` would swing by chance.
    """
    findings, swings = [], []
    if huge := distinct(compress(names, np.abs(coef) > HUGE_COEFFICIENT)):
        message = (
            f"Coefficients reach {np.abs(coef).max():.3g} per standard deviation "
            f"({listing(huge)}), so predictions are all but certain. Check that no column gives "
            f"the label away. {remedies.MORE_PENALTY}"
        )
        findings.append(Finding("huge_coefficients", huge, message))

    flipping: tuple[str, ...] = ()
    if split_coefs is not None:
        both_ways = np.minimum(np.max(split_coefs, axis=0), -np.min(split_coefs, axis=0))
        flipping = distinct(compress(names, both_ways > SWINGING_COEFFICIENT))
    if flipping:
        swings.append(f"the effect of {listing(flipping)} changes sign")
    aucs = np.array([] if split_aucs is None else split_aucs, float)
    if len(aucs := aucs[np.isfinite(aucs)]) > 1:
        # An AUC's variance is at most that of a proportion of the rarer class.
        by_chance = np.sqrt(aucs.mean() * (1 - aucs.mean()) / rarer_rows)
        if aucs.std(ddof=1) > max(SWINGING_AUC, 2 * by_chance):
            swings.append(f"the AUC runs from {aucs.min():.2f} to {aucs.max():.2f}")
    if swings:
        message = (
            f"Results swing between splits: {' and '.join(swings)}. Use more rows, and look for "
            f"groups or periods that differ from the rest. {remedies.MORE_PENALTY}"
        )
        findings.append(Finding("unstable", flipping, message))
    return findings


def _recorded(history: ArrayLike) -> np.ndarray:
    """Without the NaN that follows the last step."""
    losses = np.asarray(history, np.float64)
    return losses[: np.flatnonzero(~np.isnan(losses)).max(initial=0) + 1]


def _curve_code(losses: np.ndarray, optimum: float, validation: np.ndarray | None) -> str:
    first, last, half = losses[0], losses[-1], losses[(len(losses) - 1) // 2 :]
    if not np.isfinite(losses).all():
        return "diverged"
    changes = np.diff(half)
    if last > first * (1 + SETTLED):
        never_returns = half[1:].min() > 10 * first or changes.min() > 0
        return "diverged" if never_returns else "oscillating"
    if (changes > SETTLED * first).sum() > changes.size / 10:  # it often rises visibly
        return "oscillating"
    if validation is not None and validation[-1] > validation.min() * (1 + VALIDATION_RISE):
        return "overfitting"

    gap, fall, late_fall = last - optimum, first - last, half[0] - last
    if gap <= SETTLED * optimum:
        return "converged"
    # It has come under a quarter of the way, or would need fifty times as long at its late pace.
    return "flat" if gap > 3 * fall or gap > 100 * late_fall else "still_falling"


def diagnose_curve(
    history: ArrayLike, optimum_loss: float, validation_history: ArrayLike | None = None
) -> Finding:
    """How training went, from a curve that starts at the initial loss and ends in NaN padding."""
    validation = None if validation_history is None else _recorded(validation_history)
    code = _curve_code(_recorded(history), optimum_loss, validation)
    return Finding(code, (), CURVE_MESSAGES[code])

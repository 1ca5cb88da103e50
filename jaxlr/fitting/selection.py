"""Choosing among a sweep's candidates."""

from collections.abc import Mapping

import numpy as np

from jaxlr.errors import InputError

_STILL_IMPROVING = 2e-4  # of the score, between the grid's last two values
_PLAINLY_WORSE = 0.01  # as a share of the score


def choose(
    costs: np.ndarray,
    log_losses: np.ndarray,
    usable: np.ndarray,
    grid: Mapping[str, np.ndarray],
    one_standard_error: bool,
) -> int:
    """The usable candidate with the least mean cost over the folds. Log loss breaks ties."""
    mean = np.where(usable, costs.mean(axis=0), np.inf)
    best = int(np.lexsort((log_losses.mean(axis=0), mean))[0])
    if not one_standard_error:
        return best
    if len(costs) < 2:
        raise InputError("The one-standard-error rule needs two folds or more.")
    close = mean <= mean[best] + costs[:, best].std(ddof=1) / np.sqrt(len(costs))
    return int(np.lexsort((mean, -grid["l2"], -grid["l1"], ~close))[0])


def is_past_its_best(costs: np.ndarray) -> bool:
    """Whether the last candidates of a path are plainly worse than its best, and getting worse."""
    excess = costs - costs[:, [costs.mean(axis=0).argmin()]]
    before, last = excess[:, -2:].mean(axis=0)
    margin = 2 * excess[:, -1].std() / np.sqrt(max(len(costs) - 1, 1))
    return bool(last > before > 0 and last > max(margin, _PLAINLY_WORSE * abs(costs.mean())))


def edge_advice(costs: np.ndarray, grid: Mapping[str, np.ndarray], best: int) -> list[str]:
    """A sentence for each axis at whose end the best candidate lies, with the score improving."""
    advice = []
    for name, values in grid.items():
        if name not in ("learning_rate", "l1", "l2"):  # an optimizer's option has no known range
            continue
        others = [other == other[best] for key, other in grid.items() if key != name]
        line = np.flatnonzero(np.all(others, axis=0) & (values != values[best]))
        lowest, highest = (values[line] > values[best]).all(), (values[line] < values[best]).all()
        if not len(line) or not (highest or (lowest and values[best] > 0)):
            continue
        neighbour = line[np.abs(values[line] - values[best]).argmin()]
        gain = costs[neighbour] - costs[best]
        if lowest:  # all that lies beyond is the short way to zero
            gain *= min(values[best] / (values[neighbour] - values[best]), 1)
        if np.isfinite(gain) and gain > _STILL_IMPROVING * abs(costs[best]):
            end, further = ("largest", "larger") if highest else ("smallest", "smaller")
            advice.append(
                f"The best {name}, {values[best]:.4g}, is the {end} in the grid, and the score is "
                f"still improving at that edge. Try {further} values."
            )
    return advice

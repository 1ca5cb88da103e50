"""Adding curves and pairs to an encoding, by what one fold's training rows alone say.

Each curve and pair gets the L2 penalty that the evidence for it suggests, so that a real bend is
followed closely while a column without one stays nearly straight.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.constraints import Constraints
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.pilot import Evidence, Pilot
from jaxlr.tables.curves import Curve, fit_curve, ramps
from jaxlr.tables.encoders import Filled
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.options import AUTO
from jaxlr.tables.pairs import Pair, Side, fit_side
from jaxlr.tables.text import listing

Key = TypeVar("Key")
Decision = TypeVar("Decision")

_ROWS_PER_CLASS = 15_000  # of a pilot; what more rows would find gains too little to matter
_ADVICE_ROWS_PER_CLASS = 3000  # enough to show a gain that is worth a line
# Up to this l2, a curve or pair keeps its own penalty. Beyond, that grows with l2, so that
# cross-validation can still flatten it.
_OWN_PENALTY_UP_TO = 30.0
_MOST_COLUMNS = 100  # searched for pairs, whose number grows with the square
_SHORTLIST, _MOST_PAIRS = 40, 12  # pairs that are judged in full, and that a reader can take in
_STIFF = 300.0  # the penalty of a curve without evidence, which very many rows can still bend
# A false bend costs about its gain over the number of rows, so a small table needs more evidence:
# a gain of 1, and of 1 more for each time that its rows go into this number.
_SMALL_TABLE = 1000
_MARGIN = 2.5  # odds of 12 to 1
_CLEAR_SHARE = 0.01  # of the log loss


def _penalty(ridge: float) -> tuple[float, float]:
    """The unit and least l2 that come to this ridge."""
    return math.sqrt(ridge / _OWN_PENALTY_UP_TO), _OWN_PENALTY_UP_TO


def _beyond_chance(trials: float) -> float:
    """The gain that the luckiest of so many useless blocks seldom reaches."""
    return math.log(max(trials, 1)) + _MARGIN


class _Fold:
    """The rows that `mask` takes, and a sample of each class for the pilot fits."""

    def __init__(
        self, data: Dataset, encoding: Encoding, mask: np.ndarray | int, per_class: int
    ) -> None:
        parsed, weights = data.table, data.weights * mask
        self.training = parsed.training_rows(data.y, weights, data.sampling)
        inputs = encoding.training_inputs(parsed, data.y, weights, data.sampling)
        self.inputs = {name: values[self.training.places] for name, values in inputs.items()}
        rows, rng = np.flatnonzero(weights > 0), np.random.default_rng(encoding.seed)
        # Sampling by class moves only the intercept, and keeps all rows of a rare class.
        classes = [rng.permutation(np.flatnonzero(data.y[rows] == c))[:per_class] for c in (0, 1)]
        chosen, self.hosts = np.sort(np.concatenate(classes)), self.training.hosts
        own = self.hosts.take(chosen)[0]
        self.sample = {name: self.hosts.concatenate(v[own]) for name, v in self.inputs.items()}
        self.cases = self.hosts.sum(self.training.cases.sum())
        self.has_both_classes = all(map(len, classes))
        self._data, self._rows = replace(data, weights=weights), rows[chosen]

    def pilot(self, encoding: Encoding) -> Pilot:
        return Pilot(self._data, self._rows, self.sample, encoding)

    def agreed(self, decision: Decision) -> Decision:
        """The first process's, lest round-off send them different ways."""
        return self.hosts.gather(decision)[0]

    def curves(self, encoding: Encoding, has_line: bool) -> dict[str, Curve]:
        fitted = {
            name: fit_curve(encoder, self.inputs[name], self.training, has_line)
            for name, encoder in encoding.encoders.items()
            if isinstance(encoder, Filled)
        }
        return {name: curve for name, curve in fitted.items() if curve}

    def sides(self, encoding: Encoding, names: Iterable[str]) -> dict[str, Side]:
        fitted = (fit_side(n, encoding.encoders[n], self.inputs[n], self.training) for n in names)
        return {side.column: side for side in fitted if side}


def _in_turn(
    pilot: Pilot, keys: Iterable[Key], judge: Callable[[Key], Evidence], least: float
) -> Iterator[tuple[Key, Evidence]]:
    """Strongest first, each judged by what those before it have left; only those above `least`."""
    gains = {key: judge(key).gain for key in keys}
    for key in sorted(gains, key=lambda key: -gains[key]):
        if gains[key] > least and (evidence := judge(key)).gain > least:
            pilot.accept(evidence)
            yield key, evidence


def _bends(
    fold: _Fold, pilot: Pilot, curves: dict[str, Curve], least: float
) -> Iterator[tuple[str, Evidence]]:
    def judge(name: str) -> Evidence:
        curve = curves[name]
        plain = curve.straight().expand(fold.sample[name])
        plain[0] = plain[0].clip(curve.knots[0], curve.knots[-1])
        return pilot.evidence(ramps(plain[0], curve.knots), plain)

    return _in_turn(pilot, curves, judge, least)


def _with_curves(
    encoding: Encoding, fold: _Fold, has_line: bool, barred: Collection[str]
) -> Encoding:
    curves = {name: c for name, c in fold.curves(encoding, has_line).items() if name not in barred}
    if curves and has_line and fold.has_both_classes:
        bends = _bends(fold, fold.pilot(encoding), curves, 1 + _SMALL_TABLE / fold.cases)
        ridges = dict.fromkeys(curves, _STIFF) | {name: evidence.ridge for name, evidence in bends}
        for name, ridge in fold.agreed(ridges).items():
            curves[name] = curves[name].penalised(*_penalty(ridge))
    return replace(encoding, encoders=encoding.encoders | curves)


def _shortlist(fold: _Fold, pilot: Pilot, sides: dict[str, Side]) -> list[tuple[str, str]]:
    """The pairs with the highest rough score test. Two matrix products give those of all."""
    if len(sides) < 2:
        return []
    features = np.concatenate([side.expand(fold.sample[name]) for name, side in sides.items()])
    starts = np.cumsum([0, *(len(side.means) for side in sides.values())])[:-1]
    squares = features**2
    scores = (features * pilot.residuals) @ features.T
    variances = (squares * pilot.curvatures) @ squares.T
    excess, spread = (
        np.add.reduceat(np.add.reduceat(each, starts, axis=0), starts, axis=1)
        for each in (scores**2 - variances, variances**2)
    )
    # The 1 keeps a pair that a few rows make from standing out by them alone.
    statistics, names = excess / np.sqrt(spread + 1), list(sides)
    firsts, seconds = np.triu_indices(len(sides), 1)
    best = np.argsort(-statistics[firsts, seconds], kind="stable")[:_SHORTLIST]
    return [(names[firsts[index]], names[seconds[index]]) for index in best]


def _searched_columns(
    encoding: Encoding, fold: _Fold, pilot: Pilot, barred: Collection[str]
) -> list[str]:
    """All that may be in a pair; or, of too many, those that do most alone."""
    names = [name for name in encoding.encoders if name not in barred]
    if len(names) <= _MOST_COLUMNS:
        return names
    sizes = dict(zip(encoding.parts, encoding.effects(fold.sample, pilot.coef).std(1), strict=True))
    strongest = set(fold.agreed(sorted(names, key=lambda name: -sizes[name])[:_MOST_COLUMNS]))
    return [name for name in names if name in strongest]


def _with_pairs(encoding: Encoding, fold: _Fold, barred: Collection[str]) -> Encoding:
    wanted, pilot = encoding.schema.options.interactions, fold.pilot(encoding)
    if wanted == AUTO:
        sides = fold.sides(encoding, _searched_columns(encoding, fold, pilot, barred))
        candidates = _shortlist(fold, pilot, sides)
        least, most = _beyond_chance(math.comb(len(sides), 2)), _MOST_PAIRS
    else:
        sides = fold.sides(encoding, dict.fromkeys(name for pair in wanted for name in pair))
        candidates = [(a, b) for a, b in wanted if a in sides and b in sides]
        least, most = -math.inf, len(candidates)

    def judge(names: tuple[str, str]) -> Evidence:
        new = Pair(*(sides[name] for name in names)).expand(*(fold.sample[n] for n in names))
        known = [encoding.encoders[name].expand(fold.sample[name]) for name in names]
        return pilot.evidence(new, np.concatenate(known))

    chosen = [(*names, e.ridge) for names, e in _in_turn(pilot, candidates, judge, least)]
    pairs = [
        Pair(sides[first], sides[second]).penalised(*_penalty(ridge))
        for first, second, ridge in fold.agreed(chosen[:most])
    ]
    return replace(encoding, pairs=tuple(pairs))


def shaped(
    encoding: Encoding,
    data: Dataset,
    mask: np.ndarray | int,
    constraints: Constraints,
    is_penalised: bool,
) -> Encoding:
    """With the curves and pairs that its options ask for."""
    options, bounded = encoding.schema.options, constraints.bounded(encoding.schema)
    named = () if options.interactions == AUTO else options.interactions
    paired = {name for pair in named for name in pair}
    if unused := sorted(paired - encoding.encoders.keys()):
        raise InputError(
            f"A pair names {listing(unused)}, which the model leaves out. Leave out the pair, or "
            "name the columns to use under --features."
        )
    if clashes := sorted(paired.intersection(bounded)):
        raise InputError(
            f"A pair could undo the direction or bounds given for {listing(clashes)}. Leave out "
            "the pair, or the bounds."
        )
    fold = _Fold(data, encoding, mask, _ROWS_PER_CLASS)
    if options.curves:
        encoding = _with_curves(encoding, fold, is_penalised, constraints.straight(encoding.schema))
    if options.interactions and fold.has_both_classes:
        encoding = _with_pairs(encoding, fold, bounded)
    return encoding


def curve_advice(encoding: Encoding, data: Dataset) -> list[str]:
    """A sentence if curves would clearly beat this encoding's straight lines."""
    if encoding.schema.options.curves:
        return []
    fold = _Fold(data, encoding, 1, _ADVICE_ROWS_PER_CLASS)
    if not (curves := fold.curves(encoding, has_line=True)):
        return []
    pilot, least = fold.pilot(encoding), _beyond_chance(len(curves))
    gains = {name: e.gain for name, e in _bends(fold, pilot, curves, least)}
    if sum(gains.values()) < _CLEAR_SHARE * pilot.loss:
        return []
    return [
        f"Straight lines miss a clear bend in {listing([*gains], 3)}: --curves should lower the "
        "log loss, and --interactions auto may lower it further."
    ]

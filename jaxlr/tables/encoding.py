"""From parsed columns to a design matrix, by what the training rows alone say."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from jaxlr.system.limits import check_bytes
from jaxlr.tables.curves import Curve
from jaxlr.tables.encoder_fitting import cross_fitted_effects, fit_category, fit_number
from jaxlr.tables.encoders import Encoder, Features, OneHot, Target
from jaxlr.tables.levels import Levels
from jaxlr.tables.notes import Notes
from jaxlr.tables.pairs import Pair
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.tables.schema import Schema
from jaxlr.tables.terms import Term
from jaxlr.type_aliases import DenseMatrix, PerColumn, PerRow

Inputs = dict[str, PerRow]  # by column, what its encoder looks up

_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 2**18, 2048  # a block stays in cache, yet repays its calls
_EFFECT_ROWS = 2**13  # so that a pair's features stay in cache


@dataclass(frozen=True)
class Encoding:
    """How a table becomes features: a part for each column, and one for each pair of columns."""

    schema: Schema
    encoders: dict[str, Encoder]
    seed: int = 0
    pairs: tuple[Pair, ...] = ()

    @classmethod
    def fit(
        cls,
        parsed: Parsed,
        y: PerRow,
        weights: PerRow | None = None,
        *,
        reference_level: bool = False,
        seed: int = 0,
        sampling: Sampling = INDEPENDENT,
    ) -> "Encoding":
        """Learn from the rows of positive weight. Curves and pairs are added afterwards.

        With `reference_level`, a category's baseline gets no feature.
        """
        training, options = parsed.training_rows(y, weights, sampling), parsed.schema.options
        encoders: dict[str, Encoder] = {}
        for rule in parsed.schema.used:
            column = parsed.columns[rule.name][training.places]
            encoders[rule.name] = (
                fit_category(column, training, options, rule.reference, reference_level)
                if isinstance(column, Levels)
                else fit_number(column, training, options)
            )
        return cls(parsed.schema, encoders, int(seed))

    def straight(self) -> "Encoding":
        """Without its curves and pairs."""
        lines = {name: e.straight() for name, e in self.encoders.items() if isinstance(e, Curve)}
        return replace(self, encoders=self.encoders | lines, pairs=())

    @cached_property
    def parts(self) -> dict[str, Encoder | Pair]:
        """By name, all that makes features: each column, and then each pair."""
        parts: dict[str, Encoder | Pair] = dict(self.encoders)
        for pair in self.pairs:
            name = ":".join(pair.columns)
            while name in parts:
                name += "'"
            parts[name] = pair
        return parts

    @property
    def sources(self) -> list[str]:
        """The part that each feature comes from."""
        return [name for name, encoder in self.parts.items() for _ in encoder.suffixes]

    @property
    def feature_names(self) -> list[str]:
        names: dict[str, None] = {}
        for source, encoder in self.parts.items():
            for suffix in encoder.suffixes:
                name = source + suffix
                while name in names or (suffix and name in self.encoders):
                    name += "'"
                names[name] = None
        return list(names)

    @property
    def penalties(self) -> Annotated[np.ndarray, "2 features"]:
        """Each feature's unit and its least L2 penalty."""
        pairs = (zip(e.units, e.least_l2, strict=True) for e in self.parts.values())
        return np.array([pair for some in pairs for pair in some], float).reshape(-1, 2).T

    def spans(self) -> Iterator[tuple[str, Encoder | Pair, slice]]:
        """Each part, with its name and the place of its features."""
        end = 0
        for name, part in self.parts.items():
            yield name, part, slice(end, end := end + len(part.suffixes))

    @property
    def curves(self) -> list[slice]:
        """The features of each curve, without its indicator for a blank."""
        found = ((part, span) for _, part, span in self.spans() if isinstance(part, Curve))
        return [slice(span.start, span.stop - part.indicator) for part, span in found]

    def terms(self, has_intercept: bool) -> list[Term]:
        """Without an intercept to stand for the baselines, each level speaks for itself."""
        terms = [term for name, encoder in self.parts.items() for term in encoder.terms(name)]
        if has_intercept:
            return terms
        return [Term(term.column, term.level, rows=term.rows, rate=term.rate) for term in terms]

    def baselines(self, has_intercept: bool) -> PerColumn:
        """For each feature, the one that it is compared with; or -1."""
        baselines = np.full(len(self.sources), -1)
        for _, encoder, span in self.spans():
            if has_intercept and isinstance(encoder, OneHot) and encoder.reference_slot >= 0:
                baselines[span] = span.start + encoder.reference_slot
        return baselines

    def influences(self, coef: PerColumn, scale: PerColumn) -> PerColumn:
        """For each feature of a straight column, the deviation of what that adds to the logit."""
        influences = np.zeros(len(coef))
        for _, encoder, span in self.spans():
            if isinstance(encoder, OneHot):
                variance = encoder.shares @ coef[span] ** 2 - (encoder.shares @ coef[span]) ** 2
            else:  # blanks take the mean, so the number and its indicator are uncorrelated
                variance = coef[span] ** 2 @ scale[span] ** 2
            influences[span] = np.sqrt(max(variance, 0))
        return influences

    def inputs(self, parsed: Parsed) -> Inputs:
        return {
            name: encoder.look_up(parsed.columns[name]) for name, encoder in self.encoders.items()
        }

    def training_inputs(
        self, parsed: Parsed, y: PerRow, weights: PerRow | None, sampling: Sampling
    ) -> Inputs:
        """As `inputs`, but no row's target encoding has seen that row's own label."""
        training, inputs = parsed.training_rows(y, weights, sampling), self.inputs(parsed)
        for name, column in parsed.categories.items():
            if isinstance(encoder := self.encoders[name], Target):
                positions, unseen = encoder.positions(column[training.places]), len(encoder.levels)
                effects = cross_fitted_effects(positions, unseen + 1, training, self.seed)
                inputs[name][training.places] = effects * (positions != unseen)
        return inputs

    def training_matrix(
        self,
        parsed: Parsed,
        y: PerRow,
        weights: PerRow | None = None,
        sampling: Sampling = INDEPENDENT,
    ) -> DenseMatrix:
        return self._matrix(self.training_inputs(parsed, y, weights, sampling), parsed)

    def read(self, frame: object) -> tuple[Parsed, Notes]:
        """New rows, and what is odd about their cells."""
        if isinstance(frame, Parsed):  # these come from the training table, so nothing has shifted
            return frame, Notes.of(frame, self.encoders, with_tallies=False)
        parsed = self.schema.parse(frame)
        return parsed, Notes.of(parsed, self.encoders, with_tallies=True)

    def transform(self, frame: object) -> tuple[DenseMatrix, Notes]:
        """The float64 matrix of new rows. Each row depends on nothing but its own cells."""
        parsed, notes = self.read(frame)
        return self._matrix(self.inputs(parsed), parsed), notes

    def shifts(self, notes: Notes) -> list[str]:
        """A line for each column that plainly holds something else than it did in training."""
        found = (tally.shift(name, self.encoders[name]) for name, tally in notes.tallies.items())
        return list(filter(None, found))

    def expand(self, inputs: Inputs, rows: slice = slice(None)) -> list[Features]:
        """Each part's features."""
        singles = [encoder.expand(inputs[name][rows]) for name, encoder in self.encoders.items()]
        return singles + [p.expand(*(inputs[name][rows] for name in p.columns)) for p in self.pairs]

    def effect(self, name: str, inputs: Inputs, coef: PerColumn) -> PerRow:
        """What one part adds to each row's logit, given its own coefficients."""
        part = self.parts[name]
        columns = [inputs[each] for each in (part.columns if isinstance(part, Pair) else [name])]
        effect = np.empty(len(columns[0]))
        for start in range(0, len(effect), _EFFECT_ROWS):
            rows = slice(start, start + _EFFECT_ROWS)
            effect[rows] = part.effect(coef, *(column[rows] for column in columns))
        return effect

    def effects(self, inputs: Inputs, coef: PerColumn) -> Annotated[np.ndarray, "parts rows"]:
        """What each part adds to each row's logit. It needs no matrix."""
        effects = np.empty((len(self.parts), len(next(iter(inputs.values())))))
        for index, (name, _, span) in enumerate(self.spans()):
            effects[index] = self.effect(name, inputs, coef[span])
        return effects

    def _matrix(self, inputs: Inputs, parsed: Parsed) -> DenseMatrix:
        rows, width = len(parsed), len(self.sources)
        check_bytes(8 * rows * width, f"A matrix of {rows:,} rows and {width:,} features")
        X = np.empty((rows, width))
        # Columns are written side by side in a block that stays in cache, then transposed.
        step = max(_FEWEST_BLOCK_ROWS, _BLOCK_CELLS // max(width, 1))
        for start in range(0, rows, step):
            block = slice(start, start + step)
            X[block] = np.concatenate(self.expand(inputs, block)).T
        return parsed.whole_matrix(X)

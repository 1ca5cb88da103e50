"""From parsed columns to a design matrix, by what the training rows alone say."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.hosts.group import Hosts
from jaxlr.system.limits import check_bytes
from jaxlr.tables.curves import Curve
from jaxlr.tables.dates import DATE_FORMATS
from jaxlr.tables.encoders import (
    Encoder,
    Filled,
    OneHot,
    Target,
    Training,
    fit_category,
    fit_number,
)
from jaxlr.tables.kinds import CATEGORY, DATE, NUMBER
from jaxlr.tables.levels import Levels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.pairs import Pair, Side
from jaxlr.tables.records import from_record
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.tables.schema import Column, Parsed, Schema
from jaxlr.tables.shifts import Tally
from jaxlr.tables.terms import Term
from jaxlr.tables.text import printable

Inputs = dict[str, np.ndarray]  # by column, what its encoder looks up
_ENCODERS: dict[str, type[Encoder]] = {e.__name__: e for e in (Filled, Curve, OneHot, Target)}
_BLOCK_CELLS = 2**18
_EFFECT_ROWS = 2**13  # so that a pair's features stay in cache


@dataclass(frozen=True)
class Notes:
    """Cells scored as the training average, counted by column. Add them up over chunks."""

    unseen: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    blank: Counter[str] = field(default_factory=Counter)  # in columns that training saw complete
    tallies: dict[str, Tally] = field(default_factory=dict)

    def __add__(self, other: "Notes") -> "Notes":
        tallies = {name: self.tallies.get(name, Tally()) + t for name, t in other.tallies.items()}
        return Notes(
            self.unseen + other.unseen,
            self.unreadable + other.unreadable,
            self.blank + other.blank,
            self.tallies | tallies,
        )

    def __bool__(self) -> bool:
        return bool(self.unseen or self.unreadable or self.blank)

    def lines(self) -> list[str]:
        causes = (
            (self.unseen, "with a level that training saw too seldom or never, scored as average"),
            (self.unreadable, "unreadable, scored as missing"),
            (self.blank, "blank, though none was in training, scored as the training mean"),
        )
        return [
            printable(f"Column {name!r}: {count:,} cell{'s' * (count > 1)} {cause}")
            for counts, cause in causes
            for name, count in counts.items()
        ]


@dataclass(frozen=True)
class Encoding:
    schema: Schema
    encoders: dict[str, Encoder]
    seed: int = 0
    pairs: tuple[Pair, ...] = ()

    @classmethod
    def fit(
        cls,
        parsed: Parsed,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        reference_level: bool = False,
        seed: int = 0,
        sampling: Sampling = INDEPENDENT,
    ) -> "Encoding":
        """Straight lines, from the rows of positive weight. `reference_level` drops baselines."""
        rows, training = training_rows(y, weights, sampling, parsed.hosts)
        options, references = (
            parsed.schema.options,
            {c.name: c.reference for c in parsed.schema.used},
        )
        encoders = {
            name: fit_category(column[rows], training, options, references[name], reference_level)
            if isinstance(column, Levels)
            else fit_number(column[rows], training, options)
            for name, column in parsed.columns.items()
        }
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
    def penalties(self) -> np.ndarray:
        """Each feature's unit and its least L2 penalty, as (2, features)."""
        pairs = (zip(e.units, e.least_l2, strict=True) for e in self.parts.values())
        return np.array([pair for some in pairs for pair in some], float).reshape(-1, 2).T

    def spans(self) -> Iterator[tuple[str, Encoder | Pair, slice]]:
        """Each part, with its name and the place of its features."""
        end = 0
        for name, part in self.parts.items():
            yield name, part, slice(end, end := end + len(part.suffixes))

    @property
    def curves(self) -> list[slice]:
        """The features of each curve, without its flag for a gap."""
        found = ((part, span) for _, part, span in self.spans() if isinstance(part, Curve))
        return [slice(span.start, span.stop - part.indicator) for part, span in found]

    def terms(self, has_intercept: bool) -> list[Term]:
        """Without an intercept to stand for the baselines, each level speaks for itself."""
        terms = [term for name, encoder in self.parts.items() for term in encoder.terms(name)]
        return terms if has_intercept else [Term(*t[:2], None, t.rows, t.rate) for t in terms]

    def baselines(self, has_intercept: bool) -> np.ndarray:
        """For each feature, the one that it is compared with; or -1."""
        baselines = np.full(len(self.sources), -1)
        for _, encoder, span in self.spans():
            if has_intercept and isinstance(encoder, OneHot) and encoder.reference_slot >= 0:
                baselines[span] = span.start + encoder.reference_slot
        return baselines

    def influences(self, coef: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """For each feature of a straight column, the deviation of what that adds to the logit."""
        influences = np.zeros(len(coef))
        for _, encoder, span in self.spans():
            if isinstance(encoder, OneHot):
                variance = encoder.shares @ coef[span] ** 2 - (encoder.shares @ coef[span]) ** 2
            else:  # a gap is filled with the mean, so its flag and the number are uncorrelated
                variance = coef[span] ** 2 @ scale[span] ** 2
            influences[span] = np.sqrt(max(variance, 0))
        return influences

    def inputs(self, parsed: Parsed) -> Inputs:
        return {
            name: encoder.look_up(parsed.columns[name]) for name, encoder in self.encoders.items()
        }

    def training_inputs(
        self, parsed: Parsed, y: np.ndarray, weights: np.ndarray | None, sampling: Sampling
    ) -> Inputs:
        """Those in which no row's target encoding has seen that row's own label."""
        rows, training = training_rows(y, weights, sampling, parsed.hosts)
        inputs = self.inputs(parsed)
        for name, encoder in self.encoders.items():
            if isinstance(encoder, Target) and isinstance(levels := parsed.columns[name], Levels):
                inputs[name][rows] = encoder.cross_fit(levels[rows], training, self.seed)
        return inputs

    def training_matrix(
        self,
        parsed: Parsed,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        dtype: Any = np.float64,
        sampling: Sampling = INDEPENDENT,
    ) -> np.ndarray:
        return self._matrix(self.training_inputs(parsed, y, weights, sampling), parsed, dtype)

    def read(self, frame: Any) -> tuple[Parsed, Notes]:
        """New rows, and what is odd about their cells."""
        parsed = frame if isinstance(frame, Parsed) else self.schema.parse(frame)
        unseen = {
            name: encoder.count_unseen(levels)
            for name, encoder in self.encoders.items()
            if not isinstance(encoder, Filled)
            and isinstance(levels := parsed.columns[name], Levels)
        }
        gaps = {
            name: int(np.isnan(values).sum())
            for name, encoder in self.encoders.items()
            if isinstance(encoder, Filled)
            and not encoder.indicator
            and isinstance(values := parsed.columns[name], np.ndarray)
        }
        unreadable = Counter(parsed.unreadable)
        tallies = {
            name: Tally.of(parsed.columns[name], encoder, unreadable[name])
            for name, encoder in self.encoders.items()
            if parsed is not frame  # Rows parsed beforehand are from the training table.
        }
        return parsed, Notes(+Counter(unseen), unreadable, Counter(gaps) - unreadable, tallies)

    def transform(self, frame: Any) -> tuple[np.ndarray, Notes]:
        """The float64 matrix of new rows. Each row depends on nothing but its own cells."""
        parsed, notes = self.read(frame)
        return self._matrix(self.inputs(parsed), parsed, np.float64), notes

    def shifts(self, notes: Notes) -> list[str]:
        """A line for each column that plainly holds something else than it did in training."""
        found = (tally.shift(name, self.encoders[name]) for name, tally in notes.tallies.items())
        return list(filter(None, found))

    def expand(self, inputs: Inputs, rows: slice = slice(None)) -> list[np.ndarray]:
        """Each part's features, as (features, rows)."""
        singles = [encoder.expand(inputs[name][rows]) for name, encoder in self.encoders.items()]
        return singles + [p.expand(*(inputs[name][rows] for name in p.columns)) for p in self.pairs]

    def effects(self, inputs: Inputs, coef: np.ndarray) -> np.ndarray:
        """What each part adds to each row's logit, as (parts, rows). It needs no matrix."""
        effects = np.empty((len(self.parts), len(next(iter(inputs.values())))))
        for effect, (name, part, span) in zip(effects, self.spans(), strict=True):
            for start in range(0, len(effect), _EFFECT_ROWS):
                rows = slice(start, start + _EFFECT_ROWS)
                values = [
                    inputs[n][rows] for n in (part.columns if isinstance(part, Pair) else [name])
                ]
                effect[rows] = part.effect(coef[span], *values)
        return effects

    def _matrix(self, inputs: Inputs, parsed: Parsed, dtype: Any) -> np.ndarray:
        rows, width = len(parsed), len(self.sources)
        size = rows * width * np.dtype(dtype).itemsize
        check_bytes(size, f"A matrix of {rows:,} rows and {width:,} features")
        X = np.empty((rows, width), dtype)
        # Columns are written side by side in a block that stays in cache, then transposed.
        step = max(2048, _BLOCK_CELLS // max(width, 1))
        for start in range(0, rows, step):
            block = slice(start, start + step)
            X[block] = np.concatenate(self.expand(inputs, block)).T
        return parsed.hosts.matrix(X)

    def to_dict(self) -> dict[str, Any]:
        options = self.schema.options
        return {
            "columns": [asdict(column) for column in self.schema.columns],
            "origin": asdict(self.schema.origin),
            "min_level_rows": options.min_level_rows,
            "max_one_hot_levels": options.max_one_hot_levels,
            "missing": list(options.missing),
            "encoders": [{"type": type(e).__name__, **vars(e)} for e in self.encoders.values()],
            "pairs": [asdict(pair) for pair in self.pairs],
            "seed": self.seed,
        }

    @classmethod
    def from_dict(cls, saved: Any) -> "Encoding":
        try:
            schema = Schema(
                tuple(from_record(Column, column) for column in saved["columns"]),
                ColumnOptions(
                    (),
                    (),
                    (),
                    saved["min_level_rows"],
                    saved["max_one_hot_levels"],
                    missing=saved["missing"],
                ),
                from_record(Origin, saved["origin"]),
            )
            encoders = {}
            for column, record in zip(schema.used, saved["encoders"], strict=True):
                fields = dict(record)
                encoder = from_record(_ENCODERS[fields.pop("type")], fields)
                if column.name in encoders or not _fits(column, encoder):
                    raise ValueError(f"the rule for column {column.name!r} is impossible")
                encoders[column.name] = encoder
            pairs = tuple(_pair(record, encoders) for record in saved["pairs"])
            return cls(schema, encoders, int(saved["seed"]), pairs)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"The model's column encoding is damaged ({error}). Train the model again."
            ) from error


def _pair(record: dict[str, Any], encoders: dict[str, Encoder]) -> Pair:
    sides = {key: from_record(Side, record[key]) for key in ("first", "second")}
    if any(bool(s.slots) != isinstance(encoders[s.column], OneHot) for s in sides.values()):
        raise ValueError("a pair does not suit its columns")
    return from_record(Pair, record | sides)


def _fits(column: Column, encoder: Encoder) -> bool:
    if column.decimal not in (".", ","):
        return False
    if not isinstance(encoder, Filled):
        return column.kind == CATEGORY
    return column.kind == NUMBER or (column.kind == DATE and column.date_format in DATE_FORMATS)


def training_rows(
    y: np.ndarray, weights: np.ndarray | None, sampling: Sampling, hosts: Hosts
) -> tuple[np.ndarray, Training]:
    """This process's rows of positive weight: their indices, and what is known of them."""
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=np.float64)
    rows = np.flatnonzero(weights > 0)
    if not len(rows):
        raise InputError("No row has a positive weight, so there is nothing to learn from.")
    here, hosts = hosts.take(rows)
    y, weights = (
        np.asarray(y, dtype=bool)[rows[hosts.own]],
        sampling.rescaled(weights[rows])[hosts.own],
    )
    return here, Training(y, weights, sampling.cases(weights), sampling.take(rows).groups, hosts)

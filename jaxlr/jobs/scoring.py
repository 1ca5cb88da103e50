"""Applying a saved model to a file, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxlr.assess.metrics import decide, probabilities
from jaxlr.errors import InputError
from jaxlr.jobs.costs import scores
from jaxlr.jobs.results import FileScores
from jaxlr.model.contributions import reasons
from jaxlr.model.drift import Drift
from jaxlr.model.model import Model, Scored
from jaxlr.tables.frames import as_cells, find_column, match_names
from jaxlr.tables.notes import Notes
from jaxlr.tables.numbers import Numbers
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import GIVEN_DECIMAL, Origin
from jaxlr.tables.read import read_chunks
from jaxlr.tables.sampling import Sampling
from jaxlr.type_aliases import PerRow

_NO_LABELS = "Name the labels with --target; a file without labels is for `jaxlr predict`."
_NO_WEIGHTS = "Name the weights with --weight, or give --unweighted."


def _column(chunk: pd.DataFrame, name: str, remedy: str) -> pd.Series:
    try:
        return chunk[find_column(chunk, name)]
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None


class FileScorer:
    """`notes`, `rows`, `flagged` and `drift` grow as the file is read.

    A column on another scale is an error once the last row is read, unless `allow_shift`.
    """

    def __init__(self, model: Model, path: Path, options: ReadOptions, allow_shift: bool) -> None:
        if model.encoding is None:
            raise InputError(
                "This model was fitted on an array, so it cannot match a file's columns by name. "
                "Use it from Python, or fit it on a data frame."
            )
        self.model, self.schema = model, model.encoding.schema
        self._path, self._options, self._allow_shift = path, options, allow_shift
        self.origin = Origin()
        self._job = model.settings.get("job", {})
        self.notes, self.rows, self.flagged = Notes(), 0, 0
        self.drift = None if model.population is None else Drift(model)  # an old model has none

    def _cases(self, chunk: pd.DataFrame) -> PerRow | None:
        """How many cases each row stands for, if the file counts them as the training file did."""
        weight = self._job.get("weight")
        if not (self._job.get("counts") and weight and match_names([weight], chunk.columns)):
            return None
        return np.nan_to_num(self._numbers(chunk[find_column(chunk, weight)]), posinf=0).clip(min=0)

    def _scored(self, keep_blank: bool) -> Iterator[tuple[pd.DataFrame, Scored]]:
        for chunk in read_chunks(self._path, self.schema, self._options, keep_blank):
            scored = self.model.score_table(chunk)
            scored = scored._replace(logits=scored.logits + self._offset(chunk))
            self.notes, self.rows = self.notes + scored.notes, self.rows + len(chunk)
            if self.drift is not None:
                self.drift.add(scored.parsed, probabilities(scored.logits), self._cases(chunk))
            self.origin = Origin.of(chunk)
            yield chunk, scored
        self.model.check_shifts(self.notes, self._allow_shift)

    def predictions(self, reason_count: int | None = None) -> Iterator[pd.DataFrame]:
        """For each row, in order: its ids, the probability, the predicted label and any reasons."""
        group = self._job.get("group")
        for chunk, scored in self._scored(keep_blank=True):
            ids = chunk[[name for name in chunk if name in self.schema.id_columns or name == group]]
            flags = decide(scored.logits, self.model.threshold)
            self.flagged += int(flags.sum())
            labels = self.model.labels.decode(flags)
            added: dict[str, ArrayLike] = {
                "probability": probabilities(scored.logits),
                "prediction": labels,
            }
            if reason_count:
                added |= reasons(self.model, chunk, scored.effects, reason_count)
            yield pd.concat([ids.reset_index(drop=True), pd.DataFrame(added)], axis=1)

    def metrics(self, target: str | None, weight: str | None) -> FileScores:
        """Of the labelled rows, at the model's threshold. A `weight` of "" weighs rows alike."""
        target = target or self.model.target
        if target is None:
            raise InputError("The model does not know its label column. Name it with --target.")
        weight, parts = self._job.get("weight") if weight is None else weight, []
        group, ids = self._job.get("group"), []
        for chunk, scored in self._scored(keep_blank=False):
            y, labelled = self.model.labels.encode(_column(chunk, target, _NO_LABELS))
            weights = self._weights(chunk, weight, labelled) if weight else np.ones(len(y))
            parts.append((y[labelled], scored.logits[labelled], weights[labelled]))
            if matched := match_names([group] if group else [], chunk.columns):
                ids.append(chunk[matched[group]][labelled])
        y, logits, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        if not len(y):
            raise InputError(f"No row has a label in {target!r}, so there is nothing to evaluate.")
        sampling = Sampling(pd.concat(ids) if ids else None, self._job.get("counts", False))
        found = scores(y, logits, weights, sampling, self.model.threshold, self._job.get("costs"))
        drift = self.drift.to_dict() if self.drift else None
        return {**found, "weight": weight or None, "drift": drift}

    def _weights(self, chunk: pd.DataFrame, name: str, labelled: PerRow) -> PerRow:
        weights = self._numbers(_column(chunk, name, _NO_WEIGHTS))
        if len(bad := np.flatnonzero(labelled & ~((weights >= 0) & (weights < np.inf)))):
            raise InputError(
                f"Column {name!r}, row {self.rows - len(chunk) + bad[0] + 1:,}: a weight must be "
                "a finite number, zero or more. Correct the cell, or give --unweighted."
            )
        return weights

    def _offset(self, chunk: pd.DataFrame) -> PerRow | float:
        if not self.model.settings.get("has_offset"):
            return 0.0
        if not (name := self._job.get("offset")):
            raise InputError("The model was trained with an offset in Python, so use it there.")
        offset = self._numbers(_column(chunk, name, "It holds the model's offset."))
        if len(bad := np.flatnonzero(~np.isfinite(offset))):
            raise InputError(
                f"Column {name!r}, row {self.rows + bad[0] + 1:,}: an offset must be a number."
            )
        return offset

    def _numbers(self, cells: pd.Series) -> PerRow:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        trained = next((c.decimal for c in self.schema.columns if c.name == cells.name), ".")
        decimal = cells.attrs.get(GIVEN_DECIMAL, trained)
        numbers = Numbers(as_cells(cells), decimal)
        if numbers.contradicts(decimal):
            raise numbers.ambiguity(cells.name, lambda row: "where other cells use another mark")
        return numbers.values(decimal)

"""Applying a saved model to a file, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlr.assess.metrics import Metrics, decide, evaluate, probabilities
from jaxlr.errors import InputError
from jaxlr.model import Model
from jaxlr.tables.encoding import Notes
from jaxlr.tables.frames import as_cells, find_column
from jaxlr.tables.numbers import Numbers
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.read import read_chunks


class FileScorer:
    """`notes` and `rows` grow as the file is read."""

    def __init__(self, model: Model, path: Path, options: ReadOptions) -> None:
        if model.encoding is None:
            raise InputError(
                "This model was fitted on an array, so it cannot match a file's columns by name. "
                "Use it from Python, or fit it on a data frame."
            )
        self.model, self.schema = model, model.encoding.schema
        self._chunks = read_chunks(path, model.encoding, options)
        self.notes, self.rows = Notes(), 0

    def _scored(self) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        for chunk in self._chunks:
            logits, notes = self.model.logits_and_notes(chunk)
            assert notes is not None
            self.notes, self.rows = self.notes + notes, self.rows + len(chunk)
            yield chunk, logits

    def predictions(self) -> Iterator[pd.DataFrame]:
        """For each row, in order: its id columns, the probability and the predicted label."""
        group = self.model.settings.get("job", {}).get("group")
        for chunk, logits in self._scored():
            ids = chunk[[name for name in chunk if name in self.schema.id_columns or name == group]]
            labels = self.model.labels.decode(decide(logits, self.model.threshold))
            scores = pd.DataFrame({"probability": probabilities(logits), "prediction": labels})
            yield pd.concat([ids.reset_index(drop=True), scores], axis=1)

    def metrics(self, target: str | None, weight: str | None) -> Metrics:
        """Of the labelled rows, at the model's threshold."""
        target = target or self.model.target
        if target is None:
            raise InputError("The model does not know its label column. Name it with --target.")
        weight, parts = weight or self.model.settings.get("job", {}).get("weight"), []
        for chunk, logits in self._scored():
            y, labelled = self.model.labels.encode(chunk[find_column(chunk, target)])
            weights = np.ones(len(y)) if weight is None else self._weights(chunk, weight)
            parts.append((y[labelled], logits[labelled], weights[labelled]))
        y, logits, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        if not len(y):
            raise InputError(f"No row has a label in {target!r}, so there is nothing to evaluate.")
        return evaluate(y, logits, weights, self.model.threshold)

    def _weights(self, chunk: pd.DataFrame, weight: str) -> np.ndarray:
        name = find_column(chunk, weight)
        if chunk[name].dtype.kind in "biuf":
            return chunk[name].to_numpy(np.float64, na_value=np.nan)
        known = next((column.decimal for column in self.schema.columns if column.name == name), ".")
        return Numbers(as_cells(chunk[name]), known).values(known)

"""The problems that are raced."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxlr
from bench.contenders import Task
from bench.reference import make_problem
from bench.timing import size

FOLDS, PENALTIES = 5, 20
JOBS = ("sweep", "fit", "lasso")
DTYPES = ("float32", "float64")
GENERATED: dict[str, dict[str, Any]] = {
    "plain": {},
    "sorted": {"ordered": True},
    "rare": {"rare": True, "positives": 0.01},
}


class Problem(NamedTuple):
    """`data` is a kind of generated data, or a table as FILE:TARGET, which has its own size."""

    job: str
    size: str
    data: str = "plain"
    dtypes: tuple[str, ...] = DTYPES[:1]

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.job, self.size, Path(self.data).name)))

    def task(self) -> Task:
        return self._on_matrix()._replace(table=None if self.data in GENERATED else self.data)

    def _on_matrix(self) -> Task:
        if self.data in GENERATED:
            X, y = make_problem(*size(self.size), **GENERATED[self.data])
        else:
            X, y = _encoded_table(*self.data.rsplit(":", 1))
        if self.job == "fit":
            return Task(X, y, l1=np.zeros(1), l2=np.ones(1))
        rows, zeros = len(y), np.zeros(PENALTIES)
        folds = np.empty(rows, int)
        folds[np.lexsort((np.random.default_rng(0).random(rows), y))] = np.arange(rows) % FOLDS
        if self.job == "sweep":
            return Task(X, y, zeros, np.geomspace(10 * rows, 0.01, PENALTIES), folds)
        # glmnet's path: down from the penalty that zeroes every coefficient.
        shares = np.geomspace(1, 1e-4 if rows > X.shape[1] else 1e-2, PENALTIES)
        return Task(X, y, np.abs((y - y.mean()) @ X).max() * shares, zeros, folds)


def _encoded_table(path: str, target: str) -> tuple[np.ndarray, np.ndarray]:
    table = jaxlr.read_table(path)
    features, labels = table.drop(columns=target), table[target]
    model = jaxlr.fit(features, labels)
    assert model.encoding is not None
    X = (model.encoding.transform(features)[0] - model.mean) / model.scale
    return X.astype(np.float32), (labels == model.positive).to_numpy(int)


_USUAL = ("50000x8", "100000x100", "20000x500")
SUITE = [
    *(Problem(job, shape, dtypes=DTYPES) for shape in _USUAL for job in ("sweep", "fit")),
    *(Problem("fit", shape) for shape in ("1000x10", "2000x5000")),
    *(Problem(job, "30000x40", data) for data in ("sorted", "rare") for job in ("sweep", "fit")),
    *(Problem("lasso", shape) for shape in ("50000x8", "100000x100", "2000x5000")),
    *(Problem(job, "1000000x50", dtypes=DTYPES) for job in ("fit", "sweep")),
]
QUICK = [Problem(job, "1500x6") for job in JOBS]

"""jaxlr against its peers, each at its fastest settings that reach the same accuracy.

Peers get standardised columns for free; jaxlr standardises within each fold, on the clock.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from bench.contenders import families
from bench.reference import lasso, make_problem, newton, objective, standard_deviations
from bench.timing import RESULTS, SETTLE_SECONDS, publish, rounded, seconds, size

GAP = 1e-6
FOLDS, PENALTIES = 5, 20
_USUAL = ["50000x8", "100000x100", "20000x500"]
SIZES = {
    "sweep": _USUAL,
    "fit": [*_USUAL, "1000x10", "2000x5000"],
    "lasso": ["50000x8", "100000x100", "2000x5000"],
}
DATA = {
    "plain": {},
    "sorted": {"ordered": True},
    "rare": {"rare": True, "positives": 0.01},
}


class Worker:
    def __init__(self, name, python, folder):
        self.name, self.folder = name, folder
        command = [python, "-m", "bench.worker", name, str(folder)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, **pipes)

    def run(self, settings):
        print(json.dumps(settings), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def last_fit(self):
        with np.load(self.folder / f"{self.name}.npz") as fit:
            return fit["coef"], fit["intercept"]


class Judge:
    """The worst relative objective gap over the first fold's candidates, in float64."""

    def __init__(self, X, y, folds, l1, l2, standardised):
        train = slice(None) if folds is None else folds != 0
        self.X, self.y = X[train].astype(float), y[train]
        scale = standard_deviations(self.X) if standardised else 1
        self.penalties = [(b * scale**2, a * scale) for a, b in zip(l1, l2, strict=True)]
        self.least, best = [], None
        for ridge, slope in self.penalties:
            solver = lasso if np.any(slope) else newton
            best = solver(self.X, self.y, slope if np.any(slope) else ridge, start=best)
            self.least.append(objective(self.X, self.y, *best, ridge, slope))

    def gap(self, coef, intercept):
        if coef.shape[1] != len(self.least):
            return np.inf
        lanes = zip(coef[0], intercept[0], self.penalties, strict=True)
        reached = [objective(self.X, self.y, c, b, *penalty) for c, b, penalty in lanes]
        return float(np.max(np.array(reached) / self.least - 1))


def tune(worker, judge, choices):
    """(settings, gap, the first answer). A family is dropped once it is slower than the best."""
    best, first = (np.inf, None, None), None
    for family in choices:
        for settings in family:
            answer = worker.run(settings)
            if "error" in answer:
                print(f"  {worker.name} {settings}: {answer['error'][:200]}", file=sys.stderr)
                break
            if first is None or answer["seconds"] < 0.3:
                first, answer = first or answer, worker.run(settings)
            gap = judge.gap(*worker.last_fit())
            if gap <= GAP:
                best = min(best, (answer["seconds"], settings, gap), key=lambda each: each[0])
            if gap <= GAP or answer["seconds"] > best[0]:
                break
    return *best[1:], first


def problem(job, shape, data):
    if data in DATA:
        X, y = make_problem(*shape, **DATA[data])
    else:
        X, y = real_table(*data.rsplit(":", 1))
    rows, zeros = len(y), np.zeros(PENALTIES)
    if job == "fit":
        return {"X": X, "y": y, "l1": np.zeros(1), "l2": np.ones(1)}
    folds = np.empty(rows, int)
    folds[np.lexsort((np.random.default_rng(0).random(rows), y))] = np.arange(rows) % FOLDS
    if job == "sweep":
        l2 = np.geomspace(10 * rows, 0.01, PENALTIES)
        return {"X": X, "y": y, "folds": folds, "l1": zeros, "l2": l2}
    strongest = np.abs((y - y.mean()) @ X).max()
    l1 = strongest * np.geomspace(1, 1e-4 if rows > X.shape[1] else 1e-2, PENALTIES)
    return {"X": X, "y": y, "folds": folds, "l1": l1, "l2": zeros}


def real_table(path, target):
    import jaxlr

    table = jaxlr.read_table(path)
    features, labels = table.drop(columns=target), table[target]
    model = jaxlr.fit(features, labels)
    X = (model.encoding.transform(features)[0] - model.mean) / model.scale
    return X.astype(np.float32), (labels == model.positive).to_numpy(int)


def label(settings):
    return " ".join(str(value) for value in settings.values())


def race(job, shape, dtype, data, pythons, repeats, earlier):
    arrays = problem(job, shape, data)
    X, given = arrays["X"], [arrays["y"], arrays.get("folds"), arrays["l1"], arrays["l2"]]
    key = {"job": job, "size": "x".join(map(str, X.shape)), "dtype": dtype, "data": Path(data).name}
    judges = {standardised: Judge(X, *given, standardised) for standardised in (True, False)}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        np.savez(Path(folder, "problem.npz"), **arrays | {"X": X.astype(dtype)})
        tuned = {}
        for name, python in pythons.items():
            if job == "lasso" and name in ("scikit-learn", "intelex"):
                continue  # saga is tens of times slower than these at this accuracy
            worker = Worker(name, python, Path(folder))
            stack.enter_context(worker.process)
            choices = families(name, job, dtype, X.shape[1])
            known = [row["settings"] for row in earlier if {**row, **key, "library": name} == row]
            choices = [[s] for family in choices for s in family if label(s) in known] or choices
            settings, gap, first = tune(worker, judges[name == "jaxlr"], choices)
            if settings is not None:
                tuned[name] = worker, settings, gap, first, []
            elif name == "jaxlr":
                raise SystemExit(f"jaxlr missed the gap of {GAP} on {job} {shape} {data}.")
            else:
                print(f"  {name} reached the gap of {GAP} at no setting", file=sys.stderr)
        for _ in range(repeats):
            for worker, settings, _, _, times in tuned.values():
                time.sleep(SETTLE_SECONDS)
                if (took := worker.run(settings)["seconds"]) < 0.3:  # again, with threads awake
                    took = worker.run(settings)["seconds"]
                times.append(took)
    ours = np.median(tuned["jaxlr"][-1])
    return [
        {
            **key,
            "library": name,
            "warm s": rounded(np.median(times)),
            "spread s": rounded(np.ptp(times)),
            "times ours": rounded(np.median(times) / ours),
            "first s": rounded(first["seconds"]),
            "peak MB": rounded(first["peak_mb"]),
            "gap": rounded(gap),
            "settings": label(settings),
        }
        for name, (_, settings, gap, first, times) in tuned.items()
    ]


def machine_peaks():
    """Float32 matmul GFLOP/s and read bandwidth in GB/s, as JAX reaches them here."""
    square, long = jnp.ones((2048, 2048)), jnp.ones((2**17, 512))
    product = min(
        seconds(lambda: jnp.matmul(square, square, precision="highest"))[0] for _ in "..."
    )
    read = min(seconds(lambda: long @ long[0])[0] for _ in "...")
    return {"GFLOP/s": round(2 * 2048**3 / product / 1e9), "GB/s": round(long.nbytes / read / 1e9)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--sizes", nargs="+", type=size, metavar="ROWSxCOLUMNS")
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "float64"), default=["float32"])
    parser.add_argument("--data", nargs="+", default=["plain"], help=f"{[*DATA]} or FILE:TARGET")
    parser.add_argument("--peers", nargs="*", help="default: all that are installed")
    parser.add_argument("--adelie", metavar="PYTHON", help="the Python of an environment with it")
    parser.add_argument(
        "--tuned", nargs="+", type=Path, default=[], help="reuse race.json settings"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a timing")
    flags = parser.parse_args()
    if flags.quick:
        flags.sizes, flags.repeats = [(1500, 6)], 1

    modules = {"scikit-learn": "sklearn", "intelex": "sklearnex", "glum": "glum"}
    peers = {"adelie": flags.adelie} if flags.adelie else {}
    peers |= {name: sys.executable for name, module in modules.items() if find_spec(module)}
    pythons = {"jaxlr": sys.executable}
    pythons |= {
        name: path for name, path in peers.items() if flags.peers is None or name in flags.peers
    }
    earlier = [row for path in flags.tuned for row in json.loads(path.read_text())["rows"]]
    rows = []
    for job in flags.jobs:
        for data in flags.data:
            for shape in flags.sizes or map(size, SIZES[job]) if data in DATA else [None]:
                for dtype in flags.dtypes:
                    print(f"{job} {shape or ''} {dtype} {data}", file=sys.stderr)
                    rows += race(job, shape, dtype, data, pythons, flags.repeats, earlier)
    publish("race", rows, flags.out, **machine_peaks())


if __name__ == "__main__":
    main()

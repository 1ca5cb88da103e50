"""Large problems on the default device, against plain JAX, scikit-learn there, and the host's CPU.

scikit-learn runs on the same device through the array API, which needs PyTorch.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

os.environ.setdefault("SCIPY_ARRAY_API", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import jaxlr
from bench.descent import plain_jax, with_solve
from bench.reference import make_problem
from bench.timing import RESULTS, Row, interleaved, publish, rounded, size

EPOCHS = 20
PEER_FITS = 10  # of a longer loop, whose time is extrapolated


def scikit_learn_loop(
    X: np.ndarray, y: np.ndarray, penalties: np.ndarray
) -> Callable[[], list[float]]:
    import sklearn
    import torch
    from sklearn.linear_model import LogisticRegression

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    features, labels = torch.asarray(X, device=device), torch.asarray(y, device=device)

    def loop() -> list[float]:
        model = LogisticRegression(tol=3e-5, max_iter=1000, warm_start=True)
        with sklearn.config_context(array_api_dispatch=True):
            return [
                float(model.set_params(C=1 / l2).fit(features, labels).intercept_[0])
                for l2 in penalties
            ]

    return loop


def compare(shape: tuple[int, int], lanes: int, repeats: int) -> Iterator[Row]:
    X, y = make_problem(*shape)
    rates, penalties = np.geomspace(0.1, 0.001, lanes), np.geomspace(1e4, 0.1, lanes)
    on_device = jax.device_put((X, y.astype("f4"), rates.astype("f4")))
    on_host = jax.sharding.Mesh(jax.devices("cpu")[:1], ("rows",))
    to_optimum = partial(jaxlr.sweep, y=y, l2=penalties, folds=None, standardize=False)
    ways: dict[str, Callable[[], object]] = {
        "descent: jaxlr": partial(with_solve, *on_device, EPOCHS, None),
        "descent: plain jit + vmap": partial(plain_jax, *on_device, EPOCHS),
        "optimum: jaxlr": lambda: to_optimum(on_device[0]).coef,
        "optimum: jaxlr on the CPU": lambda: to_optimum(X, mesh=on_host).coef,
    }
    sampled = penalties[:: -(-lanes // PEER_FITS)]
    if find_spec("torch"):
        ways["optimum: scikit-learn"] = scikit_learn_loop(X, y, sampled)
    results = interleaved(ways, repeats)
    (ours, _), (plain, _) = (
        results[f"descent: {way}"].result for way in ("jaxlr", "plain jit + vmap")
    )
    np.testing.assert_allclose(np.reshape(ours, plain.shape), plain, atol=1e-4)
    here, host = (results[f"optimum: {way}"].result for way in ("jaxlr", "jaxlr on the CPU"))
    np.testing.assert_allclose(here, host, atol=1e-2)
    for name, (first, warm, _) in results.items():
        copies = lanes / len(sampled) if "scikit" in name else 1
        passes = EPOCHS * name.startswith("descent")
        yield {
            "size": "x".join(map(str, shape)),
            "lanes": lanes,
            "way": name + " (extrapolated)" * (copies > 1),
            "first s": rounded(first * copies),
            "warm s": rounded(warm * copies),
            "GFLOP/s": rounded(passes * 4 * X.size * lanes / warm / 1e9) or None,
            "GB/s of X": rounded(passes * X.nbytes / warm / 1e9) or None,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=size, default=[(10**6, 100), (200_000, 2000)])
    parser.add_argument("--lanes", nargs="+", type=int, default=[1, 100, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    cases = [(shape, lanes) for shape in flags.sizes for lanes in flags.lanes]
    publish("gpu", [row for case in cases for row in compare(*case, flags.repeats)], flags.out)


if __name__ == "__main__":
    main()

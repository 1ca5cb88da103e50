"""One process against two, on one machine's CPU: python -m bench hosts [ROWSxCOLUMNS ...]

Each process is held to one core, as a stand-in for a host. A lone process with two cores shows
what the same cores give without any exchange.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh

import jaxlr
from bench.reference import make_problem
from bench.timing import publish, rounded, seconds, size

JOBS: dict[str, Callable[..., jaxlr.Model | jaxlr.Sweep]] = {
    "fit": jaxlr.fit,
    "sweep 5 x 20": jaxlr.sweep,
}
SIZES, REPEATS = ("20000x20", "500000x100"), 3


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def join(address: str, count: int, index: int) -> None:
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        *(address, count, index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        shutdown_timeout_seconds=30,
    )


def work(address: str, count: int, index: int, cores: list[int], sizes: Sequence[str]) -> None:
    """Print the warm seconds and the loss of each job, as a line of JSON."""
    os.sched_setaffinity(0, cores)
    warnings.simplefilter("ignore", jaxlr.JaxlrWarning)
    mesh, found = None, {}
    if count > 1:
        join(address, count, index)
        mesh = Mesh(jax.devices(), ("rows",))
    for text in sizes:
        own = [np.array_split(values, count)[index] for values in make_problem(*size(text))]
        for name, function in JOBS.items():
            runs = [seconds(partial(function, *own, mesh=mesh)) for _ in range(1 + REPEATS)]
            warm = np.median([took for took, _ in runs[1:]])
            _, result = runs[0]
            model = result.model if isinstance(result, jaxlr.Sweep) else result
            found[f"{text} {name}"] = {"seconds": warm, "loss": float(model.training["loss"])}
    print(json.dumps(found))


def launch(cores_by_process: list[list[int]], sizes: Sequence[str]) -> dict[str, dict[str, float]]:
    address, count = free_address(), len(cores_by_process)
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "bench.hosts", json.dumps([address, count, *own, sizes])],
            stdout=subprocess.PIPE,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"},
        )
        for own in enumerate(cores_by_process)
    ]
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(next(line for line in outputs[0].splitlines() if line.startswith(b"{")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="ROWSxCOLUMNS")
    sizes = parser.parse_args().sizes
    a, b = sorted(os.sched_getaffinity(0))[:2]
    setups = {"1 process, 1 core": [[a]], "1 process, 2 cores": [[a, b]], "2 processes": [[a], [b]]}
    found = {name: launch(cores, sizes) for name, cores in setups.items()}
    rows = [
        {"job": job}
        | {f"{name} (s)": rounded(times[job]["seconds"]) for name, times in found.items()}
        | {"loss differs by": rounded(np.ptp([times[job]["loss"] for times in found.values()]))}
        for job in found["2 processes"]
    ]
    publish("hosts", rows)


if __name__ == "__main__":  # one of the processes that `launch` starts
    work(*json.loads(sys.argv[1]))

"""Two real processes against one. Run as a script, this file is one of the two."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
import warnings
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import Mock, patch

import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import Mesh

import jaxlr
from bench.hosts import free_address, join
from bench.reference import make_problem
from jaxlr.cli import cluster
from jaxlr.cli.parser import build_parser
from jaxlr.tables.synthetic import churn_table
from tests.cli.test_support import run
from tests.shaped_tables import bent_table

pytestmark = pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
ROOT, PATIENCE = Path(__file__).parents[2], 240

# The first process has 150 rows, all negative, under a spelling that the second never uses.
X, Y = make_problem(900, 5, dtype="f8")
X, Y = X[np.argsort(Y)] + 3, np.sort(Y)
LABELS = np.array(["NO"] * 150 + list(np.where(Y[150:], "yes", "no")), object)
LABELS[[3, 400]] = None
WEIGHTS, FOLDS, OWN = np.arange(900) % 4, np.arange(900) % 3, (slice(150), slice(150, None))
BATCHES = jaxlr.Descent(epochs=3, batch_size=50, seed=1)
CURVES = "train a.csv b.csv --target churn --l2 3 --folds 2 --curves --interactions auto"


def results(rows, mesh):
    def given(function, rows=rows, X=X, **options):
        return function(X[rows], LABELS[rows], sample_weight=WEIGHTS[rows], mesh=mesh, **options)

    def swept(**options):
        found = given(jaxlr.sweep, **{"folds": FOLDS[rows]} | options)
        return found.candidates["l2"], found.coef, found.scores, found.best, found.model.coef

    def fitted(**options):
        model = given(jaxlr.fit, **options)
        assert model.classes == ("no", "yes") and model.training["rows"] == 898
        return model.coef, model.intercept, model.scale, model.inference.standard_errors

    metrics = ("log_loss", "roc_auc", "average_precision", "brier")
    return {metric: swept(metric=metric) for metric in metrics} | {
        "rebalanced": swept(folds=3, class_weight="balanced"),
        "descent": swept(solver=BATCHES, l2=[0.1, 50]),
        "unpenalised": fitted(l2=0),
        "one process without rows": fitted(rows=slice(0 if rows == OWN[0] else None)),
    }


def refusals(index, mesh):
    rows, second = OWN[index], index == 1
    pairs = [(np.arange(100), np.arange(100, 150))]
    with patch("jaxlr.hosts.exchange.__version__", index), pytest.raises(jaxlr.InputError) as error:
        jaxlr.fit(X[rows], LABELS[rows], mesh=mesh)
    assert "same version_of_jaxlr" in str(error.value)
    changes = {
        r"X\[0, 0\] is nan": (jaxlr.fit, {"X": X[rows] * (np.nan if second else 1)}),
        "weight in row 3 is -1": (jaxlr.fit, {"sample_weight": WEIGHTS[rows] - index}),
        "same columns": (jaxlr.fit, {"X": X[rows, index:]}),
        "same penalties": (jaxlr.fit, {"l2": 1 + index}),
        "same seed": (jaxlr.sweep, {"seed": index}),
        "validation does not work": (jaxlr.fit, {"solver": BATCHES, "validation": (X, Y)}),
        "Firth": (jaxlr.fit, {"firth": True}),
        "Across processes, give folds": (jaxlr.sweep, {"folds": pairs}),
    }
    for message, (function, change) in changes.items():
        with pytest.raises(jaxlr.InputError, match=message):
            function(**{"X": X[rows], "y": LABELS[rows], "mesh": mesh} | change)


@contextmanager
def two_processes(folder, arguments):
    """`arguments(address, index)` follow `python`."""
    address = free_address()
    env = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    env["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling takes far longer than these fits
    env["XDG_CACHE_HOME"] = str(folder / "cache")
    options = {"cwd": folder, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    commands = [[sys.executable, *map(str, arguments(address, index))] for index in (0, 1)]
    with (
        subprocess.Popen(commands[0], text=True, **options) as first,
        subprocess.Popen(commands[1], text=True, **options) as second,
    ):
        try:
            yield first, second
        finally:
            first.kill(), second.kill()


def ended(processes, status):
    """Each one's (stdout, stderr)."""
    outputs = [process.communicate(timeout=PATIENCE) for process in processes]
    assert all(process.returncode == status for process in processes), "\n".join(sum(outputs, ()))
    return outputs


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    """Where two processes have run this file, and one process's results on the same arrays."""
    folder, (features, y, _) = tmp_path_factory.mktemp("worked"), bent_table(1500)
    table = features.assign(churn=y.astype(int))
    table[:400].to_csv(folder / "a.csv", index=False)
    table[400:].to_csv(folder / "b.csv", index=False)
    with two_processes(folder, lambda address, index: [__file__, address, index]) as processes:
        alone = results(slice(None), None)
        ended(processes, 0)
    return folder, alone


def test_arrays_on_two_processes_give_one_processs_results_and_share_their_errors(worked):
    folder, alone = worked
    first, second = (pickle.loads((folder / f"{i}.pickle").read_bytes()) for i in (0, 1))
    np.testing.assert_equal(first, second)
    for name, expected in alone.items():
        for found, value in zip(first[name], expected, strict=True):
            np.testing.assert_allclose(found, value, rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """The first of three has one class, a constant, a blank column and a level of its own."""
    monkeypatch.chdir(tmp_path)
    rng, table = np.random.default_rng(0), churn_table().iloc[:1200].copy()
    table.loc[:199, ["churn", "products", "age"]] = "no", 1, np.nan
    table.loc[:39, "contract"] = "weekly"
    table.loc[[5, 700], "churn"] = None
    table["town"] = [f"town {number}" for number in rng.integers(80, size=1200)]
    table["household"], table["serial"] = rng.integers(500, size=1200), np.arange(1200)
    table["twice"], table["weight"] = 2 * table.monthly_charge, 1 + np.arange(1200) % 3
    table["refund"] = (table.churn == "yes") & (table.serial % 5 == 0)
    table.to_csv("whole.csv", index=False)
    table[:200].to_csv("a.csv", index=False)
    table[200:700].to_parquet("b.parquet")
    table[700:].to_csv("c.csv", index=False)
    return ["a.csv", "b.parquet", "c.csv"]


def training(folder, *flags):
    return two_processes(
        folder,
        lambda address, index: [
            *("-m", "jaxlr", "train", *flags, "--target", "churn", "--out", f"run{index}"),
            *("--coordinator", address, "--processes", 2, "--process-index", index),
        ],
    )


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    varying = ("seconds", "finished_at", "fingerprint", "data", "device", "history", "steps")
    return {
        at: leaf
        for key, item in items
        if key not in (*varying, "threshold_table", "commands", "checksum")
        for at, leaf in leaves(item, f"{path}/{key}").items()
    }


def written(folder):
    return leaves({file.name: json.loads(file.read_text()) for file in Path(folder).glob("*.json")})


def about(values):
    return {
        path: pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value
        for path, value in values.items()
    }


def test_train_writes_the_same_from_one_file_from_parts_and_from_two_processes(parts, tmp_path):
    flags = ["--l2", "3", "30", "--folds", "3", "--group", "household", "--weight", "weight"]
    with training(tmp_path, *parts, *flags) as processes:
        assert run("train", "whole.csv", *flags, "--target", "churn", "--out", "whole").status == 0
        assert run("train", *parts, *flags, "--target", "churn", "--out", "parts").status == 0
        (shown, _), (silent, _) = ended(processes, 0)
    assert "1,198 labelled rows" in shown and "rows" not in silent and not Path("run1").exists()
    whole = written("whole")
    assert {"contract=weekly", "town (target encoded)", "collinear"} <= set(whole.values())
    for folder in ("parts", "run0"):
        assert written(folder) == about(whole)


def test_curves_and_pairs_on_two_processes_are_those_of_one(worked):
    folder, _ = worked
    with chdir(folder):
        assert run(*CURVES.split(), "--out", "alone").status == 0
    alone = written(folder / "alone")
    assert "usage:plan" in alone.values()
    assert written(folder / "together") == about(alone)


def test_a_bad_part_on_one_process_ends_both_with_its_message(parts, tmp_path):
    table = pd.read_csv("c.csv", dtype=str)
    table.loc[7, "monthly_charge"] = "oops"
    table.to_csv("c.csv", index=False)
    with training(tmp_path, *parts) as processes:
        (_, relayed), (_, own) = ended(processes, 2)
    assert "error: Process 1 failed: c.csv: Column 'monthly_charge', line 9" in relayed
    assert "error: c.csv" in own and "Traceback" not in relayed + own
    assert not list(tmp_path.glob("run*"))


def test_the_death_of_one_process_ends_the_other(parts, tmp_path):
    flags = ["--features", "tenure_months", "--l2", 1, "--folds", 2, "--epochs", 10**6]
    with training(tmp_path, *parts, *flags) as (first, second):
        deadline = time.monotonic() + PATIENCE
        # Training has begun once its programs are compiled.
        while len(list(tmp_path.glob("cache/jaxlr/*on_rows*-cache"))) < 3:
            assert first.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        second.kill()
        ((_, message),) = ended([first], 1)
    assert "error: The job broke off" in message and "Traceback" not in message
    assert not list(tmp_path.glob("run*"))


def test_all_devices_shards_one_processs_rows(parts):
    flags = ["--target", "churn", "--l2", "3", "--features", "tenure_months", "--all-devices"]
    assert run("train", *parts, *flags, "--out", "run").status == 0
    device = json.loads(Path("run/metrics.json").read_text())["device"]
    assert device.startswith(f"{jax.device_count()} x ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("a.csv a.csv", "named twice"),
        ("a.csv narrow.csv", "has the column 'town'"),
        ("a.csv commas.csv", "decimal comma"),
        ("a.csv --firth --all-devices", "Firth"),
        ("a.csv --processes 2", "Give --coordinator"),
        ("a.csv --slurm", "Give --coordinator"),
        ("a.csv --coordinator 127.0.0.1:1 --slurm --processes 2", "or else --slurm"),
        ("a.csv --coordinator 127.0.0.1 --processes 2 --process-index 0", "HOST:PORT"),
        ("a.csv --coordinator 127.0.0.1:1 --processes 2 --process-index 2", "below 2"),
    ],
)
def test_parts_and_flags_that_do_not_fit_are_refused(parts, flags, message, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", Mock(side_effect=AssertionError))
    pd.read_csv("c.csv").drop(columns="town").to_csv("narrow.csv", index=False)
    pd.read_csv("c.csv").to_csv("commas.csv", index=False, sep=";", decimal=",")
    status, _, shown = run("train", *flags.split(), "--target", "churn")
    assert status == 2 and message in shown


def test_a_port_that_is_taken_is_refused(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", Mock(side_effect=AssertionError))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"--coordinator 127.0.0.1:{taken.getsockname()[1]} --processes 2 --process-index 0"
        status, _, shown = run("train", "a.csv", *flags.split())
    assert status == 2 and "Cannot listen on" in shown


@pytest.mark.parametrize(
    ("flags", "method"), [("--slurm", "slurm"), ("--processes 2 --process-index 0", "deactivate")]
)
def test_the_coordinator_listens_on_the_given_address_only(flags, method, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := Mock())
    monkeypatch.setattr(jax.config, "update", Mock())
    address = free_address()
    line = f"train a.csv --coordinator {address} {flags}"
    cluster.join(build_parser().parse_args(line.split()))
    assert initialize.call_args.kwargs["coordinator_bind_address"] == address
    assert initialize.call_args.kwargs["cluster_detection_method"] == method


@pytest.mark.parametrize(("shown", "own"), [("3", [0]), ("0,1,2,3", None)])
def test_slurm_tasks_find_their_gpu_and_refuse_a_loopback_coordinator(shown, own, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := Mock())
    monkeypatch.setattr(jax.config, "update", Mock())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
    flags = build_parser().parse_args(f"train a.csv --slurm --coordinator {free_address()}".split())
    cluster.join(flags)
    assert initialize.call_args.kwargs["local_device_ids"] == own
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    with pytest.raises(jaxlr.InputError, match="cannot reach"):
        cluster.join(flags)


if __name__ == "__main__":
    address, index = sys.argv[1], int(sys.argv[2])
    warnings.simplefilter("ignore", jaxlr.JaxlrWarning)
    jax.config.update("jax_num_cpu_devices", 2)
    join(address, 2, index)
    mesh = Mesh(jax.devices()[::-1], ("any",))
    refusals(index, mesh)
    Path(f"{index}.pickle").write_bytes(pickle.dumps(results(OWN[index], mesh)))
    sys.exit(run(*CURVES.split(), "--all-devices", "--out", "together").status)

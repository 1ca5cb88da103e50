"""Running `jaxlr` in this process, so that its tests share compiled programs."""

import io
import json
import os
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pandas as pd
from jax.experimental.compilation_cache import compilation_cache

from jaxlr import JaxlrWarning
from jaxlr.cli import main

CONFIGS = Path(__file__).parents[2] / "configs"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def _cache_settings():
    return {name: value for name, value in jax.config.values.items() if "_cache" in name}


def run(*words):
    """Run a command from the current folder, which also takes its compilation cache."""
    out, err, before = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), _cache_settings()
    try:
        with (
            mock.patch.dict(os.environ, XDG_CACHE_HOME=str(Path(".cache").resolve())),
            warnings.catch_warnings(action="always", category=JaxlrWarning),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            status = main([str(word) for word in words])
    finally:
        for name, _ in before.items() - _cache_settings().items():
            jax.config.update(name, before[name])
        compilation_cache.reset_cache()
    out.seek(0)
    return Result(status, out.read(), err.getvalue())


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def train(table, *flags, out="run"):
    """Train on a frame, and return metrics.json with what the terminal showed."""
    table.to_csv("table.csv", index=False)
    result = run("train", "table.csv", "--target", "churn", "--out", out, *flags)
    assert result.status == 0, result.err
    return read_json(f"{out}/metrics.json") | {"terminal": result.out}


def predict(data="table.csv", model="run/model.json"):
    result = run("predict", model, data)
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def customers(rows=1000):
    """Few shapes mean few compilations, so most tests vary this table and keep its width."""
    rng = np.random.default_rng(0)
    usage, age, noise = rng.normal(size=(3, rows))
    left = rng.logistic(size=rows) < 1.5 * usage - age - 1.5
    return pd.DataFrame(
        {
            "customer_id": [f"C{number:05}" for number in range(rows)],
            "usage": (50 + 10 * usage).round(3),
            "age": (40 + 8 * age).round(3),
            "noise": noise.round(3),
            "churn": np.where(left, "yes", "no"),
        }
    )


def test_a_command_leaves_the_cache_settings_of_other_tests_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = _cache_settings()
    assert run("train", "absent.csv").status == 2
    assert _cache_settings() == before

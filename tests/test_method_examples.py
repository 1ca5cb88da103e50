"""The examples of public methods, and of public modules outside the top level."""

import doctest
from importlib import import_module

import pytest

MODULES = [
    *("assess.metrics", "assess.thresholds", "model.model", "report.page"),
    *("estimators.base", "estimators.logistic_regression", "estimators.logistic_regression_cv"),
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(f"jaxlr.{name}"), globs={})
    assert outcome.attempted and not outcome.failed

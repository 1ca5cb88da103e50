"""Curves, reasons, SQL and drift from the command line."""

import io
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr.tables.read import streaming
from tests.cli.test_support import customers, predict, read_json, run, train
from tests.model.test_sql import in_sqlite
from tests.shaped_tables import bent_table


def labelled(rows, seed=0):
    X, y, _ = bent_table(rows, seed)
    return X.assign(churn=np.where(y, "yes", "no"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        record = train(labelled(3000), "--curves", "--interactions", "auto")
    return folder / "run", record


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_reports_curves_and_pairs_and_finds_no_fault_in_them(trained):
    record = trained[1]
    shown = {(row["column"], row["level"]) for row in record["coefficients"]}
    assert {("age", "(curve)"), ("usage:plan", "(pair)")} <= shown
    assert record["findings"] == record["advice"] == []


def test_train_advises_curves_only_where_they_would_gain():
    (advice,) = train(labelled(2000))["advice"]
    assert "'age'" in advice and "--curves" in advice
    assert train(customers(), out="straight")["advice"] == []


@pytest.mark.parametrize("line", ['interactions = [["plan", "usage"]]', 'interactions = "4:3"'])
def test_pairs_in_a_settings_file_by_name_or_position(line):
    Path("job.toml").write_text(line)
    record = train(labelled(600)[["churn", "age", "usage", "plan"]], "--config", "job.toml")
    assert [row["pair"] for row in record["coefficients"] if "pair" in row] == [["plan", "usage"]]


@pytest.mark.parametrize("source", ["new.csv", "new.parquet"])
def test_reasons_are_the_strongest_contributions_in_the_users_words(trained, source):
    new = labelled(300, seed=1)
    new.to_csv("new.csv", index=False, float_format="%g"), new.to_parquet("new.parquet")
    scores = pd.read_csv(io.StringIO(run("predict", trained[0], source, "--reasons", 3).out))
    parts = jaxlr.load(trained[0]).contributions(new).drop(columns="(baseline)")

    def stated(row, name):
        cell = new.loc[row, name]
        text = cell if isinstance(cell, str) else "(missing)" if np.isnan(cell) else f"{cell:g}"
        return f"{name} = {text}"

    for row, effects in parts.iterrows():
        for rank, name in enumerate(effects.abs().nlargest(3).index, 1):
            words = " and ".join(stated(row, column) for column in name.split(":"))
            assert scores.loc[row, f"reason_{rank}"] == words
            assert scores.loc[row, f"effect_{rank}"] == pytest.approx(effects[name], abs=5e-4)


def test_reasons_are_as_many_as_there_are_and_run_no_formula():
    table = customers()[["usage", "churn"]].rename(columns={"usage": "=usage"})
    train(table)
    scores = pd.read_csv(io.StringIO(run("predict", "run", "table.csv", "--reasons", 9).out))
    assert list(scores) == ["probability", "prediction", "reason_1", "effect_1"]
    assert scores.reason_1.str.startswith("'=usage = ").all()
    assert run("predict", "run", "table.csv", "--reasons", 0).status == 2


def test_export_writes_the_models_query(trained):
    query = jaxlr.load(trained[0]).to_sql("customers") + "\n"
    assert run("export", trained[0], "--sql", "customers").out == query
    run("export", trained[0], "--sql", "customers", "--threshold", 0.25, "--out", "score.sql")
    assert ">= 0.25e0 THEN 'yes'" in Path("score.sql").read_text()
    assert run("export", trained[0], "--sql", "t", "--out", trained[0] / "model.json").status == 2


def test_predict_and_evaluate_name_the_columns_that_moved(trained):
    fresh = labelled(2000, seed=1)
    fresh.assign(usage=2 * fresh.usage, plan="Basic").to_csv("moved.csv", index=False)
    for words in (["predict"], ["evaluate", "--out", "metrics.json"]):
        status, _, warned = run(*words, trained[0], "moved.csv")
        assert status == 0 and all(part in warned for part in ("'usage'", "'plan'", "mean prob"))
    assert set(read_json("metrics.json")["drift"]["moved"]) == {"usage", "plan"}


def test_a_sorted_fresh_sample_read_in_chunks_raises_nothing(trained, monkeypatch):
    monkeypatch.setattr(streaming, "_PARQUET_CHUNK_CELLS", 1000)
    labelled(2000, seed=1).sort_values("usage").to_parquet("fresh.parquet")
    assert run("predict", trained[0], "fresh.parquet").err == ""


def test_drift_counts_the_cases_of_a_table_of_counts():
    table = pd.DataFrame({"plan": [*"aabbcc"], "churn": ["yes", "no"] * 3})
    table = pd.concat([table.assign(n=[90, 80, 4, 8, 3, 5])] * 30).assign(x=np.arange(180) % 7)
    train(table, "--weight", "n", "--counts", "--no-auto-group")
    assert "Drift" not in run("predict", "run", "table.csv").err


def test_the_query_adds_the_offset_as_predict_does():
    table = customers().assign(prior=np.linspace(-1, 1, 1000))
    train(table, "--offset", "prior", "--curves", "--increasing", "usage")
    scores = in_sqlite(run("export", "run", "--sql", "t").out, table, "t")
    assert scores.probability.tolist() == pytest.approx(predict().probability.tolist(), abs=1e-9)


def test_a_column_that_the_model_ignores_is_no_reason():
    train(customers(), "--l1", 30)
    scores = pd.read_csv(io.StringIO(run("predict", "run", "table.csv", "--reasons", 3).out))
    assert scores.reason_2.notna().all() and scores.reason_3.isna().all()

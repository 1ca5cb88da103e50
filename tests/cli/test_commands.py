"""The commands beside `train`, and what users see when they make a mistake."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from jaxlr.tables.read import streaming
from tests.cli.test_support import CONFIGS, customers, predict, read_json, run, train

PNG = b"\x89PNG"
GRADIENTS = """
import numpy as np

def right(params, X, y, *, l2=0.0, sample_weight=None):
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
    logits = np.asarray(X @ params.coef + params.intercept)
    errors = weights * (np.exp(-np.logaddexp(0, -logits)) - y) / weights.sum()
    return type(params)(X.T @ errors + l2 * params.coef / weights.sum(), errors.sum())

def forgets_l2(params, X, y, *, l2=0.0, sample_weight=None):
    return right(params, X, y, sample_weight=sample_weight)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        train(customers())
        Path("typo.toml").write_text("fold = 3")
        customers().drop(columns="age").to_csv("narrow.csv", index=False)
        customers().drop(columns="churn").to_csv("unlabelled.csv", index=False)
    return folder


@pytest.fixture(autouse=True)
def _beside_a_trained_model(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".cache"))
    monkeypatch.chdir(tmp_path)


def test_describe_shows_each_column_and_the_balance():
    result = run("describe", "table.csv", "--target", "churn")
    assert result.status == 0
    assert re.search(r"customer_id +id", result.out)
    assert re.search(r"usage +number", result.out)
    assert f"{(customers().churn == 'yes').mean():.1%}" in result.out


def test_describe_without_a_target_offers_one():
    result = run("describe", "table.csv")
    assert result.status == 0
    assert re.search(r"usage +number", result.out) and not re.search("AUC|Read as", result.out)
    assert "These have two values: 'churn'." in result.out


def test_another_threshold_needs_no_training():
    result = run("predict", "run", "table.csv", "--threshold", 0.9, "--out", "scores.csv")
    scored = pd.read_csv("scores.csv")
    assert (scored.prediction == "yes").equals(predict().probability >= 0.9)
    assert f"{(scored.probability >= 0.9).sum()} of 1,000 rows are predicted 'yes'" in result.out


def test_evaluate_reads_weights_by_the_given_decimal_mark():
    table = customers().assign(count=np.where(np.arange(1000) % 2, 1.125, 2))
    table.to_csv("point.csv", index=False)
    table.to_csv("comma.csv", index=False, sep=";", decimal=",")
    expected = roc_auc_score(
        table.churn == "yes", predict().probability, sample_weight=table["count"]
    )
    for words in (["point.csv"], ["comma.csv", "--decimal", ","]):
        assert run("evaluate", "run", *words, "--weight", "count", "--out", "m.json").status == 0
        assert read_json("m.json")["roc_auc"] == pytest.approx(expected)


def test_evaluate_agrees_with_predict_and_skips_rows_without_a_label():
    table = customers()
    table.assign(churn=table.churn.mask(table.index < 100)).to_csv("new.csv", index=False)
    result = run("evaluate", "run/model.json", "new.csv", "--out", "scores.json")
    assert "900 labelled rows, 100 without a label" in result.out
    expected = roc_auc_score(table.churn[100:] == "yes", predict("new.csv").probability[100:])
    assert read_json("scores.json")["roc_auc"] == pytest.approx(expected)


def test_predict_matches_columns_by_name_and_counts_unreadable_cells():
    table = customers().drop(columns="churn").iloc[:, ::-1].astype({"age": object})
    table.loc[0, "age"] = "forty"
    table.to_csv("new.csv", index=False)
    assert predict("new.csv")[1:].equals(predict()[1:])
    assert "'age': 1 cell unreadable" in run("predict", "run/model.json", "new.csv").err


def test_predict_does_not_take_a_thousands_point_for_the_decimal_point_of_training():
    Path("plain.csv").write_text("usage,age,noise\n1050,40.5,0.25\n")
    Path("german.csv").write_text("usage;age;noise\n1.050;40,5;0,25\n")
    refused = run("predict", "run/model.json", "german.csv")
    assert (refused.status, refused.out) == (2, "")
    assert "'1.050' could be 1.05 or 1050" in refused.err
    told = run("predict", "run/model.json", "german.csv", "--decimal", ",")
    assert told == run("predict", "run/model.json", "plain.csv")


def test_a_weight_and_a_group_given_by_position_are_found_by_name_later():
    table = customers().assign(count=np.arange(1000) % 3 + 1, shop=np.arange(1000) % 40)
    train(table, "--weight", 6, "--group", 7)
    table.iloc[:, ::-1].to_csv("new.csv", index=False)
    scores = run("evaluate", "run/model.json", "table.csv")
    assert scores.status == 0
    assert run("evaluate", "run/model.json", "new.csv") == scores
    assert predict("new.csv").shop.equals(table.shop)
    table.drop(columns="count").to_csv("new.csv", index=False)
    assert "--unweighted" in run("evaluate", "run", "new.csv").err
    assert run("evaluate", "run", "new.csv", "--unweighted").status == 0


def test_predictions_hold_no_formula():
    ids = ["=1+1", "@SUM(A1)", "+cmd", "-2+3"]
    customers()[:4].assign(customer_id=ids).to_csv("new.csv", index=False)
    assert predict("new.csv").customer_id.tolist() == [f"'{text}" for text in ids]


def test_altered_ids_are_counted_and_parquet_alters_none():
    ids = ["=1+1", "-7", "007", "@home"]
    customers()[:4].assign(customer_id=ids).to_csv("new.csv", index=False)
    assert "'customer_id': 2 cells altered" in run("predict", "run", "new.csv").err
    assert run("predict", "run", "new.csv", "--out", "scores.parquet").err == ""
    scores = pd.read_parquet("scores.parquet")
    assert scores.customer_id.tolist() == ids
    pd.testing.assert_frame_equal(scores.iloc[:, 1:], predict("new.csv").iloc[:, 1:])


@pytest.mark.parametrize("ids", [[2**62 + 1, 7, None, 8], [None, None, b"\xff\0", b"a"]])
def test_parquet_ids_keep_their_type_in_every_chunk(monkeypatch, ids):
    monkeypatch.setattr(streaming, "_PARQUET_CHUNK_CELLS", 10)
    table = pa.table(customers()[:4]).set_column(0, "customer_id", pa.array(ids))
    pq.write_table(table, "new.parquet")
    assert run("predict", "run", "new.parquet", "--out", "scores.parquet").status == 0
    assert pq.read_table("scores.parquet")["customer_id"].to_pylist() == ids


def test_a_blank_row_keeps_its_place_unless_ids_tell_the_rows_apart():
    Path("new.csv").write_text("usage,age,noise\n70,30,0\n\n,,\n30,50,0\n,,\n \n")
    first, blank, last = predict("new.csv").probability
    assert first > blank > last
    Path("new.csv").write_text("customer_id,usage,age,noise\nA,70,30,0\n,,,\nB,,,\nC,30,50,0\n")
    assert predict("new.csv").probability.tolist() == [first, blank, last]


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_other_units_stop_scoring_unless_allowed(command):
    customers().eval("usage = usage * 1000").to_csv("new.csv", index=False)
    for out in ([], ["--out", "result"]):
        refused = run(command, "run", "new.csv", *out)
        assert (refused.status, refused.out, Path("result").exists()) == (2, "", False)
        assert re.search("'usage' is on another scale.*--allow-shift", refused.err)
    allowed = run(command, "run", "new.csv", "--allow-shift")
    assert allowed.status == 0
    assert allowed.err.startswith("warning: Column 'usage'")


def test_labels_that_end_in_a_full_stop_match():
    customers().assign(churn=customers().churn + ".").to_csv("new.csv", index=False)
    assert run("evaluate", "run", "new.csv") == run("evaluate", "run", "table.csv")


def test_an_encoding_that_is_not_unicode_is_named():
    customers().assign(town="Genève").to_csv("new.csv", index=False, encoding="cp1252")
    assert "cp1252" in run("predict", "run", "new.csv").err
    assert "cp1252" in run("describe", "new.csv", "--target", "churn").out


@pytest.mark.parametrize(
    ("text", "refusals"),
    [
        ("a,b,y\n1,2,0\n2,x,1\nn,4,0\n3,5,1\n", ["'a', line 4: 'n'", "'b', line 3: 'x'"]),
        ("a;y\n1,234;0\n2,345;1\n", ["--decimal"]),
        ("a,a,y\n1,2,0\n3,4,1\n", ["repeats the column name 'a'"]),
        ("a,y\n1,0\n2,1\n4,2\n", ["exactly two values"]),
        ("a,y\n1,0\n1,1\n", ["No column is left"]),
        ("V1,T\nx,y\n1,0\n2,1\n3,1\n", ["'y' stands on line 2"]),
    ],
)
def test_describe_describes_what_train_would_refuse(text, refusals):
    Path("odd.csv").write_text(text)
    result = run("describe", "odd.csv", "--target", "y")
    table, refused = result.out.split("train would refuse this table:")
    assert result.status == 0
    assert " rows, " in table
    assert all(refusal in refused for refusal in refusals)
    assert refusals[0] in run("train", "odd.csv", "--target", "y").err


def test_a_column_name_cannot_control_the_terminal():
    shown = train(customers().rename(columns={"usage": "use\x1b[2Jage"}))["terminal"]
    assert "\x1b" not in shown
    assert r"use\x1b[2Jage" in shown


def test_the_deterministic_experiments_match_the_known_values(data_file, monkeypatch):
    # Drawing takes seconds, and has a test of its own.
    monkeypatch.setattr("jaxlr.cli.commands.experiment.experiment_figures", lambda *_: {})
    result = run("experiment", CONFIGS / "admissions.toml", data_file("LogiReg_data.txt"))
    runs = re.findall(r"parameters (.*)\n +([\d,]+) steps, loss (\S+)", result.out)
    known = {
        1: ("5,001", "0.630695", [-0.00027127, 0.00705232, 0.00376711]),
        2: ("109,902", "0.376925", [-5.13364014, 0.04771429, 0.04072397]),
        3: ("40,046", "0.488181", [-2.37033409, 0.02721692, 0.01899456]),
        7: ("5,001", "0.382532", [0.3080807, 0.86494967, 0.77367651]),
        8: ("59,423", "0.220006", [1.0707921, 2.63030842, 2.41079787]),
    }
    assert len(runs) == 10
    for number, (steps, loss, parameters) in known.items():
        assert runs[number - 1][1:] == (steps, loss)
        found = np.array(runs[number - 1][0].split(), float)
        np.testing.assert_allclose(found, parameters, rtol=1e-6)


def test_experiments_run_on_generated_scores_and_draw_their_figures():
    result = run("experiment", CONFIGS / "admissions.toml", "--out", "drawn")
    assert (result.status, result.err) == (0, "")
    assert result.out.count("accuracy") == 10
    drawn = {path.name: path.read_bytes()[:4] for path in Path("drawn").iterdir()}
    assert drawn == {"loss.png": PNG, "boundary.png": PNG, "comparison.png": PNG}


def test_gradcheck_passes_our_gradient_on_the_built_in_problems():
    result = run("gradcheck")
    assert result.status == 0
    assert result.out.count(" ok ") > 1


def test_gradcheck_tells_a_users_right_gradient_from_a_wrong_one():
    Path("own_gradients.py").write_text(GRADIENTS)
    words = "gradcheck", "table.csv", "--target", "churn", "--gradient"
    assert run(*words, "own_gradients:right", "--plot", "steps.png").status == 0
    assert Path("steps.png").read_bytes().startswith(PNG)
    result = run(*words, "own_gradients:forgets_l2")
    assert result.status == 1
    assert re.search("Likely mistake: .*L2", result.out)


TRAIN = "train table.csv --target churn"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train absent.csv --target churn", "absent.csv"),
        ("train run --target churn", "run"),
        ("train table.csv", "--target"),
        ("train table.csv --target chrun", "'churn'"),
        ("train table.csv --target age", "two"),
        (f"{TRAIN} --positive maybe", "'yes'"),
        (f"{TRAIN} --config typo.toml", "Did you mean 'folds'?"),
        (f"{TRAIN} --config table.csv", "not TOML"),
        (f"{TRAIN} --drop churn", "is the label"),
        (f"{TRAIN} --drop usage age noise", "column"),
        (f"{TRAIN} --weight noise", "weight"),
        (f"{TRAIN} --weight customer_id", "weight"),
        (f"{TRAIN} --folds 1", "folds"),
        (f"{TRAIN} --folds 900", "folds"),
        (f"{TRAIN} --seed -1", "seed"),
        (f"{TRAIN} --test-share 1.5", "share"),
        (f"{TRAIN} --l2 -1", "l2"),
        (f"{TRAIN} --l2 nan", "l2"),
        (f"{TRAIN} --design time", "time"),
        (f"{TRAIN} --design grouped", "group"),
        (f"{TRAIN} --time customer_id", "customer_id"),
        (f"{TRAIN} --min-recall 2", "--min-recall is 2."),
        (f"{TRAIN} --costs 1 0", "--costs takes"),
        (f"{TRAIN} --undersample 0", "undersample"),
        (f"{TRAIN} --batch-size 0", "batch_size"),
        (f"{TRAIN} --learning-rate 1e6 --epochs 20", "rate is too large"),
        (f"{TRAIN} --firth --l2 1", "no penalty"),
        (f"{TRAIN} --out table.csv", "table.csv"),
        (f"{TRAIN} --encoding klingon", "klingon"),
        ("predict table.csv table.csv", "table.csv"),
        ("predict run/metrics.json table.csv", "metrics.json"),
        ("predict run/model.json narrow.csv", "'age'"),
        ("predict run/model.json table.csv --out table.csv", "overwrite"),
        ("evaluate run/model.json table.csv --target customer_id", "C00000"),
        ("predict run table.csv --out run/model.json", "overwrite"),
        ("predict run table.csv --out scores.xlsx", "--out scores.csv"),
        ("predict run table.csv --threshold 2", "threshold"),
        ("evaluate run table.csv --out table.csv", "overwrite"),
        ("evaluate run unlabelled.csv", "jaxlr predict"),
        ("evaluate run table.csv --weight noise", "weight"),
        ("evaluate run table.csv --weight customer_id", "'customer_id', row 1:"),
        ("train run/report.html --target churn --out run", "overwrite"),
        ("gradcheck table.csv --target churn --plot table.csv", "overwrite"),
        ("experiment typo.toml", "fold"),
        ("gradcheck --gradient absent:function", "absent:function"),
        ("gradcheck --gradient math:sqrt", "gradient"),
        ("gradcheck table.csv --target churn --plot steps.doc", "extension"),
    ],
)
def test_a_mistake_gets_one_message(command, expected):
    result = run(*shlex.split(command))
    assert result.status == 2
    (message,) = result.err.splitlines()
    assert message.startswith("error: ")
    assert expected in message

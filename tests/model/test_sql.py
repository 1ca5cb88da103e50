"""The exported query, run in two databases against `predict`."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr import ColumnOptions, InputError
from tests.shaped_tables import BOTH, bent_table, labels

pytestmark = pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")


def in_sqlite(query, frame, table):
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql(table, connection, index=False)
        return pd.read_sql(query, connection)


def in_duckdb(query, frame, table):
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("source", frame)
        quoted = table.replace('"', '""')
        connection.execute(f'CREATE TABLE "{quoted}" AS SELECT * FROM source')
        return connection.execute(query).df()


@pytest.fixture(params=[in_sqlite, in_duckdb])
def check(request):
    def check(model, frame, table="customers"):
        result = request.param(model.to_sql(table), frame, table)
        expected = model.predict_proba(frame, allow_shift=True)
        assert result.probability.to_numpy() == pytest.approx(expected, abs=1e-9, rel=0)
        assert result.prediction.tolist() == model.predict(frame, allow_shift=True).tolist()
        return result

    return check


def with_odd_cells(frame):
    frame = frame.copy()
    frame.loc[0:9, ["age", "usage"]] = np.nan
    frame.loc[5:19, ["plan", "town"]] = None
    frame.loc[20:29, ["plan", "town"]] = "never seen"
    frame.loc[30:39, "plan"] = " PRO "
    frame.loc[40:41, "usage"] = [-1e12, 1e12]
    frame.loc[50:59, "age"] = -9999
    return frame


@pytest.mark.parametrize(
    "options",
    [
        ColumnOptions(missing=[-9999]),
        BOTH,
        ColumnOptions(curves=True, interactions=["age:usage", "plan:town", "age:town", "plan:age"]),
    ],
)
def test_every_encoding(check, options):
    X, y, _ = bent_table(2000)
    X.loc[:7, "plan"] = ["rare", "rarer"] * 4
    model = jaxlr.fit(X, np.where(y, "yes", "no"), columns=options)
    new = pd.concat([X[:20], with_odd_cells(bent_table(200, seed=1)[0])], ignore_index=True)
    result = check(replace(model, threshold=0.3), new)
    assert list(result)[:4] == list(X)


def test_an_unpenalised_model_with_blank_levels(check):
    X, y, _ = bent_table(2000)
    X.loc[::9, "plan"] = None
    options = ColumnOptions(curves=True, interactions=["plan:usage"])
    new = with_odd_cells(X[:200])
    new.loc[60:69, "plan"] = "N/A"
    check(jaxlr.fit(X, y, l2=0, columns=options), new)


def test_levels_of_every_type_and_dates(check):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "whole": rng.integers(4, size=600),
            "fraction": rng.choice([0.1, 1.125, 2.0, 1e-5, np.nan, -9999], 600),
            "flag": rng.random(600) < 0.5,
            "yes": rng.random(600) < 0.5,
            "mixed": rng.choice(["1", "2.5", "10+", "007"], 600),
            "word": rng.choice(["Éclair", "Straße", "Acme Inc.", "a  b", "是"], 600),
            "gene": rng.choice(["aa", "Aa", "AA"], 600),
            "day": pd.Timestamp("1999-06-01") + pd.to_timedelta(rng.integers(10**8, size=600), "s"),
        }
    )
    X.loc[:9, "day"] = None
    categorical = ("whole", "fraction", "flag", "mixed")
    options = ColumnOptions(categorical, features=tuple(X), missing=[-9999, "whole=2"])
    model = jaxlr.fit(X, labels(X.whole - 1.5, rng).astype(int), columns=options)
    assert len(model.encoding.encoders) == 8
    check(model, X)


def test_names_and_levels_stay_text(check):
    rng = np.random.default_rng(0)
    levels = ["O'Brien", "x'); DROP TABLE t; --", 'say "hi"', "back\\", "/* {} %s", "two\nlines"]
    X = pd.DataFrame({'a"; --': rng.choice(levels, 300), "it's; {0}": rng.normal(size=300)})
    X["Probability"] = rng.random(300)
    y = np.where(labels(X["it's; {0}"], rng), "won't", "'; --")
    options = ColumnOptions(curves=True, interactions=[tuple(X)[:2]])
    check(jaxlr.fit(X, y, positive="won't", columns=options), X, 'my "table"; --')


def test_extreme_logits_do_not_overflow(check):
    X, y, _ = bent_table(500)
    result = check(jaxlr.fit(X, y), X[:2].assign(usage=[-1e200, 1e200]))
    assert sorted(result.probability) == [0, 1]


def test_a_model_of_a_wide_array(check):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1100))
    check(jaxlr.fit(X, X[:, 0] > 0), pd.DataFrame(X).add_prefix("x"))


def test_a_missing_column_is_an_error_and_not_a_string():
    X, y, _ = bent_table(200)
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        in_sqlite(jaxlr.fit(X, y).to_sql("t"), X.drop(columns="plan"), "t")


def test_table_names():
    model = jaxlr.fit(*bent_table(200)[:2])
    assert 'FROM "sales"."customers" t' in model.to_sql("sales.customers")
    for name in ("", "a..b", "a\0", None):
        with pytest.raises(InputError):
            model.to_sql(name)

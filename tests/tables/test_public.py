"""Public tables, read and encoded, give their known maximum-likelihood fits."""

import numpy as np
import pytest
import statsmodels.api as sm

from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import find_column
from jaxlr.tables.labels import Labels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.read import read_chunks, read_table
from jaxlr.tables.schema_inference import infer_schema

EXAMS = [-25.16133, 0.2062317, 0.2014716]
LOANS = "工龄 地址 负债率 信用卡负债", [-0.791067, -0.2425981, -0.08124549, 0.08826658, 0.5729982]
COEFFICIENTS = {
    "LogiReg_data.txt": (3, "1 2", EXAMS),
    "LogiReg_data_blanklines.txt": (3, "1 2", EXAMS),
    "SAheart.csv": (
        "chd",
        "tobacco ldl age famhist",
        [-4.204275, 0.08070059, 0.1675842, 0.04404247, 0.9241167],
    ),
    "Default.csv": (
        "default",
        "balance income student",
        [-10.86905, 0.005736505, 3.03345e-6, -0.6467758],
    ),
    "binary.csv": (
        "admit",
        "gre gpa rank",
        [-3.989979, 0.002264426, 0.8040375, -0.6754429, -1.340204, -1.551464],
    ),
    "bank-additional.csv": (
        "y",
        "age duration campaign euribor3m",
        [-2.011289, 0.00951669, 0.004750288, -0.08854477, -0.6685867],
    ),
    "bankloan.xls": ("违约", *LOANS),
    "bankloan_zh_utf8bom.csv": ("违约", *LOANS),
    "bankloan_fr_semicolon.csv": (
        "defaut",
        "ancien_emp ancien_adr ratio_credit_debit debit_carte_credit",
        [-0.7910708, -0.2425849, -0.08122146, 0.0882653, 0.5728968],
    ),
}
DEVIANCES = {
    "Telco-Customer-Churn.csv": ("Churn", 5826.272),
    "german.data": (21, 895.8178),
    "mammography.csv": (7, 1268.139),
    "bankloan_zh_gbk.csv": ("违约", 590.5793),
}
TARGETS = {name: case[0] for name, case in (COEFFICIENTS | DEVIANCES).items()}
TARGETS |= {"wdbc.data": 2, "endometrial.csv": "HG"}
IDS = {
    "Telco-Customer-Churn.csv": ["customerID"],
    "SAheart.csv": ["row.names"],
    "Default.csv": ["Unnamed: 0"],
    "wdbc.data": ["1"],
    "bankloan_zh_utf8bom.csv": ["ID"],
    "bankloan_zh_gbk.csv": ["id"],
}


def encoded(frame, target, **options):
    target = find_column(frame, target)
    _, y, _ = Labels.infer_and_encode(frame[target])
    frame = frame.drop(columns=target)
    parsed = infer_schema(frame, ColumnOptions(min_level_rows=0, **options)).parse(frame)
    encoding = Encoding.fit(parsed, y, reference_level=True)
    return encoding, encoding.training_matrix(parsed, y), y


def fitted(X, y):
    return sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit()


@pytest.mark.parametrize("name", COEFFICIENTS)
def test_coefficients(data_file, name):
    target, features, expected = COEFFICIENTS[name]
    features = features.split()
    categorical = ["rank"] if "rank" in features else []
    frame = read_table(data_file(name)).dropna()
    encoding, X, y = encoded(frame, target, features=features, categorical=categorical)
    order = np.argsort([features.index(source) for source in encoding.sources], kind="stable")
    assert fitted(X[:, order], y).params == pytest.approx(expected, rel=2e-6)


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
@pytest.mark.parametrize("name", DEVIANCES)
def test_deviances(data_file, name):
    target, expected = DEVIANCES[name]
    _, X, y = encoded(read_table(data_file(name)).dropna(), target)
    assert fitted(X, y).deviance == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", TARGETS)
def test_only_ids_are_left_out_and_scoring_the_file_repeats_training(data_file, name):
    encoding, X, _ = encoded(read_table(data_file(name)), TARGETS[name])
    left_out = [column.name for column in encoding.schema.columns if column.left_out]
    assert left_out == encoding.schema.id_columns == IDS.get(name, [])
    parts, notes = zip(
        *map(encoding.transform, read_chunks(data_file(name), encoding)), strict=True
    )
    assert np.array_equal(np.vstack(parts), X)
    assert not any(notes)

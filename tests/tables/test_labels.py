import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxlr.errors import InputError
from jaxlr.tables.labels import Labels

Y = np.array([0, 0, 1, 0, 1, 0, 1, 1], dtype=bool)
PAIRS = [(0, 1), ("no", "yes"), ("No", "YES"), (False, True), (-1, 1), (2, 1), (0.0, 1.0)]
PAIRS += [("留存", "流失"), ("否", "是"), ("'-1'", "'1'"), ("FALSE", "TRUE")]
CONTAINERS = [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]


def infer(y, positive=None):
    return Labels.infer_and_encode(y, positive)[0]


@pytest.mark.parametrize("container", [*CONTAINERS, lambda values: np.array(values)[:, None]])
def test_the_positive_class_is_recognised_and_comes_back_as_spelled(container):
    for pair in PAIRS:
        values = [pair[flag] for flag in Y.tolist()]
        labels, is_positive, labelled = Labels.infer_and_encode(container(values))
        assert json.dumps(labels.positive) == json.dumps(pair[1])
        assert is_positive.tolist() == Y.tolist()
        assert labelled.all()
        assert labels.decode(Y).tolist() == values


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("pair", [(0, 1), ("no", "yes"), (False, True)])
def test_rows_without_a_label_are_marked(container, pair):
    _, is_positive, labelled = Labels.infer_and_encode(container([pair[0], None, pair[1]]))
    assert is_positive.tolist() == [False, False, True]
    assert labelled.tolist() == [True, False, True]


def test_unknown_words_make_the_rarer_class_positive():
    assert infer(["a", "b", "b"]).positive == "a"
    with pytest.raises(InputError, match="equally common"):
        infer(["b", "a"])


def test_a_typed_positive_class_matches_a_number():
    assert infer([1, 2, 2], positive="2").positive == 2
    with pytest.raises(InputError, match="'3' is not one of the labels"):
        infer([1, 2], positive="3")


def test_spellings_of_one_label_are_one_label():
    labels, is_positive, _ = Labels.infer_and_encode(["Sí", "Sí", " si\u0301", "no", "NO ", "no"])
    assert labels == Labels(("no", "Sí"), "Sí")
    assert is_positive.tolist() == [True] * 3 + [False] * 3


def test_na_is_a_gap_beside_two_classes_and_a_class_beside_one():
    assert Labels.infer_and_encode(["yes", "NA", "no"])[2].tolist() == [True, False, True]
    assert infer(["EU", "NA", "NA"]).classes == ("EU", "NA")


@pytest.mark.parametrize(("y", "listed"), [([1, 1], "1: 1"), (list("abc"), "3: 'a', 'b', 'c'")])
def test_one_class_or_three_is_an_error_that_lists_them(y, listed):
    with pytest.raises(InputError, match=listed):
        infer(y)


def test_a_value_of_neither_class_is_an_error():
    with pytest.raises(InputError, match="maybe"):
        Labels(("no", "yes"), "yes").encode(["no", "maybe"])


def test_labels_and_splits_do_not_load_pandas():
    code = "import sys, jaxlr.tables.splits; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""Slips that get a message with their cause."""

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr.cli import main

FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": ["no", "yes", "no", "yes"]})


def test_plot_sweep_points_other_results_to_plot_history():
    solution = jaxlr.solve(np.eye(2), np.arange(2), l2=1.0)
    with pytest.raises(jaxlr.InputError, match=r"not a Solution.*plot_history"):
        jaxlr.plot_sweep(solution)


def test_a_file_name_in_place_of_a_table():
    with pytest.raises(jaxlr.InputError, match=r"Read a file with jaxlr\.read_table"):
        jaxlr.describe("visits.csv")


def test_describe_marks_a_level_that_it_cuts_and_says_how_to_use_a_date():
    frame = FRAME.assign(
        pay=["Bank transfer (automatic)", "Cash"] * 2, day=pd.date_range("2024", periods=4)
    )
    shown = str(jaxlr.describe(frame))
    assert "Bank transfer (au..." in shown and "with the others under --features" in shown


def test_a_complex_column_is_refused_unless_it_is_left_out():
    frame = FRAME.assign(z=FRAME.x * 1j)
    assert "'z' holds complex" in jaxlr.describe(frame, "y").refusals[0]
    with pytest.raises(jaxlr.InputError, match="'z' holds complex"):
        jaxlr.fit(frame.drop(columns="y"), frame.y)
    assert jaxlr.describe(frame, "y", options=jaxlr.ColumnOptions(drop=("z",))).rows == 4


@pytest.mark.parametrize("X", [FRAME[["x"]], np.ones((4, 1))], ids=["frame", "array"])
@pytest.mark.parametrize("y", [FRAME.y, np.arange(4) % 2, [0, 1, 0, 1]])
def test_no_rows(X, y):
    with pytest.raises(jaxlr.InputError, match="no rows"):
        jaxlr.fit(X[:0], y[:0])


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--target", "9" * 5000, "no column"),
        ("--drop", "9" * 5000, "no column"),
        ("--encoding", "utf\0", "Unknown encoding"),
    ],
    ids=["target", "drop", "encoding"],
)
def test_an_absurd_option(tmp_path, capsys, flag, value, cause):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    assert main(["describe", str(path), flag, value]) == 2
    message = capsys.readouterr().err
    assert cause in message and len(message) < 300


def test_help_does_not_speak_python(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    shown = capsys.readouterr().out
    assert "None" not in shown and "--costs FP FN" in shown and "COLUMN=LOW:HIGH" in shown


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("t.csv --threshold 0.5", "give --threshold to predict"),
        ("--drop x t.csv", "Put the file before the flags"),
        ("t.csv --costs 5", "--costs: expected 2 arguments"),
    ],
)
def test_a_slip_among_the_flags_gets_one_line(capsys, words, remedy):
    with pytest.raises(SystemExit, match="2"):
        main(["train", *words.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert remedy in line


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ('out = "run"', "on the command line, as --out"),
        ("threshold = 0.5", "give --threshold to predict"),
        ("top_share = 10", "--top-share is 10. Give a share above 0 and up to 1, such as 0.1."),
        ('missing = ["x=unknown"]', "as in pdays=999"),
        ('target = "y"\nmissing = ["z=9"]', "no column 'z'"),
        ("costs = [5]", "--costs takes two positive numbers"),
    ],
)
def test_a_slip_among_the_settings(tmp_path, monkeypatch, capsys, line, remedy):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)
    (tmp_path / "c.toml").write_text(line)
    assert main(["train", "t.csv", "--config", "c.toml"]) == 2
    assert remedy in capsys.readouterr().err

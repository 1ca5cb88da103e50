"""Models of every format score their own kind of file as they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr.model.file import _checksum

FIXTURES = Path(__file__).parents[1] / "fixtures"


def saved(version):
    return json.loads((FIXTURES / f"model-format-{version}.json").read_bytes())


@pytest.fixture
def load(tmp_path):
    def through_the_current_format(record):
        del record["checksum"]
        (path := tmp_path / "m.json").write_text(
            json.dumps(record | {"checksum": _checksum(record)})
        )
        jaxlr.load(path).save(path)
        assert json.loads(path.read_bytes())["format_version"] > 2
        return jaxlr.load(path)

    return through_the_current_format


@pytest.mark.parametrize("cells", [["0.5%", "1%"], [0.005, 0.01]])
def test_format_2_takes_its_percentages_as_shares(load, cells):
    old = saved(2)
    logits = load(saved(2)).decision_function(pd.DataFrame({"rate": cells}))
    np.testing.assert_allclose(logits, old["intercept"] + old["coef"][0] * np.array([0.5, 1]))


def test_every_figure_of_a_percentage_is_rescaled(load):
    old = saved(2)
    estimates = {"lower": [1, 2], "upper": [3, 4]}
    old["inference"] |= estimates | {"standard_errors": [5, 6], "p_values": [0.1, 0.2]}
    old["bootstrap"] = {"resamples": 10, **estimates}
    model = load(old)
    assert (model.inference.lower, model.inference.standard_errors) == ([100, 2], [500, 6])
    assert (model.bootstrap["upper"], model.inference.p_values) == ([300, 4], [0.1, 0.2])
    assert model.coef * model.scale == pytest.approx(np.multiply(old["coef"], old["scale"]))
    assert [*model.mean, model.encoding.encoders["rate"].fill] == pytest.approx([0.0045] * 2)


@pytest.mark.parametrize(("separator", "cell"), [(",", "48%"), (",", "48"), (None, 48.0)])
def test_format_1_reads_text_in_points_and_a_sheet_by_its_values(load, separator, cell):
    old = saved(1)
    old["encoding"]["origin"] |= {"columns": ["月费", "plan", "left"], "separator": separator}
    (logit,) = load(old).decision_function(pd.DataFrame({"月费": [cell], "plan": ["a"]}))
    assert logit == pytest.approx(old["intercept"] + np.dot(old["coef"], [48, 0, 1, 0, 0]))


@pytest.mark.parametrize("signs", [None, [], ["plan"]])
def test_levels_that_are_percentages_or_end_in_a_minus_are_still_known(load, signs):
    old = saved(1)
    old["encoding"]["origin"]["percent_signs"] = signs
    old["encoding"]["encoders"][1]["levels"] = ["7.1", "5-" if not signs else "b", ""]
    frame = pd.DataFrame({"月费": 0, "plan": ["7.1%", "5-" if not signs else "b"]})
    logits = load(old).decision_function(frame)
    np.testing.assert_allclose(logits, old["intercept"] + np.array(old["coef"][2:4]))


@pytest.mark.parametrize("factor", [100, 0.01])
def test_saved_means_and_scales_guard_the_units(load, factor):
    model, frame = load(saved(1)), pd.DataFrame({"月费": np.linspace(20, 90, 30), "plan": "a"})
    assert len(model.predict(frame)) == 30
    frame["月费"] *= factor
    with pytest.raises(jaxlr.InputError, match="'月费' is on another scale"):
        model.predict(frame)
    with pytest.warns(jaxlr.JaxlrWarning, match="another scale"):
        assert len(model.predict(frame, allow_shift=True)) == 30


def test_format_3_scores_as_it_did_when_saved():
    model = jaxlr.load(FIXTURES / "model-format-3.json")
    frame = pd.DataFrame(
        {"fee": [35.0, -9999.0, 61.5], "plan": ["a", "b", "c"], "town": ["t0", "t1", "t4"]}
    )
    np.testing.assert_allclose(
        model.predict_proba(frame), [0.7899480511, 0.9266236697, 0.6235406173]
    )
    assert {row["level"] for row in model.summary().rows} >= {"(curve)", "(pair)", "a", "c"}

"""The matplotlib figures, judged by what their axes hold."""

from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import jaxlr
from jaxlr import Descent, InputError, JaxlrWarning
from jaxlr.fitting.data import Dataset
from jaxlr.jobs.experiments import run_experiments
from jaxlr.jobs.settings import DescentOptions, Experiment
from jaxlr.report import figures
from jaxlr.report.figures import experiment_figures, plot_history, plot_sweep, save
from jaxlr.solvers.solution import History
from tests.cli.test_support import customers

TABLE = customers()
X, Y = TABLE[["usage", "age", "noise"]], TABLE.churn
FALLING = History(np.array([3.0, 2, 1]), None, np.array(1))


@pytest.fixture(scope="module")
def sweep():
    with pytest.warns((JaxlrWarning, jaxlr.ConvergenceWarning)):  # short runs keep the lanes apart
        return jaxlr.sweep(X, Y, learning_rate=[0.1, 1], l2=[0, 1, 100], solver=Descent(epochs=20))


def legend(axes):
    return [text.get_text() for text in axes.get_legend().texts]


def drawn_experiment(features):
    data = Dataset.of(features, Y, None, None, None, None, announce=False)
    outcomes = run_experiments(data, [Experiment(descent=DescentOptions(epochs=20))])
    return outcomes[0].model, experiment_figures(outcomes, data)


def test_a_sweep_shows_its_scores_and_a_heat_map(sweep):
    curves, heat = plot_sweep(sweep).axes
    means = sweep.scores.mean(axis=0)
    assert legend(curves) == ["rate 0.1", "rate 1", "chosen"]
    drawn = np.concatenate([line.get_ydata() for line in curves.lines])
    np.testing.assert_allclose(drawn, [*means, means[sweep.best]])
    assert curves.get_xticklabels()[0].get_text() == "0"
    assert [float(text.get_text()) for text in heat.texts] == pytest.approx(
        means.reshape(2, 3).T.ravel(), abs=1e-4
    )


def test_a_sweep_without_folds_marks_no_choice():
    (axes,) = plot_sweep(jaxlr.sweep(X, Y, l2=[1, 10], folds=None)).axes
    assert len(axes.lines) == 1


def test_a_sweeps_history_has_a_line_per_candidate(sweep):
    (axes,) = plot_history(sweep).axes
    assert "rate 1, L2 100" in legend(axes)
    np.testing.assert_array_equal(axes.lines[5].get_ydata(), sweep.history.loss[0, 5])
    (axes,) = plot_history(sweep.model).axes
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(sweep.model.training["loss"])


def test_lanes_on_leading_axes_end_where_they_stopped():
    loss = np.broadcast_to(FALLING.loss, (2, 2, 3)).copy()
    loss[1, 1, 2] = np.nan
    (axes,) = plot_history(History(loss, None, np.full((2, 2), 10)), labels=list("abcd")).axes
    assert legend(axes) == list("abcd")
    assert [line.get_xdata()[-1] for line in axes.lines] == [20, 20, 20, 10]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(InputError, match="no history"):
        plot_history(None)
    with pytest.raises(InputError, match="2 labels"):
        plot_history(FALLING, labels=["a", "b"])


def test_the_boundary_lies_at_even_odds_and_names_stay_text(tmp_path):
    names = [r"$\broken{$", "$x$"]
    model, drawn = drawn_experiment(X[["usage", "age"]].set_axis(names, axis=1))
    (axes,) = drawn["boundary"].axes
    np.testing.assert_allclose(model.predict_proba(axes.lines[0].get_xydata()), 0.5)
    assert [len(dots.get_offsets()) for dots in axes.collections] == Y.value_counts().tolist()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save(drawn["boundary"], tmp_path / "boundary.svg")
    assert set(names) <= set(ElementTree.parse(tmp_path / "boundary.svg").getroot().itertext())


def test_a_category_with_two_levels_has_no_boundary():
    assert list(drawn_experiment(X[["age"]].gt(40).replace({True: "a", False: "b"}))[1]) == ["loss"]


def test_chinese_uses_an_installed_font(tmp_path):
    if len(figures._fonts()) == 1:
        pytest.skip("no Chinese font is installed")
    figure = plot_history(FALLING, labels=["_工龄"])
    save(figure, tmp_path / "loss.png")  # a character without a glyph would warn
    assert legend(figure.axes[0]) == ["_工龄"]


def test_missing_glyphs_give_one_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_fonts", lambda: ["DejaVu Sans"])
    with pytest.warns(JaxlrWarning, match="Install") as seen:
        save(plot_history(FALLING, labels=["信用卡负债"]), tmp_path / "loss.png")
    assert len(seen) == 1


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    figure, path = plot_history(FALLING), tmp_path / "loss.PDF"
    save(figure, path)

    def half_written(scratch, **_):
        Path(scratch).write_text("half")
        raise OSError("disk full")

    monkeypatch.setattr(figure, "savefig", half_written)
    with pytest.raises(OSError, match="disk full"):
        save(figure, path)
    with pytest.raises(InputError, match="extension"):
        save(figure, tmp_path / "loss.doc")
    assert [each.read_bytes()[:4] for each in tmp_path.iterdir()] == [b"%PDF"]

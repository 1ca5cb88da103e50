"""A large NumPy matrix is read where it lies, wherever in memory that is."""

import numpy as np
import pytest
from cases import counting_traces, estimates

import jaxlr
from bench.reference import make_problem, relative_gap, standard_deviations
from jaxlr.kernels import placement
from jaxlr.kernels.in_place import MARGIN
from jaxlr.kernels.rows import on_cpu, sum_blocks
from jaxlr.training.programs import Static

pytestmark = pytest.mark.skipif(not on_cpu(), reason="other devices need a copy")


@pytest.fixture(autouse=True)
def small_matrices_count_as_large(monkeypatch):
    monkeypatch.setattr(placement, "_WORTH_SHARING", 0)


def starting_at(X, cell):
    """A read-only copy with NaN on both sides, so that reading past its ends shows."""
    memory = np.full(X.size + 64, np.nan, X.dtype)
    moved = memory[cell : cell + X.size].reshape(X.shape)
    moved[:] = X
    moved.flags.writeable = False
    return moved


@placement.program
def read(static, rows, index):
    return rows.take(index).X, sum_blocks(rows, lambda b: b.weight @ (b.X[:, 0] == b.y))


@pytest.mark.parametrize("shape", [(1024, 1), (1025, 3), (1055, 8), (1056, 3), (1280, 3)])
def test_each_row_is_read_once_beside_its_label(shape):
    X = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    for cell in range(16):
        given = starting_at(X, cell)
        layout = placement.Layout.of(given, X.dtype, None, any_order=True)
        rows = layout.rows(given, X[:, 0], np.ones(len(X)), X.dtype, None)
        assert np.shares_memory(rows.X.cells, given) and rows.X.cells.ctypes.data % 64 == 0
        gathered, matches = read(Static(True, True, None), rows, np.arange(len(X)))
        np.testing.assert_array_equal(gathered, np.roll(X, -MARGIN, 0))
        assert matches == len(X)


def test_fits_depend_neither_on_the_address_nor_compile_for_it():
    X, y = make_problem(5000, 5, ordered=True)
    weights = np.arange(5000) % 3
    first = jaxlr.fit(starting_at(X, 0), y, sample_weight=weights)
    ridge = standard_deviations(X, weights) ** 2
    assert relative_gap(X, y, first.coef, first.intercept, ridge, weights) < 1e-6
    with counting_traces() as traces:
        second = jaxlr.fit(starting_at(X, 7), y, sample_weight=weights)
        jaxlr.fit(X[:4900], y[:4900])
    assert not traces and (estimates(second) == estimates(first)).all()


@pytest.mark.filterwarnings("ignore:The best")
def test_folds_keep_their_rows():
    X, y = make_problem(5000, 5, ordered=True)
    in_place, copied = (jaxlr.sweep(each, y, l2=[1, 1e3]) for each in (X, np.asfortranarray(X)))
    np.testing.assert_allclose(in_place.coef, copied.coef, atol=1e-3)
    np.testing.assert_allclose(in_place.scores, copied.scores, rtol=1e-4)

"""The search for the breaks of joined pieces."""

import json

import numpy as np
import piecewise_reference as reference
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from piecewise_search import KINDS, hard_series, pwlf_sse

from jaxfit import Status, fit_piecewise

LONG = 120
"""More samples than the search has cells in one grid."""


def hard_batch(n=60):
    x, y = np.stack([hard_series(kind, seed, n) for kind in KINDS for seed in range(4)], axis=1)
    return x - x[:, :1], y


def search(x, y, segments, **options):
    """As a batch of one shape, so that each kernel compiles once."""
    x, y = (np.resize(a, (12, a.shape[-1])).astype(float) for a in np.broadcast_arrays(x, y))
    return fit_piecewise(x, y, segments, origin="first", **options)


def sse_at(x, y, breaks, degree, join):
    return reference.solve(x, y, np.ones(len(x)), breaks, degree, join)[1]


def sizes(x, breaks):
    return np.diff(np.r_[0, np.searchsorted(x, breaks), len(x)])


def test_one_break_passes_a_local_minimum():
    x = np.arange(41)
    y = np.interp(x, [0, 8, 30, 40], [0, 16, 16, 41])
    fit = search(x, y, 2)[0]
    assert_allclose(fit.breaks, [31.437], atol=5e-4)
    assert_allclose(fit.sse, 314.3855, atol=5e-5)


def test_published_break(data):
    published = json.loads((data / "published.json").read_text())["stagnant"]
    x, y = np.loadtxt(data / "stagnant.csv", delimiter=",", skiprows=1).T
    long_x, long_y = np.pad([x, y], ((0, 0), (0, 41 - len(x))), constant_values=np.nan)
    fit = search(long_x, long_y, 2)[0]
    # The published values come from an iteration, and the closed form has more digits.
    assert_allclose(fit.breaks, [published["breakpoint"]], rtol=1e-7)
    assert_allclose(fit.coefficients[:, 0], published["slopes"], rtol=1e-7)
    assert_allclose(fit.breaks, reference.best_kink(x, y, np.ones(len(x))), rtol=1e-11)


def test_one_break_is_exact():
    x, y = hard_batch()
    fit = search(x, y, 2)
    assert fit.ok.all()
    for i in range(len(y)):
        best = reference.best_kink(x[i], y[i], np.ones(60))
        assert fit.sse[i] <= sse_at(x[i], y[i], best, 1, "continuous") * (1 + 1e-12)


def test_breaks_that_are_undetermined_or_on_a_bound():
    x = np.arange(60.0)
    y = np.tile(abs(x - 20), (12, 1))
    y[1], y[2], y[3], y[4] = 0.1, 3 + x / 7, 1.0 * (x == 0), 1.0 * (x == 59)
    fit = search(1.7e9 + x, y, 2)
    assert list(fit.status[:5]) == [0, Status.SINGULAR, Status.SINGULAR, 0, 0]
    assert_allclose(fit.break_offsets[:5, 0], [20, np.nan, np.nan, 1, 58])
    assert_allclose(fit.coefficients[1:3], [[[0, 0.1]] * 2, [[1 / 7, 3]] * 2], atol=1e-13)
    assert fit.breaks[3, 0] > 1.7e9 + 1
    assert np.isnan(fit.break_stderr[1:5]).all()
    assert np.isfinite(fit.coefficient_stderr[3:5]).all()


@pytest.mark.slow
def test_lines_are_as_good_as_pwlf():
    pytest.importorskip("pwlf")
    x, y = hard_batch(LONG)
    fit = search(x, y, 4)
    for i in (0, 3, 5, 6, 8, 9):
        assert not fit.sse[i] > 1.001 * pwlf_sse(x[i], y[i], 4)


def test_exact_lines_are_recovered():
    rng = np.random.default_rng(0)
    x, _ = hard_batch(LONG)
    knots = np.array([0, 0.25, 0.5, 0.75, 1]) + rng.uniform(-0.05, 0.05, (12, 5)) * [0, 1, 1, 1, 0]
    y = [np.interp(*pair, [0, 1, -1, 2, 1]) for pair in zip(x, knots, strict=True)]
    assert_allclose(search(x, y, 4).breaks, knots[:, 1:-1], rtol=1e-10)


def test_a_jump_and_a_wide_gap_lie_between_the_cells_of_a_grid():
    x = np.tile(np.arange(float(LONG)), (2, 1))
    x[1, 37:] += 1000
    knots = np.array([[0, 20.5, 76.5, 78.5, 119], [0, 20.5, 500, 1090.5, 1119]])
    y = [np.interp(*pair, [0, 1, -1, 2, 1]) for pair in zip(x, knots, strict=True)]
    assert_allclose(search(x, y, 4)[:2].predict(x), y, atol=1e-12)


@pytest.mark.parametrize(
    ("segments", "degree", "join", "n"),
    [(4, 1, "continuous", LONG), (3, 2, "continuous", 60), (3, 3, "smooth", 60)],
)
@pytest.mark.slow_for("3-2-continuous-60", "3-3-smooth-60")
def test_breaks_end_at_an_optimum_that_beats_equal_breaks(segments, degree, join, n):
    x, y = hard_batch(n)
    fit = search(x, y, segments, degree=degree, join=join)
    assert fit.ok.all()
    for i, breaks in enumerate(fit.breaks):
        assert sizes(x[i], breaks).min() > degree
        assert_allclose(fit.sse[i], sse_at(x[i], y[i], breaks, degree, join), rtol=1e-7)
        moves = 1e-4 * np.vstack([np.eye(segments - 1), -np.eye(segments - 1)])
        for other in (x[i, n // segments :: n // segments], *(breaks + moves)):
            if sizes(x[i], other).min() > degree:
                assert fit.sse[i] <= sse_at(x[i], y[i], other, degree, join) * (1 + 1e-9)
    inside = np.flatnonzero(np.isfinite(fit.break_stderr).all(axis=1))[0]
    one = x[inside], y[inside], np.ones(n), fit.breaks[inside]
    expected = reference.fields(*one, degree, join, searched=True)
    assert_allclose(fit.stderr[inside], expected["stderr"], rtol=1e-6)
    assert_array_equal(
        fit.dof, n - reference.design(x[0], breaks, degree, join).shape[1] - len(breaks)
    )

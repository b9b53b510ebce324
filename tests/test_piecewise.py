"""Piecewise fits at given and equal breaks, their results, and what they refuse."""

import runpy
from pathlib import Path

import jax
import numpy as np
import piecewise_reference as reference
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import make_lsq_spline
from tables import specific_heat

from jaxfit import Status, fit_piecewise


@pytest.mark.parametrize(
    ("degree", "join"), [(0, "free"), (2, "free"), (3, "continuous"), (5, "smooth")]
)
def test_each_series_has_its_own_breaks_gaps_and_weights(degree, join):
    rng = np.random.default_rng(degree)
    x, weights = rng.uniform(-1, 1, (3, 64)), rng.uniform(0.5, 2, (3, 64))
    y = np.where(rng.random(x.shape) < 0.1, np.nan, np.sin(4 * x) + rng.normal(0, 0.1, x.shape))
    breaks = np.sort(x, axis=1)[:, [21, 42]]
    fit = fit_piecewise(x, y, degree=degree, join=join, breaks=breaks, weights=weights)
    assert fit.coefficients.shape == fit.coefficient_stderr.shape == (3, 3, degree + 1)
    assert_array_equal(fit.breaks, breaks)
    assert np.isnan(fit.break_stderr).all()
    for i, used in enumerate(~np.isnan(y)):
        one = x[i, used], y[i, used], weights[i, used]
        for field, value in reference.fields(*one, breaks[i], degree, join).items():
            assert_allclose(getattr(fit, field)[i], value, atol=1e-8 * abs(value).max(), rtol=0)


def test_fifty_segments_on_timestamps_equal_scipy():
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 10**7, 2000))
    y = np.sin(seconds / 3e5) + rng.normal(0, 0.01, 2000)
    fit = fit_piecewise(1_700_000_000 + seconds, y, 50, degree=5, join="smooth", breaks="equal")
    assert_array_equal(fit.breaks, 1_700_000_000 + seconds[40::40])
    knots = np.r_[[seconds[0]] * 6, seconds[40::40], [seconds[-1]] * 6]
    spline = make_lsq_spline(seconds, y, knots, k=5)
    assert_allclose(fit.predict(1_700_000_000 + seconds), spline(seconds), atol=1e-12)
    slope = fit.predict(1_700_000_000 + seconds, derivative=1)
    assert_allclose(slope, spline(seconds, 1), atol=1e-15)


def test_empty_segments_and_bad_breaks_stay_in_their_series():
    x = np.array([0, 1, 2, 3, 7, 8, 9, 10.0])
    breaks = [[4, 5, 6], [1.5, 5, 8.5], [-3, 5, 12], [5, 4, 6], [4, 4, 6], [4, np.nan, 6]]
    fit = fit_piecewise(x, np.tile(x + 10, (6, 1)), breaks=breaks)
    assert list(fit.status) == [Status.SINGULAR, 0, Status.SINGULAR, *[Status.INVALID_INPUT] * 3]
    assert_allclose(fit[:3].predict(x), np.tile(x + 10, (3, 1)))
    assert_allclose(fit.coefficients[0], [[1, 10], [np.nan] * 2, [np.nan] * 2, [1, 10]])
    assert_allclose(fit.coefficients[2], [[np.nan] * 2, [1, 10], [1, 10], [np.nan] * 2])
    assert np.isnan(fit.breaks[3:]).all()


def test_equal_breaks_never_split_equal_x():
    x = np.array([[4, 0, 1, 2, 2, 2, 3, 5, 6, 7, 8], [0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2]])
    fit = fit_piecewise(x, x**2, 3, degree=0, breaks="equal")
    assert_array_equal(fit.breaks, [[2, 6], [1, 1]])
    assert_allclose(fit.coefficients[..., 0], [[0.5, 62 / 6, 149 / 3], [0, np.nan, 1.3]])
    assert list(fit.status) == [0, Status.SINGULAR]


def test_one_segment_is_a_polynomial():
    x, y = np.arange(6.0), np.array([1, 3, 2, 5, 4, 7])
    for fit in (fit_piecewise(x, y, 1), fit_piecewise(x, y, breaks=[])):
        assert fit.breaks.shape == fit.break_stderr.shape == (0,)
        assert_allclose(fit.coefficients, [np.polyfit(x, y, 1)])


def test_breaks_are_dates_for_dates():
    hours = np.arange(0, 16 * 5000, 5000).astype("m8[h]")
    times = (np.datetime64("2020-01-01") + hours).astype("M8[ns]")
    y = np.stack([np.arange(16.0) >= 11, np.full(16, np.nan)])
    fit = fit_piecewise(times, y, degree=0, breaks=times[[11]].astype("M8[s]"), unit="D")
    assert_array_equal(fit.breaks, [times[[11]], np.array(["NaT"], "M8[ns]")])
    assert_allclose(fit.break_offsets[0], [55_000 / 24])
    assert_allclose(fit.predict(times)[0], y[0], atol=1e-15)


@pytest.mark.usefixtures("x64")
def test_gradients_reach_given_breaks():
    x = np.linspace(0, 1, 16)

    def loss(place):
        fit = fit_piecewise(x, np.sin(5 * x), breaks=place[None])
        return fit.sse + fit.predict(0.9) + fit.breaks[0]

    both = jax.jit(jax.value_and_grad(loss))
    above, below = (both(0.43 + h)[0] for h in (1e-6, -1e-6))
    assert_allclose(both(0.43)[1], (above - below) / 2e-6, rtol=1e-7)


@pytest.mark.slow
def test_specific_heat_example(capsys):
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "specific_heat.py"))
    assert "0.9249" in capsys.readouterr().out
    kelvin, heat = specific_heat()
    cubics = names["cubics"]
    pieces = zip(np.array_split(kelvin, 8), np.array_split(heat, 8), strict=True)
    assert_allclose(cubics.coefficients, [np.polyfit(*piece, 3) for piece in pieces], rtol=1e-7)
    assert round(cubics.r2, 4) == 1
    assert names["quartics"].breaks[0] in (1000, 1001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs segments"),
        ({"segments": 51}, "from 1 to 50"),
        ({"segments": 201, "breaks": "equal"}, "from 1 to 200"),
        ({"segments": 2.0}, "Python integer"),
        ({"segments": 2, "degree": 6}, "degree must be from 0 to 5"),
        ({"segments": 2, "degree": 0, "join": "smooth"}, 'join must be "free"'),
        ({"segments": 2, "join": "cubic"}, "join must be"),
        ({"segments": 2, "breaks": "best"}, "breaks must be"),
        ({"segments": 2, "join": "free", "min_size": 1}, "min_size, for free pieces"),
        ({"segments": 2, "max_steps": 0}, "max_steps"),
        ({"breaks": [1], "min_size": 2}, "only to a search"),
        ({"breaks": 2}, "is a scalar"),
        ({"breaks": [[1], [1, 2]]}, "is ragged"),
        ({"breaks": np.arange(200)}, "at most 199"),
        ({"breaks": [0, 2, 5], "segments": 2}, "only the inner breaks"),
        ({"breaks": np.ones((3, 1))}, r"breaks has shape \(3, 1\)"),
        ({"breaks": [np.datetime64("2020-01-01")]}, "breaks holds dates"),
    ],
)
def test_a_bad_call_names_its_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_piecewise(np.arange(6), np.ones((2, 6)), **options)

"""Certified answers, exact arithmetic and real data."""

import re
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import pd
from tables import specific_heat

from jaxfit import fit_line, fit_polynomial, fit_regression

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


def exact_polynomial(x, y, degree, weights):
    """The fitted values, by Gram-Schmidt in rational arithmetic."""
    x, y, weights = (np.array([Fraction(float(v)) for v in a]) for a in (x, y, weights))
    basis, fitted = [], 0
    for _ in range(degree + 1):
        column = basis[-1] * x if basis else x * 0 + 1
        for earlier in basis[-2:]:
            column = column - earlier * (weights @ (column * earlier) / (weights @ earlier**2))
        basis.append(column)
        fitted = fitted + column * (weights @ (column * y) / (weights @ column**2))
    return fitted.astype(float)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("name", NIST)
def test_nist(data, name, copies):
    text = (data / "nist_linear" / f"{name}.dat").read_text()
    certified, errors = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", text, re.M), float).T
    first, last = map(int, re.search(r"Data\s+\(lines (\d+) to (\d+)", text).groups())
    table = np.loadtxt(text.splitlines()[first - 1 : last])
    y = np.tile(table[:, 0], (copies, 1))
    if name == "Longley" or name.startswith("NoInt"):
        fit = fit_regression(table[:, 1:], y, intercept=name == "Longley")
        order = np.roll(np.arange(len(certified)), 1)
    else:
        fit, order = fit_polynomial(table[:, 1], y, len(certified) - 1), slice(None, None, -1)
    assert fit.ok.all()
    assert_allclose(fit.params[-1, order], certified, rtol=1e-12 if name == "Filip" else 1e-8)
    assert_allclose(fit.stderr[-1, order], errors, rtol=1e-10, atol=0 if errors.all() else 1e-9)
    assert_allclose(fit.r2, float(re.search(r"R-Squared\s+(\S+)", text)[1]), rtol=1e-11)


def test_seven_points():
    fit = fit_line([1, 3, 2, 4, 5, 6, 7], [2, 4, 6, 8, 12, 13, 15])
    assert_allclose(fit.params, [2.17857142857, -0.14285714286], atol=1e-11)


@pytest.mark.parametrize(("degree", "r2"), [(1, 0.9249), (2, 0.9812), (3, 0.9967), (9, 1.0)])
def test_specific_heat(degree, r2):
    assert round(fit_polynomial(*specific_heat(), degree).r2, 4) == r2


@pytest.mark.parametrize("degree", [3, 9])
def test_hard_samples_against_exact_arithmetic(degree):
    rng = np.random.default_rng(0)
    even = np.arange(32.0)
    x = np.stack(
        [
            1.7e9 + 60 * even,
            np.where(even < 16, even, 1e6 + even),
            np.where(even < 31, even, 1e7),
            2.0**-even,
            even,
        ]
    )
    weights = np.ones(x.shape)
    weights[-1] = 2.0 ** rng.integers(-40, 1, 32)
    y = rng.integers(-99, 99, x.shape).astype(float)
    fit = fit_polynomial(x, y, degree, weights=weights)
    assert fit.ok.all()
    expected = np.stack([exact_polynomial(x[i], y[i], degree, weights[i]) for i in range(len(x))])
    assert_allclose((fit.predict(x) - expected) * np.sqrt(weights), 0, atol=1e-11)


def test_interpolation_at_a_high_degree():
    x, y = np.arange(41.0), np.random.default_rng(0).normal(size=41)
    assert_allclose(fit_polynomial(x, y, 40).predict(x), y, atol=1e-11)


def test_many_predictors():
    rng = np.random.default_rng(0)
    predictors, y = rng.normal(size=(200, 60)), rng.normal(size=(3, 200))
    expected = np.linalg.lstsq(predictors, y.T)[0].T
    fit = fit_regression(predictors, y, intercept=False)
    assert_allclose(fit.coefficients, expected, atol=1e-12)
    assert not fit.intercept.any()


@pytest.mark.parametrize("gaps", [False, True])
def test_float32_small_trend_on_a_large_level(gaps):
    rng = np.random.default_rng(0)
    x = 1.7e9 + 60.0 * np.arange(1500)
    y = (1e6 + 1e-5 * (x - x[0]) + 0.1 * rng.normal(size=(4, 1500))).astype(np.float32)
    if gaps:
        y[rng.random(y.shape) < 0.1] = np.nan
    expected = fit_line(x, y.astype(float))
    for fit in (jax.jit(lambda y: fit_line(x, y))(y), fit_line(x, jax.numpy.asarray(y))):
        assert fit.slope.dtype == np.float32
        assert_allclose(fit.slope, expected.slope, rtol=1e-5)
        assert_allclose(fit.sse, expected.sse, rtol=1e-4)


def test_sse_of_a_very_good_fit():
    x, noise = np.arange(32.0), np.random.default_rng(0).integers(-9, 9, (3, 32)) * 2.0**-20
    assert_allclose(fit_line(x, 1e4 * x + noise).sse, fit_line(x, noise).sse, rtol=1e-5)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_float32_whose_squares_are_out_of_range(size):
    x = np.arange(32, dtype=np.float32)
    y = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32) + x
    fit, plain = fit_line(x, y * np.float32(size)), fit_line(x, y)
    assert_allclose(fit.stderr / size, plain.stderr, rtol=1e-4)
    assert_allclose(fit.r2, plain.r2, rtol=1e-5)


def test_trends_of_all_stations(data):
    table = pd.read_csv(data / "pm10_germany.csv", index_col="date", parse_dates=True)
    dates, readings = table.index.to_numpy(), table.to_numpy()
    fit = fit_line(dates, readings, axis=0, unit="Y")
    years = (dates - dates[0]) / np.timedelta64(1, "D") / 365.25
    assert fit.shape == (70,)
    for i, station in enumerate(readings.T):
        used = ~np.isnan(station)
        params, covariance = np.polyfit(years[used], station[used], 1, cov=True)
        assert_allclose(fit.params[i], params, rtol=1e-9)
        assert_allclose(fit.stderr[i], np.sqrt(np.diag(covariance)), rtol=1e-9)

"""Ordinary input that fitting tools are known to get wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_line, fit_polynomial, fit_regression

nan = np.nan
STEPS = np.arange(10)
STAMPS = 1_700_000_000 + 60 * STEPS


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    ("x", "slope"), [(STAMPS.astype(float), 1 / 120), (STAMPS, 1 / 120), (STAMPS * 1000, 1 / 120e3)]
)
def test_timestamps(x, slope, array):
    y = array(3 + 0.5 * STEPS)
    fit = fit_line(x, y)
    assert fit.slope.dtype == y.dtype
    assert_allclose(fit.slope, slope, rtol=1e-6)
    assert_allclose(fit.predict(x), y, rtol=1e-6)


@pytest.mark.parametrize("resolution", ["D", "h", "s", "ns"])
def test_dates_in_any_resolution(resolution):
    dates, y = np.arange("2024-02-27", "2024-03-03", dtype="M8[D]"), [1, 3, 5, 7, 9]
    fit = fit_line(dates, y, unit="D")
    assert_allclose(fit.params, [2, 1])
    assert fit.origin == dates[0]
    assert_allclose(fit.predict(dates.astype(f"M8[{resolution}]")), y)


def test_long_float32_series():
    x = np.linspace(0, 1, 100_000, dtype=np.float32)
    y = (2 * x - 1) ** 3
    for fit in (fit_polynomial(x, y, 3), jax.jit(fit_polynomial, static_argnums=2)(x, y, 3)):
        assert fit.coefficients.dtype == np.float32
        assert_allclose(fit.coefficients, [8, -12, 6, -1], rtol=1e-5)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_int32_does_not_overflow(array):
    x = array([0, 20_000, 40_000, 60_000], dtype=np.int32)
    y = np.array([0.0, 4, 16, 36])
    fit = fit_polynomial(x, y, 2)
    assert_allclose(fit.coefficients * np.array([1e8, 1e4, 1]), [1, 0, 0], atol=1e-6)
    assert_allclose(fit.predict(x), y, atol=1e-6)


def test_a_gap_belongs_to_one_series():
    assert_allclose(
        fit_line(range(4), [[0, 1, 2, 9], [1, 3, 5, nan]]).params, [[2.8, -1.2], [2, 1]]
    )


def test_zero_weights_remove_samples():
    fit = fit_line(range(6), [1, 3.5, 4.5, 7, nan, 0], weights=[1, 1, 1, 1, 0, 0])
    assert (fit.count, fit.dof) == (4, 2)
    assert_allclose(fit.stderr[0], 0.21213, atol=1e-5)


def test_too_few_points():
    fit = fit_line(range(4), [[1, 3, 5, 7], [nan, nan, 4, nan], [nan] * 4])
    assert_allclose(fit.params, [[2, 1], [nan, nan], [nan, nan]])
    assert_array_equal(fit.status, [Status.OK, Status.TOO_FEW_POINTS, Status.TOO_FEW_POINTS])
    assert_array_equal(fit.count, [4, 1, 0])


def test_one_distinct_x():
    fit = fit_line([0.1] * 3, [1, 2, 6])
    assert fit.status == Status.SINGULAR
    assert np.isnan([*fit.params, *fit.stderr]).all()
    assert_allclose([fit.predict(0.1), fit.sse], [3, 14])


def test_a_singular_fit_keeps_what_the_data_determine():
    assert_allclose(fit_line([0, 0, 0], [1, 2, 6]).params, [nan, 3])
    assert_allclose(fit_polynomial([-1, -1, 1, 1], [0, 1, 2, 4], 2).params, [nan, 1.25, nan])


@pytest.mark.parametrize("level", [0.1, 0.0, -3e200])
@pytest.mark.parametrize("series", [(), (3,)])
def test_constant_y(level, series):
    fit = fit_line(range(7), np.full((*series, 7), level))
    assert np.all(fit.ok & (fit.slope == 0) & (fit.sse == 0) & (fit.intercept == level))
    assert np.isnan(fit.r2).all()


def test_sigma_is_absolute_and_weights_are_relative():
    x, y, sigma = range(4), [0, 1, 2, 5], np.array([1, 1, 1, 2])
    known = fit_line(x, y, sigma=sigma)
    assert_allclose(
        [known.slope, known.stderr[0], known.r2], [25 / 19, 0.58490, 0.88905], atol=1e-5
    )
    for scale in (1, 1e-200, 1e200):
        fit = fit_line(x, y, weights=scale / sigma**2)
        assert_allclose([fit.slope, fit.stderr[0], fit.r2], [25 / 19, 0.32868, 0.88905], atol=1e-5)


def test_gradient_with_a_gap():
    x, y = np.arange(4), jnp.array([1, 3, nan, 7])
    slope, rmse = jax.jacrev(lambda y: ((fit := fit_line(x, y)).slope, fit.rmse))(y)
    assert_allclose(slope, [-2 / 7, -1 / 14, 0, 5 / 14], atol=1e-6)
    assert np.isfinite(rmse).all()


def test_gradient_and_hessian_with_repeated_x():
    x, y = jnp.array([-1.0, -1, 1, 1]), np.array([0, 1, 2, 4])

    def formula(x):
        return (x - x.mean()) @ y / jnp.sum((x - x.mean()) ** 2)

    def slope(x):
        return fit_line(x, y).slope

    assert_allclose(jax.grad(slope)(x), [0.1875, 0.4375, -0.5625, -0.0625], atol=1e-6)
    assert_allclose(jax.jit(jax.hessian(slope))(x), jax.hessian(formula)(x), atol=1e-6)


def test_no_degrees_of_freedom():
    fit = fit_line([0, 1], [1, 3])
    assert fit.ok
    assert_allclose(fit.params, [2, 1])
    assert np.isnan([*fit.stderr, fit.residual_std, fit.aic, fit.adjusted_r2]).all()
    assert np.isnan(fit.interval(0.5)).all()
    assert_allclose(fit_line([0, 1], [1, 3], sigma=1).stderr, [2**0.5, 1])


@pytest.mark.parametrize(
    "bad",
    [
        {"x": [0, 1, np.inf]},
        {"y": [0, -np.inf, nan]},
        {"weights": [1, -1, 1]},
        {"weights": [1, np.inf, 1]},
        {"sigma": [1, 0, 1]},
        {"sigma": -1},
        {"origin": np.inf},
    ],
    ids=str,
)
def test_invalid_input(bad):
    fit = fit_line(**{"x": [0.0, 1, 2], "y": [1, 2, 4], **bad})
    assert fit.status == Status.INVALID_INPUT
    assert np.isnan([*fit.params, fit.sse, fit.predict(1.0)]).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collinear_predictors(dtype):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 30))
    y = (2 * a + 3 * b + 1 + 0.1 * noise).astype(dtype)
    full = fit_regression(np.stack([a, b], 1), y)
    for third, params in [
        (0.7 * a, [nan, full.params[1], nan, full.params[2]]),
        (0.7 * a + 100.1, [nan, full.params[1], nan, nan]),
        (0 * a + 0.1, [*full.params[:2], nan, nan]),
        (0 * a, [*full.params[:2], nan, full.params[2]]),
    ]:
        predictors = np.stack([a, b, third], 1).astype(dtype)
        fit = fit_regression(predictors, y)
        assert fit.status == Status.SINGULAR
        assert_allclose(fit.params, params, rtol=1e-4)
        assert_allclose(fit.sse, full.sse, rtol=1e-4)
        assert_allclose(fit.predict(predictors), full.predict(predictors[:, :2]), atol=1e-4)

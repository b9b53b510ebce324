"""Results that their dtype can't hold, x that it can't resolve, and the default origin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_exponentials, fit_line, fit_polynomial, fit_regression

OK, LOSS = Status.OK, Status.PRECISION_LOSS
T = np.arange(300.0)
NOISE = np.random.default_rng(0).normal(size=400)
jitted_line = quick_jit(fit_line)


def test_timestamps_that_jit_rounded():
    x = np.stack([1.7e9 + T, 1.7e9 + T / 10, 1.7e9 + 3600 * T, T, 1.7e9 + T, 1.7e9 + T])
    y = np.tile(2 * T, (6, 1))
    y[4, 1:], y[5, 0] = np.nan, np.inf
    expected = [LOSS, LOSS, OK, OK, Status.TOO_FEW_POINTS, Status.INVALID_INPUT]
    for fit in (jitted_line(x, y), fit_line(jnp.asarray(x), jnp.asarray(y))):
        assert_array_equal(fit.status, expected)
        assert_allclose(fit.slope[2:4], [2 / 3600, 2], rtol=1e-4)
        assert np.isfinite(fit.slope[0])
        assert np.isnan([fit.slope[1], *fit.stderr[1], *fit.p_values[1]]).all()
    assert "2 PRECISION_LOSS: the dtype" in repr(fit)


def test_int64_timestamps_that_jit_wrapped():
    days = np.arange(60)
    x = np.stack([1_700_000_000_000 + 86_400_000 * days, 1_700_000_000 + 86_400 * days])
    y = np.tile(days * 1.0, (2, 1))
    for fit in (jitted_line(x, y), fit_line(jnp.asarray(x), y)):
        assert_array_equal(fit.status, [LOSS, OK])
    assert fit_line(x, y).ok.all()


def test_host_x_is_judged_in_its_own_dtype():
    x = np.stack([1.7e18 + 16 * T, 1.7e9 + T, 0 * T + 0.1])
    y = np.tile(2 * T, (3, 1))
    for fit in (fit_line(x, y), quick_jit(lambda y: fit_line(x, y))(y)):
        assert_array_equal(fit.status, [LOSS, OK, Status.SINGULAR])
    assert_array_equal(fit_line(x[1].astype(np.float32), y).status, LOSS)
    assert fit_line((2000 + T[:20]).astype(np.float16), T[:20]).status == LOSS


def test_an_unresolved_predictor():
    predictors = np.stack([np.ones(300), T], axis=-1) + np.array([[[0, 0]], [[0, 1.7e9]]])
    fit = fit_regression(jnp.asarray(predictors), jnp.ones((2, 1)) * T, intercept=False)
    assert_array_equal(fit.status, [OK, LOSS])


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("shared", [False, True])
def test_coefficients_out_of_range(noise, shared):
    t = 1 + T[:32] / 32
    y = t**3 + noise * NOISE[:32]
    for x_unit, y_unit, expected in [(1e-15, 1, LOSS), (1e15, 1, LOSS), (1e-15, 1e-15, OK)]:
        x = x_unit * (t if shared else np.stack([t, t]))
        fit = fit_polynomial(np.float32(x), np.float32(y_unit * np.stack([y, y])), 3)
        assert_array_equal(fit.status, expected)
        assert_allclose(fit.predict(np.float32(x))[0] / y_unit, y, atol=0.03)
        assert np.isfinite([fit.params[0, -1], fit.stderr[0, -1], fit.r2[0]]).all()


def test_the_range_is_that_of_the_delivered_dtype():
    x, y = T[:8] * 1e-6, jnp.asarray(T[:8], jnp.float16)
    assert fit_line(x, y).status == LOSS
    assert fit_line(T[:8], y).status == OK
    assert fit_line(T[:8] * 1e-40, jnp.arange(8)).status == LOSS
    assert fit_line(T[:8] * 1e-40, np.arange(8)).status == OK


def test_errors_that_are_exactly_zero_are_ok():
    y = np.stack([0 * T, 0 * T + 0.1, 2 * T])
    for errors in ("independent", "heteroskedastic"):
        assert fit_line(T, y, errors=errors).ok.all()


def test_a_constant_has_zero_errors_on_any_scale_of_x():
    t = np.stack([1 + T[:32] / 32] * 2)
    fit = fit_polynomial(np.float32(1e-30 * t), np.float32(0 * t + 1e-15), 3)
    assert fit.ok.all()
    assert_array_equal(fit.stderr, 0)


def test_an_amplitude_out_of_range_keeps_its_rate():
    x = np.linspace(100, 201, 400, dtype=np.float32)
    y = np.float32(5 * np.exp([100 - x, x - 201]) + 0.01 * NOISE)
    fit = fit_exponentials(x, y, 1)
    assert_array_equal(fit.status, LOSS)
    assert_allclose(fit.rates[:, 0], [-1, 1], rtol=0.01)
    assert (fit.stderr[:, 1] < 0.01).all()
    assert_allclose(fit.predict(x), y, atol=0.05)
    assert 'origin="first"' in repr(fit)
    first = fit_exponentials(x, y, 1, origin="first")[0]
    assert first.ok
    assert_allclose(first.amplitudes, 5, rtol=0.01)


def test_the_default_origin_is_zero_unless_x_is_clock_like():
    window = np.array([400.0, 550, 700, 850, 1000])
    x = np.stack([window, window, window + 5500, window + 5700, -window - 5700])
    x[1, 0] = np.nan
    origins = np.array([0, 0, 0, 6100, -6700])
    y = 0.89 * np.exp(-0.0015 * (x - origins[:, None]))
    fit = fit_exponentials(x, y, 1)
    assert_array_equal(fit.origin, origins)
    assert_allclose(fit.amplitudes, 0.89)
    traced = quick_jit(lambda y: fit_exponentials(x, y, 1, method="integral"))(y)
    assert_array_equal(traced.origin, origins)
    assert_allclose(traced.amplitudes, 0.89, rtol=1e-3)


def test_a_series_that_lost_precision_has_zero_gradient():
    x = jnp.asarray(np.stack([1.7e9 + T[:8], T[:8]]))

    def compute_loss(y):
        fit = fit_line(x, y).filled(0.0)
        return fit.slope.sum() + fit.stderr.sum()

    gradient = quick_jit(jax.grad(compute_loss))(jnp.asarray(NOISE[:16].reshape(2, 8)))
    assert_array_equal(gradient[0], 0)
    assert np.isfinite(gradient[1]).all()
    assert gradient[1].any()

"""Standard errors where the textbook estimate collapses: drift, ties, few samples, low counts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from jaxfit import fit_curve, fit_exponentials, fit_line, fit_polynomial
from jaxfit.numerics.running import filter_backward, sum_blocks

SERIES_COUNT = 2000
LONG_X = np.arange(1000.0)
X = np.arange(100.0)
COUNT_X = np.linspace(0, 10, 60)
ROBUST_LOSSES = ["huber", "tukey"]


def draw_normal(sample_count, seed=0):
    return np.random.default_rng(seed).normal(size=(SERIES_COUNT, sample_count))


def draw_autoregressive(sample_count, rho):
    """Stationary AR(1) noise of variance 1."""
    innovations = draw_normal(sample_count, seed=1)
    innovations[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], innovations)


def measure_coverage(fit, expected):
    """For each parameter, the fraction of OK fits whose 95% interval contains it."""
    lower, upper = fit.param_interval()
    return np.mean(((lower <= expected) & (expected <= upper))[fit.ok], axis=0)


def measure_error_ratio(fit):
    """The median standard error over the true standard deviation of each parameter."""
    return np.median(fit.stderr, axis=0) / np.std(fit.params, axis=0)


def evaluate_line(x, intercept, slope):
    return intercept + slope * x


@pytest.mark.parametrize("length", [10, 300])
def test_filter_and_block_sums_match_numpy(length):
    values = draw_normal(length)[:2].astype(np.float32)
    expected = lfilter([1], [1, 0.9], values[:, ::-1])[:, ::-1]
    assert_allclose(jax.jit(filter_backward)(values, np.float32(-0.9)), expected, atol=1e-4)
    edges = np.array([0, 1, 4, length - 2, length])
    expected = np.add.reduceat(values, edges[:-1], axis=1)
    assert_allclose(jax.jit(sum_blocks)(values, edges), expected, atol=1e-4)


@pytest.mark.parametrize(("amplitude", "rho"), [(0.3, 0.99), (1, 0.99), (0.5, 0.97), (1, 0.9)])
def test_slow_drift_is_not_a_trend(amplitude, rho):
    y = draw_normal(1000) + amplitude * draw_autoregressive(1000, rho)
    fit = fit_line(LONG_X, y, errors="autocorrelated")
    assert np.mean(fit.p_values[:, 0] < 0.05) <= 0.08
    assert measure_error_ratio(fit)[0] < 2.5
    lower, upper = fit.interval(0.0)
    assert_allclose(upper - lower, np.ptp(fit.param_interval(), axis=0)[:, 1])


@pytest.mark.parametrize(
    "sigma",
    [1, 0.2 + 3 * (LONG_X / 1000) ** 2, np.where(abs(LONG_X - 500) < 100, 10, 1)],
    ids=["equal", "growing", "burst"],
)
def test_white_noise_keeps_the_size_of_its_errors(sigma):
    fit = fit_line(LONG_X, draw_normal(1000) * sigma, errors="autocorrelated")
    assert_allclose(measure_error_ratio(fit), 1, atol=0.15)
    assert measure_coverage(fit, 0).min() > 0.94


def test_slow_drift_with_gaps_weights_and_unsorted_x():
    rng = np.random.default_rng(2)
    weights, order = 10 ** rng.uniform(-0.5, 0.5, 1000), rng.permutation(1000)
    y = draw_normal(1000) / np.sqrt(weights) + 0.3 * draw_autoregressive(1000, 0.99)
    y[rng.random(y.shape) < 0.1] = np.nan
    y[0, 20:] = np.nan
    fit = fit_line(LONG_X, y, weights=weights, errors="autocorrelated")
    assert np.mean(fit.p_values[:, 0] < 0.05) <= 0.08
    shuffled = fit_line(LONG_X[order], y[:, order], weights=weights[order], errors="autocorrelated")
    assert_allclose(shuffled.stderr, fit.stderr, rtol=1e-6)


@pytest.mark.slow
def test_errors_under_drift_are_independent_of_padding_and_dtype():
    y = (draw_normal(100) + draw_autoregressive(100, 0.9))[:4]
    y[0, 20:], y[1, 32:] = np.nan, np.nan
    fit = fit_line(X, y, errors="autocorrelated")
    assert_allclose(fit_line(X[:20], y[0, :20], errors="autocorrelated").stderr, fit.stderr[0])
    with jax.numpy_rank_promotion("raise"):
        traced = quick_jit(lambda y: fit_line(X, y, errors="autocorrelated").stderr)(y)
    assert_allclose(traced, fit.stderr, rtol=1e-3)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
@pytest.mark.parametrize(("step", "trend"), [(1, 0), (0.1, 0), (1, 1)])
def test_quantized_y_keeps_its_slope(loss, step, trend):
    y = step * np.round(20 + (trend + 0.008) * X + 0.25 * draw_normal(100))
    y[::2, 50] += 1000
    fit = fit_line(X, y, loss=loss)
    assert fit.ok.all()
    assert 0.007 < np.median(fit.slope) / step - trend < 0.013
    assert fit.stderr[:, 0].min() > 5e-4 * step


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
def test_rare_deviations_from_a_constant_are_not_a_trend(loss):
    y = np.where(draw_normal(100) > 1.476, 21.60, 21.61)
    y[0] = np.where(np.isin(X, [3, 80, 90]), 100, 5)
    fit = fit_line(X, y, loss=loss)
    is_zero = abs(fit.slope) < 1e-12
    assert fit.ok.all()
    assert is_zero[0]
    assert is_zero.mean() > 0.9
    assert fit.p_values[is_zero & (np.ptp(y, axis=1) > 0), 0].min() > 0.99


def test_tukey_rejects_equal_outliers_on_an_exact_line():
    y = np.tile(1 + 2 * X, (SERIES_COUNT, 1))
    y[::2, 80:] += 100
    y[1::2, ::5] += 100
    assert_allclose(fit_line(X, y, loss="tukey").params - [2, 1], 0, atol=1e-10)


@pytest.mark.parametrize("loss", ROBUST_LOSSES)
@pytest.mark.parametrize("sample_count", [4, 5, 6, 9])
def test_robust_intervals_cover_with_few_samples(loss, sample_count):
    fits = [
        fit_line(X, np.where(sample_count > X, draw_normal(100, seed), np.nan), loss=loss)
        for seed in range(2)
    ]
    assert_allclose(np.mean([measure_coverage(fit, 0) for fit in fits], axis=0), 0.95, atol=0.02)


def test_tukey_rejects_an_outlier_among_five_samples():
    y = np.where(X < 5, 1 + 2 * X + 0.1 * draw_normal(100), np.nan)
    y[np.arange(SERIES_COUNT), np.arange(SERIES_COUNT) % 5] += 100
    fit = fit_line(X, y, loss="tukey")
    assert_allclose(fit.slope, 2, atol=0.25)
    assert fit.stderr[:, 0].max() < 0.25


@pytest.mark.slow
def test_robust_cubic_does_not_interpolate_half_of_few_samples():
    fit = fit_polynomial(X[:7], draw_normal(7), 3, loss="tukey")
    assert measure_coverage(fit, 0).min() > 0.92


@pytest.mark.slow
def test_roundoff_of_heavy_outliers_does_not_hide_light_ones():
    y = (1000 + X / 100 + 0.05 * draw_normal(100)[:8]).astype(np.float32)
    y[:, 80:] += 3
    y[:, [10, 50]] += 20
    weights = np.where(np.isin(X, [10, 50]), 1e12, 1).astype(np.float32)
    fit = fit_line(X, y, weights=weights, loss="tukey")
    assert fit.ok.all()
    assert_allclose(fit.slope, 0.01, atol=1e-3)


@pytest.mark.slow
def test_poisson_offset_near_zero_is_covered():
    counts = np.random.default_rng(0).poisson(20 * np.exp(-COUNT_X) + 0.03, (SERIES_COUNT, 60))
    fit = fit_exponentials(COUNT_X, counts, 1, offset=True, loss="poisson")
    assert fit.ok.mean() > 0.9
    assert measure_coverage(fit, [20, -1, 0.03]).min() >= 0.92


@pytest.mark.parametrize("errors", ["independent", "heteroskedastic"])
@pytest.mark.slow
def test_poisson_line_near_zero_is_covered(errors):
    for params in ([0.2, 0.3], [0.05, 0.1]):
        mean = evaluate_line(COUNT_X, *params)
        counts = np.random.default_rng(0).poisson(mean, (SERIES_COUNT, 60))
        fit = fit_curve(evaluate_line, COUNT_X, counts, [1, 1], loss="poisson", errors=errors)
        assert fit.ok.mean() > 0.9
        assert measure_coverage(fit, params).min() >= 0.92


@pytest.mark.slow
def test_poisson_errors_are_fishers_away_from_zero():
    counts = np.random.default_rng(0).poisson(0.7 + 0.3 * COUNT_X, (SERIES_COUNT, 60))
    fit = fit_curve(evaluate_line, COUNT_X, counts, [1, 1], loss="poisson")
    design, mean = np.vander(COUNT_X, 2, increasing=True), fit.predict(COUNT_X)
    expected = np.linalg.inv(np.einsum("ni,nj,sn->sij", design, design, 1 / abs(mean)))
    is_far = fit.ok & (mean[:, 0] > np.minimum(3 * np.sqrt(expected[:, 0, 0]), 1))
    assert_array_equal(np.unique(is_far), [False, True])
    assert_allclose(fit.covariance[is_far], expected[is_far], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("case", ["low counts", "drift"])
def test_gradients_of_errors_match_finite_differences(case):
    counts = np.random.default_rng(0).poisson(0.3 + 0.3 * COUNT_X, (6, 60)) + 0.01
    drifting = (draw_normal(60) + draw_autoregressive(60, 0.9))[:6]
    drifting[0], drifting[1, 20:] = np.nan, np.nan
    direction = 1e-4 * draw_normal(60, seed=3)[:6]

    @quick_jit
    @jax.value_and_grad
    def sum_errors(t):
        if case == "drift":
            fit = fit_line(COUNT_X, drifting + t * direction, errors="autocorrelated")
        else:
            y = counts + t * direction
            fit = fit_curve(evaluate_line, COUNT_X, y, [1, 1], loss="poisson", tolerance=1e-11)
        return jnp.sum(fit.filled(0.0).stderr)

    expected = (sum_errors(1.0)[0] - sum_errors(-1.0)[0]) / 2
    assert_allclose(sum_errors(0.0)[1], expected, rtol=1e-3)


@pytest.mark.parametrize(("level", "outlier"), [(20, -9999), (20, 100), (20, 0), (0, -9999)])
def test_a_repeated_outlier_is_not_a_quantization_level(level, outlier):
    y = np.full((SERIES_COUNT, len(X)), float(level))
    y[0, 5::10] = y[1, -15:] = y[2, :30] = outlier
    assert_allclose(fit_line(X, y, loss="tukey").params[:3], [[0, level]] * 3, atol=1e-9)

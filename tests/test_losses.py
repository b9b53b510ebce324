"""Robust losses, and errors that allow for unequal or correlated noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract import quick_jit
from intervals import coverage
from numpy.testing import assert_allclose, assert_array_equal
from optional import pd, sm
from piecewise_reference import widening
from scipy.optimize import least_squares

from jaxfit import (
    Status,
    fit_curve,
    fit_exponentials,
    fit_line,
    fit_piecewise,
    fit_polynomial,
    fit_regression,
    select,
)
from jaxfit.numerics.medians import median

NORMS = {"huber": "HuberT", "tukey": "TukeyBiweight"}
X = np.random.default_rng(0).permutation(60) / 15
ROWS = 6


def heavy(seed=0):
    return np.random.default_rng(seed).standard_t(2, (ROWS, len(X)))


def rlm(y, design, loss, start):
    model = sm.RLM(y, design, getattr(sm.robust.norms, NORMS[loss])())
    return model.fit(conv="coefs", tol=1e-12, maxiter=1000, start_params=start)


def test_median_of_any_spread():
    rng = np.random.default_rng(0)
    values = np.stack([rng.random(99), 10 ** rng.uniform(-30, 30, 99), rng.integers(0, 3, 99)])
    values = np.repeat(values, 33, axis=0).astype(np.float32)
    values[np.arange(99) > np.arange(99)[:, None]] = np.nan
    arguments = (
        np.nan_to_num(values, nan=np.inf),
        np.arange(1, 100),
        10.0 ** rng.integers(-9, 9, 99),
    )
    assert_allclose(jax.vmap(median)(*arguments), np.nanmedian(values, axis=1), rtol=1e-6)


@pytest.mark.parametrize("loss", NORMS)
def test_equals_rlm_with_gaps_and_weights(loss):
    y, weights = X**2 + heavy(), np.random.default_rng(1).uniform(0.5, 2, len(X))
    y[1, ::7], y[5] = np.nan, np.nan
    fit = fit_polynomial(X, y, 2, weights=weights, loss=loss)
    assert fit.status[5] == Status.TOO_FEW_POINTS
    for i in range(5):
        keep, root = ~np.isnan(y[i]), np.sqrt(weights)
        design = (np.vander(X, 3) * root[:, None])[keep]
        expected = rlm((y[i] * root)[keep], design, loss, [1, 0, 0])
        assert_allclose(fit.params[i], expected.params, atol=1e-6)
        assert_allclose(fit.covariance[i], expected.cov_params(), rtol=1e-6)
        assert_allclose(fit.sse[i], np.sum(expected.resid**2), rtol=1e-6)


@pytest.mark.slow
def test_tukey_has_a_high_breakdown():
    x = np.arange(50.0)
    y = 1 + 2 * x + 0.1 * np.random.default_rng(0).normal(size=(ROWS, 50))
    y[0, 40:] += 100
    y[1, :18] -= 30
    y[2, 15:35] += 30
    y[3, np.arange(50) % 5 < 2] += 10
    y[4, 7] = 9.97e36
    y[5] = np.where(x < 9, 1 + 2 * x, np.nan)
    y[5, 4] = 100
    fit = fit_line(x, y, loss="tukey")
    assert fit.ok.all()
    assert_allclose(fit.slope, 2, atol=0.005)
    assert_allclose(fit.params[5], [2, 1], rtol=1e-12)
    assert_allclose(fit_line(x, y, loss="huber").slope[4:], 2, atol=0.005)


def test_tukey_resists_leverage_points():
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(ROWS, 60, 2))
    y = predictors @ [1, -1] + 0.05 * rng.normal(size=(ROWS, 60))
    predictors[:, :12, 0] += 10
    assert_allclose(fit_regression(predictors, y, loss="tukey").params - [1, -1, 0], 0, atol=0.05)


@pytest.mark.parametrize(
    ("loss", "degree", "curve"),
    [("huber", 0, 2.0 * (X > 1.99)), ("tukey", 1, 3 * np.abs(X - 2))],
    ids=["steps", "kink"],
)
@pytest.mark.slow_for("kink")
def test_an_outlier_wins_no_segment(loss, degree, curve):
    y = curve + 0.05 * np.random.default_rng(0).normal(size=(ROWS, len(X)))
    for row, places in zip(y, ([0], [59], [12], [58, 59], [5, 6, 7], [3, 20, 41, 50]), strict=True):
        row[X.argsort()[places]] += 1e4
    fit = fit_piecewise(X, y, 2, degree=degree, loss=loss)
    assert fit.ok.all()
    assert_allclose(fit.breaks, 2, atol=0.02)
    assert_allclose(fit.predict(X) - curve, 0, atol=0.1)


@pytest.mark.slow
def test_nonlinear_models_reach_the_same_robust_optimum():
    y = 3 * np.exp(-X) + 0.02 * heavy()
    y[:, [7, X.argmax()]] += 50

    def decay(x, amplitude, rate):
        return amplitude * jnp.exp(rate * x)

    terms = fit_exponentials(X, y, 1, loss="huber")
    curve = fit_curve(decay, X, y, [2, -2], loss="huber")
    assert_allclose([terms.params, terms.stderr], [curve.params, curve.stderr], rtol=1e-5)
    for params, row in zip(curve.params, y, strict=True):
        scale = np.median(abs(row - params[0] * np.exp(params[1] * X))) / 0.6744897502
        expected = least_squares(
            lambda p, row=row: p[0] * np.exp(p[1] * X) - row,
            [3, -1],
            loss="huber",
            f_scale=1.345 * scale,
            **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
        )
        assert_allclose(params, expected.x, rtol=1e-6)


@pytest.mark.slow
def test_tukey_keeps_a_narrow_peak():
    def peak(x, height, centre, base):
        return height * jnp.exp(-(((x - centre) / 0.15) ** 2)) + base

    y = 5 * np.exp(-(((X - 2) / 0.15) ** 2)) + 0.02 * heavy()
    fit = fit_curve(peak, X, y, [4, 2.05, 0.1], loss="tukey")
    assert_allclose(fit.params - [5, 2, 0], 0, atol=0.1)


def test_selection_is_not_misled_by_outliers():
    y = np.where(np.arange(ROWS)[:, None] % 2, X**2, X) + 0.1 * heavy()
    y[:, :5] += 100
    best = select([fit_polynomial(X, y, degree, loss="tukey") for degree in (1, 2)])
    assert_array_equal(best.index, np.arange(ROWS) % 2)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({"errors": "heteroskedastic"}, {"cov_type": "HC3"}),
        ({"errors": "autocorrelated", "lags": 5}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
    ],
    ids=["HC3", "HAC"],
)
def test_sandwich_equals_statsmodels(options, keywords):
    y, weights = X**2 + X * heavy(), np.random.default_rng(1).uniform(0.5, 2, len(X))
    y[1, ::7] = np.nan
    fit = fit_polynomial(X, y, 2, weights=weights, **options)
    assert options["errors"] in str(fit)
    for i in range(ROWS):
        used = [j for j in X.argsort() if not np.isnan(y[i, j])]
        expected = sm.WLS(y[i, used], np.vander(X[used], 3), weights[used]).fit(**keywords)
        assert_allclose(fit.covariance[i], expected.cov_params(), rtol=1e-9)
        band = expected.get_prediction(np.vander([1.0], 3)).se_mean
        ratio = np.ptp(fit[i].param_interval(), axis=0)[0] / fit.stderr[i, 0]
        assert_allclose(np.ptp(fit[i].interval(1.0)), ratio * band)


@pytest.mark.slow
def test_sandwich_of_a_searched_kink():
    y = np.abs(X - 1.7) + 0.02 * X * np.random.default_rng(0).normal(size=(ROWS, len(X)))
    fit = fit_piecewise(X, y, 2, errors="heteroskedastic")
    inside = np.flatnonzero(np.abs(fit.breaks - X).min(axis=1) > 1e-6)
    assert len(inside)
    for i in inside:
        place, bend = fit.breaks[i, 0], np.diff(fit.coefficients[i, :, 0])[0]
        design = np.stack([X**0, X, np.maximum(X - place, 0), -bend * (place < X)], axis=1)
        error = sm.OLS(y[i], design).fit(cov_type="HC3").bse[3]
        error *= widening(X, 1, place, bend, error, fit.residual_std[i])
        assert_allclose(fit.break_stderr[i], error)


def test_honest_errors_of_air_quality_trends(data):
    table = pd.read_csv(data / "pm10_germany.csv", index_col=0, parse_dates=True)
    x, y = table.index.to_numpy(), table.to_numpy().T
    ratio = fit_line(x, y, errors="autocorrelated").stderr / fit_line(x, y).stderr
    assert 2.3 < np.nanmedian(ratio[:, 0]) < 3.1


@pytest.mark.parametrize("memory", ["white", "AR(1) 0.5", "MA(1)"])
def test_automatic_errors_cover(memory):
    for shares in coverage("line", {"errors": "autocorrelated", "memory": memory}, 10_000).values():
        assert shares.min() >= 94
        assert shares.max() <= 97


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"loss": "tukey", "errors": "autocorrelated"}],
    ids=["huber", "tukey"],
)
@pytest.mark.slow_for("tukey")
def test_gradients_follow_the_scale_too(options):
    y, step = X + heavy(), 1e-5 * np.random.default_rng(5).normal(size=(ROWS, len(X)))
    y[0, 3], y[1] = np.nan, np.nan

    @quick_jit
    @jax.value_and_grad
    def total(t):
        fit = fit_line(X + t * step[0], y + t * step, tolerance=1e-11, **options).filled(0.0)
        return (fit.params + fit.stderr).sum() + fit.aic.sum() + fit.r2.sum()

    assert_allclose(total(0.0)[1], (total(1.0)[0] - total(-1.0)[0]) / 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "cauchy"}, "loss must be one of"),
        ({"loss": "poisson"}, "fit_curve"),
        ({"errors": "HC3"}, "errors must be one of"),
        ({"lags": 3}, "autocorrelated"),
        ({"errors": "autocorrelated", "lags": -1}, "lags"),
        ({"max_steps": 3}, "doesn't iterate"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        fit_line(X, X, **options)

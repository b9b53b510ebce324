"""Derived statistics against statsmodels and SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import sm
from scipy import stats

from jaxfit import fit_line, fit_polynomial, fit_regression
from jaxfit.numerics import distributions

rng = np.random.default_rng(0)
X, NEW = rng.uniform(1, 5, 30), np.linspace(0, 6, 4)
Y = 0.3 * X**2 - X + rng.normal(size=30)
Y[[3, 8]] = np.nan
USED = ~np.isnan(Y)
WEIGHTS = rng.uniform(0.1, 30, 30)


def with_no_intercept(x, y, **options):
    return fit_regression(np.vander(x, 3)[:, :2], y, intercept=False, **options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_equal_to_statsmodels(weighted, intercept):
    options = {"weights": WEIGHTS} if weighted else {}
    weights = WEIGHTS[USED] if weighted else np.ones(USED.sum())
    design, new = (np.vander(x, 3)[:, : 2 + intercept] for x in (X[USED], NEW))
    fit = fit_polynomial(X, Y, 2, **options) if intercept else with_no_intercept(X, Y, **options)
    peer = sm.WLS(Y[USED], design, weights).fit()
    sst = peer.centered_tss if intercept else peer.uncentered_tss
    for ours, theirs in [
        (fit.params, peer.params),
        (fit.stderr, peer.bse),
        (fit.covariance, peer.cov_params()),
        (fit.p_values, peer.pvalues),
        (fit.param_interval(0.9), peer.conf_int(0.1).T),
        ([fit.count, fit.dof], [peer.nobs, peer.df_resid]),
        ([fit.sse, fit.ssr, fit.sst], [peer.ssr, peer.ess, sst]),
        ([fit.r2, fit.adjusted_r2], [peer.rsquared, peer.rsquared_adj]),
        ([fit.reduced_chi2, fit.residual_std**2], peer.scale),
        ([fit.aic, fit.bic], [peer.aic, peer.bic]),
    ]:
        assert_allclose(ours, theirs, rtol=1e-10)

    at = NEW if intercept else new
    mean = peer.get_prediction(new, weights=weights.mean())
    assert_allclose(fit.interval(at), mean.conf_int().T, rtol=1e-10)
    assert_allclose(fit.interval(at, 0.8, "prediction"), mean.conf_int(True, 0.2).T, rtol=1e-10)
    given = peer.get_prediction(new, weights=NEW + 1).conf_int(obs=True).T
    assert_allclose(fit.interval(at, kind="prediction", weights=NEW + 1), given, rtol=1e-10)


def test_known_noise():
    sigma = WEIGHTS**-0.5
    fit = fit_polynomial(X, Y, 2, sigma=sigma)
    peer = sm.WLS(Y[USED], np.vander(X[USED], 3), WEIGHTS[USED]).fit(cov_type="fixed scale")
    assert_allclose(fit.stderr, peer.bse)
    assert_allclose(fit.p_values, 2 * stats.norm.sf(abs(peer.tvalues)))
    assert_allclose(fit.reduced_chi2, peer.ssr / peer.df_resid)
    deviance = -2 * stats.norm.logpdf(peer.resid, scale=sigma[USED]).sum()
    assert_allclose([fit.aic, fit.bic], deviance + np.array([6, 3 * np.log(28)]))
    variance = np.einsum("ni,ij,nj->n", np.vander(NEW, 3), peer.cov_params(), np.vander(NEW, 3))
    lower, upper = fit.interval(NEW, kind="prediction", sigma=2)
    assert_allclose((upper - lower) / 2, stats.norm.ppf(0.975) * np.sqrt(variance + 4))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 2e-4)])
def test_student_against_scipy(dtype, rtol):
    dof = np.array([1, 2, 3, 7, 39, 41, 300, 4999, 5001, 1e5, 1e9, np.inf], dtype)[:, None]
    t = np.array([0, 1e-6, 0.3, 0.99, 1.01, 2, 5, 9], dtype)
    outside = np.array([0.99, 0.5, 0.05, 1e-3, 1e-6], dtype)
    with jax.enable_x64(dtype == np.float64):
        tails = jax.jit(distributions.tails)(*np.broadcast_arrays(t, dof))
        critical = jax.jit(distributions.critical_value)(*np.broadcast_arrays(outside, dof))
    assert_allclose(tails, 2 * stats.t.sf(t.astype(float), dof.astype(float)), rtol=rtol)
    assert_allclose(critical, stats.t.isf(outside.astype(float) / 2, dof.astype(float)), rtol=rtol)


@pytest.mark.usefixtures("x64")
def test_statistics_have_gradients():
    def statistics(y):
        fit = fit_line(X, y)
        bounds = *fit.param_interval(), *fit.interval(NEW, kind="prediction")
        return sum(a.sum() for a in (fit.p_values * 1e3, fit.covariance, fit.bic, *bounds))

    step = 1e-6 * np.cos(np.arange(30))
    expected = (statistics(Y + step) - statistics(Y - step)) / 2
    assert_allclose(jax.jit(jax.grad(statistics))(Y) @ step, expected, rtol=1e-6)

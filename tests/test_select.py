"""Choosing between models."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import (
    Status,
    fit_exponentials,
    fit_line,
    fit_piecewise,
    fit_polynomial,
    fit_regression,
    select,
)

X = np.linspace(0, 4, 256)
EACH = 100


def noisy(*curves, noise):
    """EACH series of every curve, and which curve each follows."""
    y = np.repeat(curves, EACH, axis=0)
    return y + noise * np.random.default_rng(0).normal(size=y.shape), np.arange(len(y)) // EACH


def assert_holds_the_winners(best, fits, x=X[::40]):
    for i, fit in enumerate(fits):
        won = best.index == i
        for field in ("sse", "r2", "adjusted_r2", "bic", "aic", "dof", "status", "origin"):
            assert_allclose(getattr(best, field)[won], getattr(fit, field)[won], rtol=1e-12)
        assert_allclose(np.array(best.interval(x))[:, won], np.array(fit.interval(x))[:, won])
        assert_array_equal(best.scores[:, i], fit.bic)


def test_finds_the_degree():
    y, truth = noisy(X, X**2, (X - 2) ** 3, noise=0.1)
    fits = [fit_line(X, y), *(fit_polynomial(X, y, degree) for degree in (2, 3, 4))]
    best = select(fits)
    assert (best.index == truth).mean() >= 0.95
    assert_holds_the_winners(best, fits)
    assert_array_equal(best.coefficients[0], [0, 0, 0, *fits[0].params[0]])
    assert_allclose(best.covariance[0, 3:, 3:], fits[0].covariance[0])
    assert np.isnan(best.stderr[0, :3]).all()
    assert_array_equal(pickle.loads(pickle.dumps(best[5:9])).coefficients, best.coefficients[5:9])
    assert "best of" in str(best)

    assert (select(fits, min_r2=0.9).index[: 2 * EACH] == 0).all()
    assert_array_equal(select(fits, min_r2=1).index, best.index)
    for criterion, pick in (("aic", np.argmin), ("adjusted_r2", np.argmax)):
        scores = [getattr(fit, criterion) for fit in fits]
        assert_array_equal(select(fits, criterion=criterion).index, pick(scores, axis=0))
    assert_array_equal(select([select(fits[:2]), select(fits[2:])]).params, best.params)


@pytest.mark.slow
def test_finds_the_number_of_segments():
    y, truth = noisy(0 * X, 1.0 * (X > 1), 1.0 * (X > 1) - 2 * (X > 3), noise=0.2)
    fits = [fit_piecewise(X, y, segments, degree=0) for segments in (1, 2, 3, 4)]
    best = select(fits)
    assert (best.index == truth).mean() >= 0.95
    assert_array_equal(best.breaks[EACH], [*fits[1].breaks[EACH], np.nan, np.nan])
    assert_array_equal(best.coefficients[0, :, 0], [*fits[0].params[0], *[np.nan] * 3])
    assert_allclose(best.predict(X)[-1], fits[2].predict(X)[-1])


@pytest.mark.slow
def test_finds_the_number_of_terms_and_the_family():
    y, truth = noisy(np.exp(-X), np.exp(-X / 2) + np.exp(-5 * X), 2 - X, noise=0.01)
    fits = [fit_exponentials(X, y, 1), fit_exponentials(X, y, 2), fit_line(X, y)]
    best = select(fits)
    assert (best.index == truth).mean() >= 0.95
    assert_holds_the_winners(best, fits)
    terms = select(fits[:2])
    assert_array_equal(terms.rates[0], [*fits[0].rates[0], np.nan])
    assert_array_equal(terms.amplitudes[EACH], fits[1].amplitudes[EACH])


@pytest.mark.slow
def test_the_simplest_exact_fit_wins_and_a_bad_one_never():
    x = np.linspace(-1, 3, 12)
    y = np.stack([0.3 * x**2 - 1.1 * x + 0.7, 0 * x + 0.1, np.sin(x), x * np.nan])
    y[2, 4:] = np.nan
    best = select([fit_polynomial(x, y, degree) for degree in range(1, 7)])
    assert list(best.index[:2]) == [1, 0]
    assert best.dof[2] > 0
    assert list(best.status) == [0, 0, 0, Status.TOO_FEW_POINTS]


def test_under_jit_with_gradients():
    y = noisy(X, X**2, np.nan * X, noise=0.1)[0][::EACH]

    def loss(y):
        best = select([fit_line(X, y), fit_polynomial(X, y, 2)]).filled(0.0)
        return best.predict(2.0).sum(), best

    gradient, best = jax.jit(jax.grad(loss, has_aux=True))(y)
    assert list(best.index[:2]) == [0, 1]
    for row, k in ((0, 2), (1, 3)):
        assert_allclose(
            gradient[row], np.vander([2], k)[0] @ np.linalg.pinv(np.vander(X, k)), atol=1e-6
        )
    assert not gradient[2].any()


def test_subsets_of_predictors():
    predictors = np.random.default_rng(1).normal(size=(256, 2))
    y = noisy(predictors[:, 0], predictors.sum(axis=1), noise=0.1)[0][::EACH]
    best = select([fit_regression(predictors[:, :p], y) for p in (1, 2)])
    assert_allclose(best.coefficients, [[1, np.nan], [1, 1]], atol=0.03)
    with pytest.raises(TypeError, match="different variables"):
        best.predict(predictors)


def test_fits_must_be_alike():
    y = noisy(X, X**2, X, noise=0.1)[0]
    line = fit_line(X, y)
    for other, message in (
        (fit_line(X, y, loss="huber"), "losses"),
        (line[:3], "shapes"),
        (line.params, "results of fit_"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            select([line, other])
    with pytest.raises(ValueError, match="criterion"):
        select([line], criterion="r2")
    y[0, 0] = np.nan
    assert list(select([line, fit_line(X, y)]).status[:2]) == [Status.INVALID_INPUT, Status.OK]

"""Sums of exponentials within bounds, and fitted to counts."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import sm
from scipy.optimize import least_squares

from jaxfit import Status, fit_exponentials
from jaxfit.batch.kernel import Curve
from jaxfit.models.exponentials.constrained import Constrained
from jaxfit.models.exponentials.terms import Terms
from jaxfit.models.pointwise import Basis

T = np.linspace(0, 4, 60)


def test_bounds_equal_scipy():
    rng = np.random.default_rng(0)
    y = 2 * np.exp(-5 * T) + np.exp(-T / 2) - 0.1 + 0.005 * rng.normal(size=(6, 60))
    fastest = np.array([-np.inf, -10, -4, -3, -4.5, -2.5])
    bounds = {"rates": (fastest, 0), "amplitudes": (0, None), "offset": (0, None)}
    fit = fit_exponentials(T, y, 2, offset=True, bounds=bounds)
    assert fit.ok.all()
    for i in range(6):
        limits = [0, 0, fastest[i], fastest[i], 0], [np.inf, np.inf, 0, 0, np.inf]
        expected = least_squares(
            lambda p, i=i: np.exp(np.outer(T, p[2:4])) @ p[:2] + p[4] - y[i],
            [2, 1, -2.4, -0.5, 0.1],
            "3-point",
            limits,
            **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
        )
        assert_allclose(fit.params[i], expected.x, atol=1e-6)
        assert_array_equal(np.isnan(fit.stderr[i]), np.isclose(expected.x, limits[0]))


def test_photon_counts():
    rng = np.random.default_rng(0)
    mean = 20 * np.exp(-1.5 * T)
    counts = rng.poisson(mean, (1000, 60))
    counts[-1] = 0
    fit = fit_exponentials(T, counts, 1, loss="poisson")
    assert list(fit.status[-2:]) == [Status.OK, Status.SINGULAR]
    glm = sm.GLM(counts[0], np.vander(T, 2), sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(fit.params[0], [np.exp(glm.params[1]), glm.params[0]], rtol=1e-7)
    assert_allclose(fit.stderr[0], [fit.params[0, 0] * glm.bse[1], glm.bse[0]], rtol=1e-5)

    lower, upper = fit[:-1].interval(T, kind="prediction")
    new = rng.poisson(mean, lower.shape)
    assert ((lower <= new) & (new <= upper)).mean(axis=0).min() >= 0.95


@pytest.mark.slow
def test_an_amplitude_of_zero_is_never_ok():
    counts = np.random.default_rng(0).poisson(4 * np.exp(-1.5 * T) + 0.5, (100, 60))
    bounds = {"amplitudes": (0, 100), "rates": (-10, -0.1), "offset": (0, 10)}
    fit = fit_exponentials(T, counts, 2, offset=True, loss="poisson", bounds=bounds)
    has_zero = (fit.amplitudes == 0).any(axis=1)
    assert has_zero.any()
    assert not fit.ok[has_zero].any()
    assert (fit.amplitudes[fit.ok] > 1e-6).all()


def test_a_pickled_curve_without_anchors_still_evaluates():
    kernel = Constrained(True, None, None, Terms(1, offset=True))
    curve = Curve(jnp.array([2.0, -0.5, 1.0]), Basis(jnp.array(3.0), None))
    assert_allclose(kernel.evaluate(curve, jnp.array([3.0, 5.0]), 0), [3, 1 + 2 / np.e], rtol=1e-6)
    assert_allclose(kernel.parameters(curve, jnp.array(1.0)), [2 * np.e, -0.5, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"offset": (0, 1)}}, "takes only 'amplitudes', 'rates'"),
        ({"bounds": {"rates": 0}}, "pair"),
        ({"bounds": {"rates": (None, 0)}, "method": "integral"}, "refined"),
        ({"loss": "huber", "method": "integral"}, "refined"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_exponentials(T, T, 1, **options)

"""A parameter that the curve does not depend on is undetermined, on a bound or not."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_curve, fit_exponentials

X = np.linspace(0, 10, 60)


def gaussian(x, height, center, width, offset, exp=jnp.exp):
    return height * exp(-(((x - center) / width) ** 2) / 2) + offset


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_peak_of_zero_height_is_never_ok(dtype):
    rng = np.random.default_rng(0)
    truth = rng.uniform([1, 3, 0.3, 0.5], [5, 7, 1, 2], (400, 4))
    y = gaussian(X, *truth.T[..., None], exp=np.exp) + 0.05 * rng.normal(size=(400, 60))
    # No peak of positive height improves on the mean of a constant.
    y[0] = 1
    start = truth * 3 ** rng.uniform(-1, 1, truth.shape)
    bounds = {"height": (0, None), "center": (0, 10), "width": (0.1, 5)}
    fit = fit_curve(gaussian, X.astype(dtype), y.astype(dtype), start.astype(dtype), bounds=bounds)
    assert (fit.values["height"][fit.ok] > 0).all()
    assert fit.ok.mean() > 0.4
    assert not fit.ok[0]


@pytest.mark.slow
def test_a_poisson_term_of_zero_amplitude_is_never_ok():
    counts = np.random.default_rng(0).poisson(5 * np.exp(-X) + 1, (200, 60))
    bounds = {"amplitudes": (0, 100), "rates": (-5, -0.1), "offset": (0, 10)}
    fit = fit_exponentials(X, counts, 2, offset=True, loss="poisson", bounds=bounds)
    assert (fit.params[fit.ok, :2] > 0).all()
    assert (fit.status == Status.SINGULAR).any()


def test_a_redundant_parameter_on_a_bound_is_undetermined():
    """Only a + b is determined, unless equal bounds fix a, or both bounds are active."""
    lower, upper = np.array([0, 1, 0]), np.array([5, 1, 0.5])
    y = np.tile(2 * X + 1 + 0.01 * np.random.default_rng(0).normal(size=60), (3, 1))
    bounds = {"a": (lower, upper), "b": (None, np.array([np.inf, np.inf, 1]))}
    fit = fit_curve(lambda x, b, a, c: (a + b) * x + c, X, y, [2.5, 0, 0], bounds=bounds)
    slope, intercept = np.polyfit(X, y[0], 1)
    assert_array_equal(fit.status, [Status.SINGULAR, Status.OK, Status.OK])
    expected = [
        [np.nan, np.nan, intercept],
        [slope - 1, 1, intercept],
        [1, 0.5, np.mean(y[0] - 1.5 * X)],
    ]
    assert_allclose(fit.params, expected, rtol=1e-7)

"""Starts on saddle points and bounds, and the convergence of poorly determined fits."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit

from jaxfit import fit_curve

pytestmark = pytest.mark.slow

X = np.linspace(0, 20, 60)
NOISE = np.random.default_rng(0).normal(size=60)


def diffusion(x, coefficient, offset, xp=jnp):
    return xp.sqrt(4 * coefficient * x) + offset


def hyperbola(x, a, b, xp=jnp):
    return xp.sqrt(a**2 + (b * x) ** 2)


def sine(x, offset, amplitude, phase, xp=jnp):
    return offset + amplitude * xp.sin(x + phase)


def gaussian(x, height, center, width, offset):
    return height * jnp.exp(-(((x - center) / width) ** 2) / 2) + offset


def find_optimum(model, y, truth):
    return curve_fit(lambda x, *params: model(x, *params, xp=np), X, y, truth)[0]


def test_a_bound_with_an_infinite_derivative():
    """The first series starts on the bound, and the second has its optimum there."""
    y = np.stack([diffusion(X, 3, 0.6, np), 1 - X / 20]) + 0.02 * NOISE
    fit = fit_curve(diffusion, X, y, [np.array([0, 1]), 0], bounds={"coefficient": (0, None)})
    assert fit.ok.all()
    assert_allclose(fit.params, [find_optimum(diffusion, y[0], [3, 0.6]), [0, y[1].mean()]], 1e-6)
    assert_array_equal(fit.predict(0.0, derivative=1)[0], np.inf)


def test_a_start_on_a_saddle_point():
    sizes = np.array([1, 1e-4, 1e4])[:, None]
    y = hyperbola(X, 3, 0.6, np) + 0.02 * NOISE
    fit = fit_curve(hyperbola, X.astype("f4"), (sizes * y).astype("f4"), [0, sizes[:, 0]])
    assert fit.ok.all()
    assert_allclose(fit.params, sizes * find_optimum(hyperbola, y, [3, 0.6]), rtol=1e-5)


def test_an_amplitude_that_reaches_zero():
    truths = [(1, 2, phase) for phase in (2.5, 3, 4, 5, 6)]
    y = np.stack([sine(X, *truth, np) + 0.05 * NOISE for truth in truths])
    fit = fit_curve(sine, X, y, [1, 1, 0], bounds={"amplitude": (0, 5), "phase": (0, 2 * np.pi)})
    expected = [find_optimum(sine, row, truth) for row, truth in zip(y, truths, strict=True)]
    assert fit.ok.all()
    assert_allclose(fit.params, expected, rtol=1e-6)


def linearize_poisson_peak(x, y, params):
    """The standard errors at `params`, and the distance to the optimum in standard errors."""
    height, center, width, offset = np.asarray(params, float).T[..., None]
    z = (x - center) / width
    shape = np.exp(-(z**2) / 2)
    slope, mean = height * shape * z / width, height * shape + offset
    columns = np.stack([shape, slope, slope * z, np.ones_like(z)], axis=-1)
    q, r = np.linalg.qr(columns / np.sqrt(mean)[..., None])
    distance = np.linalg.norm(np.einsum("snk,sn->sk", q, (y - mean) / np.sqrt(mean)), axis=1)
    return np.linalg.norm(np.linalg.inv(r), axis=2), distance


def test_standard_errors_of_poorly_determined_peaks_belong_to_the_reported_params():
    """Three clusters of x hardly determine four parameters, so a short step changes the errors."""
    rng = np.random.default_rng(0)
    x = (np.repeat([0, 0.33, 0.67], 16) + 0.02 * rng.random((2000, 48))).astype("f4")
    y = 25 * np.exp(-(((x - 0.4) / 0.25) ** 2) / 2) + 5 + 0.01 * rng.normal(size=x.shape)
    y = y.astype("f4")
    fit = fit_curve(gaussian, x, y, [20, 0.42, 0.3, 7], loss="poisson")
    stderr, _ = linearize_poisson_peak(x[fit.ok], y[fit.ok], fit.params[fit.ok])
    assert fit.ok.mean() > 0.9
    assert_allclose(fit.stderr[fit.ok], stderr, rtol=0.02)


def test_oscillating_steps_do_not_count_as_convergence():
    """Far from x = 0 the cost is too coarse to compare steps, and large residuals slow them."""
    x = 1e7 + np.linspace(0, 1, 24)
    mean = 2 * np.exp(-(((x - 1e7 - 0.5) / 0.2) ** 2) / 2) + 3
    y = np.random.default_rng(0).poisson(mean, (500, 24))
    fit = fit_curve(gaussian, x, y, [2, 1e7 + 0.5, 0.2, 3], loss="poisson", max_steps=200)
    is_regular = fit.ok & (np.abs(fit.values["width"]) > 0.05) & (fit.predict(x).min(axis=1) > 0.1)
    _, distance = linearize_poisson_peak(x, y[is_regular], fit.params[is_regular])
    assert is_regular.mean() > 0.5
    assert distance.max() < 2e-6

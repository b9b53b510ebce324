"""The search for free pieces."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from piecewise_reference import brute_force

from jaxfit import Status, fit_piecewise


def test_a_step_with_a_gap():
    """In a batch like that of the published breaks, whose compilation it shares."""
    y = np.repeat([0.0, 4.0], [43, 60])
    y[70] = np.nan
    fit = fit_piecewise([np.arange(100), np.arange(103)], [y[:100], y], 2, degree=0, min_size=15)[1]
    assert_array_equal(fit.breaks, [43])
    assert_array_equal(fit.params, [0, 4, 43])
    assert np.isnan(fit.break_stderr).all()
    assert fit.dof == 99


@pytest.mark.parametrize(("segments", "degree", "min_size"), [(4, 0, 2), (4, 1, 2), (3, 3, 4)])
def test_equals_brute_force(segments, degree, min_size):
    """Unsorted, with repeats and gaps; then on timestamps, a level of 1e8 and a steep trend."""
    rng = np.random.default_rng(degree)
    x = rng.integers(0, 60, (12, 24)).astype(float)
    y, weights = rng.normal(size=x.shape), rng.uniform(0.2, 5, x.shape)
    y[:, 3] = np.nan
    y[4:] += 1e8 + 1e5 * min(degree, 1) * x[4:]
    y[8:] += 1e7 * (x[8:] >= 30)
    x[4:] = 1_700_000_000 + 60 * x[4:]
    options = {"degree": degree, "join": "free", "min_size": min_size, "weights": weights}
    fit = fit_piecewise(x, y, segments, **options)
    assert fit.ok.all()
    for i, used in enumerate(~np.isnan(y)):
        one = x[i, used], y[i, used], weights[i, used]
        breaks, sse = brute_force(*one, segments, degree, min_size)
        assert_array_equal(fit.breaks[i], breaks)
        assert_allclose(fit.sse[i], sse, rtol=1e-6)
    charge = fit.bic - fit.aic + 2 * (fit.count - fit.dof)
    assert_allclose(charge / np.log(23), segments * (degree + 1) + 2 * (segments - 1))

    # There are samples enough, but too few distinct x.
    x[0] = np.arange(24) % (segments * min_size - 1)
    assert fit_piecewise(x, y, segments, **options).status[0] == Status.TOO_FEW_POINTS


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
def test_published_breaks(data, count):
    published = json.loads((data / "published.json").read_text())
    names = "nile", "realint"
    y = [np.loadtxt(data / f"{name}.csv", delimiter=",", skiprows=1)[:, -1] for name in names]
    fit = fit_piecewise([np.arange(len(row)) for row in y], y, count + 1, degree=0, min_size=15)
    for i, (name, rounding) in enumerate(zip(names, (0.5, 0.05), strict=True)):
        assert_array_equal(fit.breaks[i], published[name]["breaks"][str(count)])
        assert_allclose(fit.sse[i], published[name]["rss"][count], atol=rounding)


def test_a_long_series_is_refined_to_the_sample():
    """A tall step inside a coarse bin must not take the break that a faint one needs."""
    x = np.arange(50_000)
    noise = np.random.default_rng(0).normal(size=len(x))
    y = noise + 1000 * (x >= 12_347) + 0.3 * (x >= 33_333)
    fit = fit_piecewise(x, y, 3, degree=0)
    rest = y[12_347:] - y[12_347:].mean()
    sizes = np.arange(1, len(rest))
    gains = np.cumsum(rest)[:-1] ** 2 / (sizes * sizes[::-1])
    assert_array_equal(fit.breaks, [12_347, 12_347 + sizes[gains.argmax()]])


def test_a_discrete_break_has_no_gradient_but_its_pieces_do():
    x, y = np.arange(8, dtype=np.float32), np.float32([1, 2, 1, 7, 8, 7, 8, 9])

    def results(x, y):
        fit = fit_piecewise(x, y, 2, degree=0)
        return fit.params, fit.breaks

    params, breaks = jax.jit(jax.jacrev(results, (0, 1)))(x, y)
    assert_allclose(params[1], [(x < 3) / 3, (x >= 3) / 5, 0 * x], atol=1e-6)
    assert not np.any([params[0][2], *breaks[0], *breaks[1]])

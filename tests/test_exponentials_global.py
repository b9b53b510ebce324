"""An OK fit of exponentials is the best of all rates, also where the model is misspecified."""

import itertools

import jax
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose
from scipy.special import xlogy

from jaxfit import fit_exponentials
from jaxfit.models.exponentials import kernel

X = np.linspace(0, 10, 60)


def build_rate_grid(size, fastest=50):
    """`size` is even, so no rate is 0."""
    return 0.2 * np.sinh(np.linspace(-1, 1, size) * np.arcsinh(fastest / 0.2))


def build_curves(x, rates):
    """exp(rate·x) for each rate, scaled to a largest value of 1."""
    return np.exp(rates[:, None] * (x - np.where(rates > 0, x.max(), x.min())[:, None]))


def find_lowest_sse(x, y, weights, rates, term_count, offset):
    """For each row of `y`, over every combination of `rates`. All rows share x and `weights`."""
    y, lowest = y * np.sqrt(weights), np.inf
    for curves in itertools.combinations(build_curves(x, rates), term_count):
        design = np.stack([*curves, *[np.ones_like(x)] * offset]) * np.sqrt(weights)
        basis, _ = np.linalg.qr(design.T)
        lowest = np.minimum(lowest, np.sum(y**2, axis=1) - np.sum((y @ basis) ** 2, axis=1))
    return lowest


def draw_misspecified(x, count):
    """`count` decays on x in [0, 10] with each of seven departures from the model."""
    rng = np.random.default_rng(0)

    def draw_uniform(low, high):
        return rng.uniform(low, high, (count, 1))

    decay, size = 3 * np.exp(-draw_uniform(1, 5) * x), draw_uniform(0.2, 2)
    noisy = decay + 0.05 * rng.normal(size=decay.shape)
    return np.vstack(
        [
            noisy + size * x / 10,
            noisy + size * (x > draw_uniform(1, 9)),
            noisy + size * np.exp(-draw_uniform(0.05, 0.5) * x),
            noisy + size * np.sin(draw_uniform(0.3, 10) * x + draw_uniform(0, 6)),
            np.round(noisy + size / 4),
            rng.poisson(decay + size / 4),
            decay + size / 2 * rng.normal(size=decay.shape),
        ]
    )


def assert_ok_fits_are_optimal(ok, costs, lowest_costs, min_ok_fraction):
    ok = np.asarray(ok)
    assert ok.mean() >= min_ok_fraction
    assert list(np.flatnonzero(ok & (np.asarray(costs) > 1.001 * lowest_costs))) == []


def test_one_term_and_offset():
    y = draw_misspecified(X, 300)
    fit = fit_exponentials(X, y, 1, offset=True)
    lowest = find_lowest_sse(X, y, np.ones(60), build_rate_grid(400), 1, offset=True)
    assert_ok_fits_are_optimal(fit.ok, fit.sse, lowest, 0.6)


@pytest.mark.slow
def test_unsorted_weighted_float32_with_gaps_under_jit():
    rng = np.random.default_rng(1)
    x = np.append(0, rng.uniform(0, 10, 59)).astype(np.float32).astype(float)
    y, weights, used = draw_misspecified(x, 200), rng.uniform(0.3, 3, 60), (x < 4) | (x > 6)
    fit = quick_jit(lambda y: fit_exponentials(x, y, 1, weights=weights))(np.where(used, y, np.nan))
    rates = build_rate_grid(400, fastest=500)
    lowest = find_lowest_sse(x[used], y[:, used], weights[used], rates, 1, offset=False)
    assert fit.sse.dtype == np.float32
    assert_ok_fits_are_optimal(fit.ok, fit.sse, lowest, 0.5)


@pytest.mark.slow
def test_two_terms():
    y = draw_misspecified(X, 100) + np.exp(-X / 3)
    y[::2, -1] += np.linspace(-1, 1, len(y) // 2)
    fit = fit_exponentials(X, y, 2)
    lowest = find_lowest_sse(X, y, np.ones(60), build_rate_grid(100), 2, offset=False)
    assert_ok_fits_are_optimal(fit.ok, fit.sse, lowest, 0.3)


@pytest.mark.slow
def test_counts():
    counts = np.random.default_rng(2).poisson(5 * np.abs(draw_misspecified(X, 40)))
    fit = fit_exponentials(X, counts, 1, offset=True, loss="poisson")

    def compute_deviance(mean):
        return 2 * np.sum(xlogy(counts, counts) - xlogy(counts, mean) - counts + mean, axis=-1)

    lowest = np.inf
    for curve in build_curves(X, build_rate_grid(80)):
        # Every nonnegative mean is a mixture of these two densities. EM finds their weights.
        components = np.stack([curve - curve.min(), curve.max() - curve])
        components /= components.sum(axis=1, keepdims=True)
        mixture = np.ones((len(counts), 2))
        for _ in range(50):
            mixture *= (counts / np.maximum(mixture @ components, 1e-300)) @ components.T
        lowest = np.minimum(lowest, compute_deviance(mixture @ components))
    deviance = compute_deviance(np.maximum(fit.predict(X), 1e-300))
    assert_ok_fits_are_optimal(fit.ok, deviance, lowest, 0.6)


@pytest.mark.slow
@pytest.mark.parametrize("distance", [0, 10, 95])
@pytest.mark.parametrize(
    ("amplitude_bounds", "rate_bounds"),
    [((0, np.inf), (-3, 0)), ((-1, 2), (-np.inf, np.inf)), ((0.5, 1e9), (-np.inf, 1))],
)
def test_bounds_apply_at_a_distant_origin(distance, amplitude_bounds, rate_bounds):
    x, y = X + distance, draw_misspecified(X, 15)
    bounds = {"amplitudes": amplitude_bounds, "rates": rate_bounds}
    fit = fit_exponentials(x, y, 1, offset=True, bounds=bounds)
    assert (fit.origin == 0).all()
    amplitudes, rates = fit.amplitudes[fit.ok], fit.rates[fit.ok]
    assert ((amplitudes >= amplitude_bounds[0]) & (amplitudes <= amplitude_bounds[1])).all()
    assert_allclose(
        amplitudes * np.exp(rates * x) + fit.offset[fit.ok, None], fit.predict(x)[fit.ok], atol=1e-8
    )

    grid = np.unique(np.clip(build_rate_grid(1000, fastest=3), *rate_bounds))
    grid = grid[grid != 0]
    curves, y = np.exp(np.outer(grid, x)), y - y.mean(axis=1, keepdims=True)
    curves -= curves.mean(axis=1, keepdims=True)
    moments, squares = y @ curves.T, np.sum(curves**2, axis=1)
    best = np.clip(moments / squares, *amplitude_bounds)
    lowest = np.sum(y**2, axis=1) + np.min(best * (best * squares - 2 * moments), axis=1)
    assert_ok_fits_are_optimal(fit.ok, fit.sse, lowest, 0.4)


@pytest.mark.slow
def test_gradient_with_an_amplitude_on_its_bound_at_a_distant_origin():
    x = X + 20
    y = 3 * np.exp(-0.2 * X) + 0.01 * np.random.default_rng(3).normal(size=(2, 60))

    def sum_rates(y, upper):
        fit = fit_exponentials(x, y, 1, bounds={"amplitudes": (0, upper)})
        return fit.rates.sum(), fit.params

    upper = np.array([100.0, 1000.0])
    (by_y, by_upper), params = quick_jit(jax.grad(sum_rates, (0, 1), has_aux=True))(y, upper)
    assert params[0, 0] == 100
    assert_allclose(params[1], [3 * np.exp(4), -0.2], rtol=0.03)
    # On the bound, the rate solves Σ (y - f)·x·f = 0, where f = upper·exp(rate·x).
    curve = 100 * np.exp(float(params[0, 1]) * x)
    curvature = np.sum(x**2 * curve * (2 * curve - y[0]))
    assert_allclose(by_y[0], x * curve / curvature, rtol=1e-3)
    expected = np.sum(x * curve * (y[0] - 2 * curve)) / curvature / 100
    assert_allclose(by_upper, [expected, 0], rtol=1e-3)


@pytest.mark.slow
def test_well_specified_series_skip_the_search(monkeypatch):
    def fail_search(*_):
        raise AssertionError("search_rates was traced")

    monkeypatch.setattr(kernel, "search_rates", fail_search)
    x = np.linspace(0, 10, 1024)
    y = np.exp(-x) + 0.15 * np.random.default_rng(4).normal(size=(50, 1024))
    # No other test has this `max_steps`, so each stage that runs is traced here.
    assert fit_exponentials(x, y, 1, max_steps=97).ok.all()

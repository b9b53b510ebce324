"""Searched breaks against exhaustive references."""

import numpy as np
import piecewise_exhaustive as exhaustive
import piecewise_reference as reference
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_piecewise


def fit_batch(x, y, segments, **options):
    """With the shapes and options of `test_piecewise_joined`, to share its compiled code."""
    x, y = (np.resize(a, (12, a.shape[-1])) for a in (x, y))
    return fit_piecewise(x, y, segments, origin="first", **options)


def make_cases(cases, n):
    return np.stack([exhaustive.make_series(kind, seed, n) for kind, seed in cases], axis=1)


def test_the_reference_for_two_lines_equals_hudsons_method():
    for x, y in zip(*exhaustive.make_batch(2, 30), strict=True):
        kink = reference.best_kink(x, y, np.ones(30))
        expected = reference.solve(x, y, np.ones(30), kink, 1, "continuous")[1]
        assert_allclose(exhaustive.compute_lines_optimum(x, y, 2, 2 * expected), expected)


def test_three_lines_are_optimal():
    x, y = exhaustive.make_batch(40, 256)
    y[::7, 100:110] = y[::9, -3:] = np.nan
    fit = fit_piecewise(x, y, 3)
    assert fit.ok.all()
    optima = [
        exhaustive.compute_lines_optimum(u[keep], v[keep], 3, 1.01 * sse)
        for u, v, keep, sse in zip(x, y, ~np.isnan(y), fit.sse, strict=True)
    ]
    assert_allclose(fit.sse, optima, rtol=1e-7)


@pytest.mark.slow
def test_four_lines_find_a_spike_and_a_break_at_the_edge():
    x, y = make_cases([("noise", 17), ("noise", 18), ("quantised", 33)], 256)
    for u, v, sse in zip(x, y, fit_batch(x, y, 4).sse, strict=False):
        assert_allclose(sse, exhaustive.compute_lines_optimum(u, v, 4, 1.001 * sse), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "join"), [(2, "continuous"), (3, "smooth")])
def test_three_curves_are_as_good_as_an_exhaustive_grid(degree, join):
    for x, y in np.split(exhaustive.make_batch(12, 60), 5, axis=1):
        fit = fit_batch(x, y, 3, degree=degree, join=join)
        optima = [
            exhaustive.compute_curves_optimum(u, v, 3, degree, join)
            for u, v in zip(x, y, strict=True)
        ]
        assert fit.ok.all()
        assert np.max(fit.sse / optima) < 1.001


@pytest.mark.slow
def test_a_long_series_keeps_a_segment_shorter_than_a_bin():
    x = np.arange(24_000)
    for seed in range(4):
        y = exhaustive.make_pulse_series(seed, len(x))
        expected = exhaustive.compute_constants_optimum(y)
        assert_allclose(fit_piecewise(x, y, 3, degree=0).sse, expected, rtol=1e-10)


@pytest.mark.slow
def test_a_long_series_keeps_a_short_ramp_of_mean_zero():
    x = np.arange(30_000)
    y = np.random.default_rng(0).normal(size=len(x)) + x / 100
    y[12_344:12_350] += np.linspace(-12, 12, 6)
    assert_array_equal(fit_piecewise(x, y, 3, join="free").breaks, [12_344, 12_350])


@pytest.mark.slow
def test_a_float32_kink_is_found_above_a_large_offset():
    """At 2¹⁹ the kink is 16 units in the last place. Rounding alone must not make one."""
    x = np.linspace(0, 1, 100)
    offsets = np.geomspace(10, 2**19, 12)[:, None]
    y = np.vstack([offsets + 2 * abs(x - 0.5), offsets + 2 * x, offsets + x / 7])
    fit = fit_piecewise(x.astype(np.float32), y.astype(np.float32), 2)
    assert_array_equal(fit.status, [Status.OK] * 12 + [Status.SINGULAR] * 24)
    assert_allclose(fit.breaks[:12], 0.5, atol=0.01)

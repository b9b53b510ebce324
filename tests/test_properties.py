"""Hard series are right to what their conditioning allows, or are not OK.

Then comes the smallest case of each kind of wrong answer that was found. Every batch has one
shape, so that each model compiles once. `benchmarks/hunt.py` runs them all.
"""

import numpy as np
import pytest
from hunt_cases import CASES, FEATURES, SAMPLES, distort, draw, gaussian
from hunt_reference import misses
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit
from jaxfit import Status

SERIES = 32
T = np.linspace(0, 1, SAMPLES)
NOISE = np.random.default_rng(0).normal(size=(2, SAMPLES))

# From a list, since Hypothesis mixes constants from the source into integers, which would make
# the examples change with every edit.
seeds = st.sampled_from(range(1000))
features = st.fixed_dictionaries(
    {}, optional={name: st.sampled_from(choices) for name, choices in FEATURES.items()}
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)


def fitted(case, batch):
    """Each series goes in twice, since a lone unfinished one would be compiled for apart."""
    return case.fit(batch.rows(np.arange(2 * len(batch.y)) // 2))[::2]


def assert_right(case, batch, fit):
    for name, ratios in misses(case, batch, fit, leeway=0.01).items():
        assert name == "status" or ratios.max() <= 1, f"{name} of series {ratios.argmax()}"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("cubic", "float32"),
        ("regression", "float32"),
        ("huber line", "float32"),
        ("decay", "float64"),
        ("peak", "float64"),
        ("steps", "float64"),
        ("spline", "float64"),
        ("kink", "float64"),
    ],
)
@pytest.mark.slow_for("kink-float64")
@seeded
@given(seeds, features)
def test_right_or_not_ok(name, dtype, seed, fixed):
    case, rng = CASES[name], np.random.default_rng(seed)
    batch = draw(case, rng, SERIES // 2, dtype, **fixed)
    assert_right(case, batch, fitted(case, batch))
    batch = distort(case, batch, rng)
    assert_right(case, batch, fitted(case, batch))


@pytest.mark.parametrize(
    ("name", "dtype"), [("cubic", "float32"), ("decay", "float64"), ("peak", "float64")]
)
@seeded
@given(seeds)
def test_neighbours_change_nothing(name, dtype, seed):
    case, rng = CASES[name], np.random.default_rng(seed)
    batch = draw(case, rng, SERIES, dtype)
    rows = rng.permutation(SERIES)[: SERIES // 2]
    fit, other = fitted(case, batch)[rows], fitted(case, batch.rows(rows))
    for field in ("status", "params", "stderr", "sse"):
        assert_array_equal(getattr(other, field), getattr(fit, field))


def test_routes_and_block_sizes_agree():
    case = CASES["cubic"]
    batch = draw(case, np.random.default_rng(0), 10 * SERIES, "float32")
    few = batch.rows(slice(SERIES))
    small, traced = case.fit(few), case.fit(batch, traced=True)
    assert np.isin(small.status, [Status.OK, Status.PRECISION_LOSS]).mean() > 0.9
    assert_right(case, batch, traced)
    assert_right(case, few, small)
    assert_array_equal(traced.status[:SERIES], small.status)


def fit(function, x, y, *arguments, dtype=np.float32, **options):
    x, y, weights = (a.astype(dtype) for a in np.broadcast_arrays(x, y, np.ones_like(NOISE)))
    return function(x, y, *arguments, weights=weights, **options)


def test_a_power_of_the_unit_of_x_is_out_of_range():
    y = 1e20 * ((T + 1) ** 3 + 0.01 * NOISE)
    plain, huge = (fit(jaxfit.fit_polynomial, unit * (T + 1), y, 3) for unit in (1, 1e15))
    assert_allclose(huge.params * 1e15 ** np.arange(3, -1, -1), plain.params, atol=1e17)
    assert_allclose(huge.stderr * 1e15 ** np.arange(3, -1, -1), plain.stderr, rtol=1e-3)


def test_partial_products_of_a_high_degree_are_out_of_range():
    case = CASES["degree 7"]
    batch = draw(case, np.random.default_rng(2), 2000, "float32").rows([105, 418, 854])
    fit = case.fit(batch)
    # y is below 1e-31, the coefficients overflow, and x is unresolved. The curves are still right.
    assert_array_equal(fit.status, Status.PRECISION_LOSS)
    assert np.isfinite(fit.params[::2]).all()
    assert_right(case, batch, fit)


@pytest.mark.parametrize(("seed", "row"), [(23, 1636), (24, 726)])
def test_intermediate_products_of_small_y_do_not_underflow(seed, row):
    case = CASES["cubic"]
    batch = draw(case, np.random.default_rng(seed), 2000, "float32").rows([row])
    fit = fitted(case, batch)
    assert fit.ok.all()
    assert_right(case, batch, fit)


def test_a_correction_holds_for_the_digits_that_it_was_taken_from():
    case = CASES["cubic"]
    batch = draw(case, np.random.default_rng(6), 2000, "float32").rows([336, 792])
    assert_right(case, batch, case.fit(batch))


def test_a_robust_fit_whose_slope_is_out_of_range():
    plain, tiny = (
        fit(jaxfit.fit_line, a * T, b * (T + 1 + 0.1 * NOISE**3), loss="huber")
        for a, b in ((1, 1), (1e15, 1e-30))
    )
    assert_allclose(tiny.params[:, 1] * 1e30, plain.params[:, 1], rtol=1e-3)


def fit_peak(x, y, *start):
    start = [np.full(2, float(value)) for value in start]
    return fit(lambda *a, **o: jaxfit.fit_curve(gaussian, *a, **o), x, y, start, dtype=float)


def test_a_peak_beyond_the_samples_is_not_ok():
    peak = fit_peak(T, 1 + 0.1 * NOISE, 1, 3.6, 0.1, 1)
    assert not peak.ok.any()
    assert np.isnan(peak.stderr).all()


def test_a_peak_among_timestamps_converges():
    x, y = 1.7e9 + 60 * T, np.exp(-50 * (T - 0.5) ** 2) + 1e-6 * NOISE
    peak = fit_peak(x, y, 0.8, 1.7e9 + 28, 7, 0.1)
    assert peak.ok.all()
    assert_allclose(peak.params - [1, 1.7e9 + 30, 6, 0], 0, atol=1e-4)


DRAWN = {
    "a last step that leads far away": ("peak", "float64", 0, [183, 765]),
    "a last step that errs to second order": ("peak", "float64", 0, [412]),
    "a curved valley": ("peak", "float64", 0, [232, 921, 1322, 1939]),
    "a height that runs away": ("peak", "float64", 0, [920]),
    "an offset that takes the digits": ("decay", "float64", 2, [991, 1326, 1847]),
    "a cost that is low by luck": ("decay", "float64", 2, [165]),
    "an amplitude and an offset that cancel": ("decay", "float64", 3, [1890]),
    "a pivot on the edge of the tolerance": ("regression", "float32", 0, [405, 1411]),
    "errors that have not settled": ("counted peak", "float32", 0, [218, 450, 673, 1872, 1908]),
    "a squared reciprocal that underflows": ("counted peak", "float32", 3, [480, 621, 1419]),
    "slow reweighting": ("huber line", "float64", 1, [46, 1647]),
}


@pytest.mark.parametrize(("name", "dtype", "seed", "rows"), DRAWN.values(), ids=DRAWN)
@pytest.mark.slow
def test_drawn_series(name, dtype, seed, rows):
    case = CASES[name]
    batch = draw(case, np.random.default_rng(seed), 2000, dtype).rows(rows)
    for check, ratios in misses(case, batch, fitted(case, batch), leeway=0.01).items():
        assert ratios.max() <= 1 or (check, name) == ("status", "regression"), check


@pytest.mark.slow
def test_counts_in_any_unit_and_from_any_origin():
    counts = np.random.default_rng(0).poisson([1000 * np.exp(-8 * T), 5 + 0 * T])
    plain, huge, early = (
        fit(jaxfit.fit_exponentials, x, counts, 1, loss="poisson", origin=0)
        for x in (T, 1e30 * T, T + 20)
    )
    for other in (plain, huge):
        assert_array_equal(other.status, [Status.OK, Status.UNRESOLVED])
    # The first amplitude is 1000·exp(160) at the origin.
    assert_array_equal(early.status, [Status.PRECISION_LOSS, Status.UNRESOLVED])
    assert_allclose(huge.stderr * [1, 1e30], plain.stderr, rtol=1e-3)
    assert_allclose(early.rates[0], plain.rates[0], rtol=1e-4)

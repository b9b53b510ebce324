"""The smallest case of each kind of wrong piecewise fit that `benchmarks/hunt.py` has found."""

import numpy as np
import pytest
from hunt_cases import CASES, SAMPLES, draw
from hunt_reference import misses
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_piecewise

T = np.linspace(0, 1, SAMPLES)


def fit(x, y, *segments, **options):
    """In float32, and with the arguments of the drawn series, so as to compile nothing more."""
    x, y = (np.array(a, np.float32) for a in np.broadcast_arrays(x, y))
    return fit_piecewise(x, y, *segments, weights=np.ones_like(y), origin="first", **options)


def assert_right(case, batch):
    found = case.fit(batch)
    for name, ratios in misses(case, batch, found, leeway=0.01).items():
        assert ratios.max() <= 1, f"{name} of series {ratios.argmax()}"
    return found


@pytest.mark.parametrize(
    ("name", "seed", "row"),
    [
        pytest.param("spline", 0, 1479, id="a spline that is nearly zero at its one sample"),
        pytest.param("spline", 12, 1683, id="splines that nearly repeat the ones before"),
        pytest.param("spline", 5, 129, id="wide weights that need a second correction"),
        pytest.param("spline", 11, 1689, id="a first answer too large to correct exactly"),
        pytest.param("two kinks", 0, 155, id="a break nearer to a sample than the least float"),
    ],
)
@pytest.mark.slow
def test_drawn_series(name, seed, row):
    batch = draw(CASES[name], np.random.default_rng(seed), 2000, "float32").rows([row] * 8)
    found = assert_right(CASES[name], batch)
    # With x near 1e-30, the coefficients of u² overflow.
    expected = Status.PRECISION_LOSS if np.isinf(found.params).any() else Status.OK
    assert (found.status == expected).all()


@pytest.mark.parametrize("layout", ["clusters", "geometric", "repeats"])
def test_a_search_is_not_blurred_by_uneven_x_and_weights(layout):
    case, plain = CASES["two kinks"], {"y_offset": "none", "gaps": "none", "noise": 1e-3}
    batch = draw(case, np.random.default_rng(0), 40, "float32", layout=layout, decades=3, **plain)
    assert assert_right(case, batch).ok.mean() > 0.8


def test_a_spline_that_is_zero_at_every_sample_is_singular():
    """With no sample between the breaks, either outer piece needs more than one."""
    x = np.where(T < 1, 0.3 * T, 1)
    breaks = np.linspace([0.35, 0.6], [0.5, 0.9], 20, dtype=np.float32)
    found = fit(x, np.tile(np.sin(5 * x), (20, 1)), degree=2, join="smooth", breaks=breaks)
    assert_array_equal(found.status, Status.SINGULAR)


def test_the_unit_of_x_does_not_matter_to_a_search():
    units = np.logspace([0], [60], 7) / 1e30
    noise = 0.02 * np.random.default_rng(0).normal(size=SAMPLES)
    found = fit(units * T, np.interp(T, [0, 0.3, 0.7, 1], [0, 1, -1, 0]) + noise, 3)
    assert found.ok.all()
    for field, rtol in ((found.breaks, 1e-4), (found.break_stderr, 1e-3)):
        assert_allclose(field / units, np.broadcast_to(field[3], field.shape), rtol=rtol)

"""What every model promises."""

import pickle
from functools import partial

import chex
import jax
import numpy as np
import pytest
from contract import MODELS, SAMPLES, SERIES, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from optional import cloudpickle

from jaxfit import Status

pytestmark = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


def assert_same(model, a, b):
    for field in ("params", "stderr", "sse", "r2"):
        assert_allclose(getattr(a, field), getattr(b, field), rtol=10 * model.rtol, err_msg=field)
    assert_array_equal(a.count, b.count)
    assert_array_equal(a.status, b.status)


def spoiled(model):
    """Data whose series 1 is empty, 2 holds an infinity and 3 has one x; 0 and 4 are good."""
    x, y, weights = model.data()
    y[1], y[2, 3], x[3] = np.nan, np.inf, 1.5
    y[0, 5] = np.nan
    return x, y, weights


@pytest.mark.parametrize("shared", [False, True], ids=["own x", "shared x"])
def test_matches_reference(model, shared):
    x, y, weights = model.data(shared)
    fit = model.fit(x, y, weights=weights[0] if shared else weights)
    assert fit.ok.all()
    predicted, residuals = fit.predict(x), fit.residuals(x, y)
    for i in range(SERIES):
        row = x if shared else x[i]
        expected = model.reference(row, y[i], weights[0 if shared else i])
        for field, value in expected.items():
            actual = getattr(fit, field)[i]
            assert_allclose(actual, value, rtol=model.rtol, atol=model.rtol * abs(value).max())
        curve = model.curve(row, expected["params"])
        assert_allclose(predicted[i], curve, atol=10 * model.rtol)
        assert_allclose(residuals[i], y[i] - curve, atol=10 * model.rtol)


def test_x64_setting_changes_nothing(model):
    x, y, weights = model.data()
    off = model.fit(x, y, weights=weights)
    assert not jax.enable_x64.value
    with jax.enable_x64(True):
        on = model.fit(x, y, weights=weights)
    assert off.params.dtype == np.float64
    assert_array_equal(off.params, on.params)


@pytest.mark.slow_for("exponentials", "spline", "kink")
def test_batch_equals_single_fits(model):
    x, y, weights = spoiled(model)
    fit = model.fit(x, y, weights=weights)
    for i in range(SERIES):
        assert_same(model, fit[i], model.fit(x[i], y[i], weights=weights[i]))


def test_failures_stay_in_their_series(model):
    x, y, weights = spoiled(model)
    fit = model.fit(x, y, weights=weights)
    assert list(fit.status[[0, 1, 2, 4]]) == [0, Status.TOO_FEW_POINTS, Status.INVALID_INPUT, 0]
    assert not fit.ok[3]
    assert list(fit.count[:2]) == [SAMPLES - 1, 0]
    for field in (fit.params, fit.sse, fit.aic, fit.predict(x)):
        assert np.isnan(field[1:3]).all()
    assert np.isnan(fit.stderr[1:4]).all()
    x, y, weights = model.data()
    assert_array_equal(fit.params[4], model.fit(x, y, weights=weights).params[4])


def test_gaps_equal_deletion(model):
    x, y, weights = model.data()
    keep = np.ones(y.shape, bool)
    keep[:, [2, 7, 11, 20]] = False
    deleted = model.fit(x[:, keep[0]], y[:, keep[0]], weights=weights[:, keep[0]])
    assert_same(model, model.fit(x, np.ma.masked_array(y, ~keep), weights=weights), deleted)
    x[:, 2], y[:, 7], weights[:, 11], weights[:, 20] = np.nan, np.nan, np.nan, 0
    y[:, [2, 11, 20]] = np.inf
    assert_same(model, model.fit(x, y, weights=weights), deleted)


def test_order_of_samples_does_not_matter(model):
    x, y, weights = model.data()
    order = np.random.default_rng(1).permutation(SAMPLES)
    shuffled = model.fit(x[:, order], y[:, order], weights=weights[:, order])
    assert_same(model, shuffled, model.fit(x, y, weights=weights))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e20), (1e12, 1e-25)])
def test_units_do_not_matter(model, x_unit, y_unit):
    x, y, weights = model.data()
    plain = model.fit(x, y, weights=weights)
    scaled = model.fit(x * x_unit, y * y_unit, weights=weights * 1e30)
    assert scaled.ok.all()
    assert_allclose(scaled.predict(x * x_unit) / y_unit, plain.predict(x), atol=10 * model.rtol)
    assert_allclose(scaled.r2, plain.r2, rtol=model.rtol)
    assert_allclose(
        scaled.params / scaled.stderr, plain.params / plain.stderr, rtol=1e3 * model.rtol
    )


@pytest.mark.slow_for("exponentials", "kink", "spline", "sextic", "regression")
def test_jit_and_vmap_agree_with_the_host_in_float32(model):
    x, y, weights = (a.astype(np.float32) for a in spoiled(model))
    expected = model.fit(x.astype(float), y.astype(float), weights=weights.astype(float))
    chex.clear_trace_counter()
    one = chex.assert_max_traces(lambda x, y, weights: model.fit(x, y, weights=weights), n=1)
    mapped = quick_jit(jax.vmap(one))
    for fit in (mapped(x, y, weights), mapped(x, y, weights), model.fit(x, y, weights=weights)):
        assert fit.params.dtype == np.float32
        assert_array_equal(fit.ok, expected.ok)
        good = expected.ok
        assert (abs(np.asarray(fit.params) - expected.params) < 0.01 * expected.stderr)[good].all()
        assert_allclose(np.asarray(fit.stderr)[good], expected.stderr[good], rtol=2e-3)


def test_a_repeat_call_does_not_compile(model, caplog):
    x, y, weights = model.data()
    model.fit(x, y, weights=weights)
    with jax.log_compiles():
        assert model.fit(x[1:, 1:], y[1:, 1:], weights=weights[1:, 1:]).ok.all()
    assert "Compiling" not in caplog.text


@pytest.mark.usefixtures("x64")
@pytest.mark.slow_for("kink", "spline", "cubic", "sextic")
def test_derivatives_match_finite_differences(model):
    """With a shared x and dead series, whose NaN must reach no gradient."""
    x, y, weights = model.data(shared=True)
    y[0, 5], y[1], y[2, 3] = np.nan, np.nan, np.inf
    rng = np.random.default_rng(2)
    point = x, y, weights
    direction = tuple(0.1 * rng.normal(size=a.shape) for a in point)

    def loss(x, y, weights):
        fit = model.fit(x, y, weights=weights).filled(0.0)
        fields = fit.params, fit.stderr, fit.r2, fit.rmse, fit.aic / 10, fit.predict(x)
        return sum((field**2).sum() for field in fields)

    def along(t):
        x, y, weights = (a + t * d for a, d in zip(point, direction, strict=True))
        return loss(np.stack([x] * SERIES), y, weights)

    h = 1e-4
    values = np.array([along(t * h) for t in (-2, -1, 0, 1, 2)])
    first = values @ [1, -8, 0, 8, -1] / (12 * h)
    second = values @ [-1, 16, -30, 16, -1] / (12 * h**2)

    both = quick_jit(partial(jax.jvp, jax.value_and_grad(loss, (0, 1, 2))))
    (_, gradient), (forward, curvature) = both(point, direction)

    def component(tree):
        return sum(np.vdot(a, d) for a, d in zip(tree, direction, strict=True))

    assert_allclose([forward, component(gradient)], first, rtol=1e-5)
    assert_allclose(component(curvature), second, rtol=2e-3)
    assert not gradient[1][1:3].any()
    assert gradient[1][0, 5] == 0


def test_result_is_a_pytree_without_the_data(model):
    x, y, weights = model.data()
    fit = model.fit(x, y, weights=weights)
    for leaf in jax.tree.leaves(fit):
        assert leaf.shape[0] == SERIES
        assert SAMPLES not in leaf.shape
    assert_same(model, pickle.loads(cloudpickle.dumps(fit)), fit)
    _, errors = jax.lax.scan(lambda _, one: (None, one.stderr), None, fit)
    assert_allclose(errors, fit.stderr, rtol=1e-5)
    assert_allclose(jax.vmap(lambda one: one.r2)(fit), fit.r2, rtol=1e-5)

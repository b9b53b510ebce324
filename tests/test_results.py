"""Reading, indexing, evaluating and printing a result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_curve, fit_line, fit_polynomial, select

X = np.arange(6.0)
Y = np.array([[1, 3, 4, 8, 9, 11], [np.nan] * 6, [0, 1, 0, 1, 0, 1.0]])


def test_derivatives_of_a_polynomial():
    fit = fit_polynomial(X, Y[0], 3)
    for order in range(5):
        expected = np.polyval(np.polyder(fit.coefficients, order), X)
        assert_allclose(fit.predict(X, derivative=order), expected, atol=1e-12)


def test_degree_zero_is_the_mean():
    assert_allclose(fit_polynomial(X, Y[::2], 0).coefficients[:, 0], Y[::2].mean(axis=1))
    assert_allclose(fit_polynomial(X, Y, 0).predict(9.0), Y.mean(axis=1))


def test_shapes_of_predictions():
    fit = fit_line(X, Y)
    assert fit.predict(1.0).shape == (3,)
    assert fit.predict(np.ones((3, 1))).shape == (3, 1)
    assert fit[0].predict(np.ones((2, 4, 5))).shape == (2, 4, 5)
    assert np.ndim(fit[0].predict(1.0)) == 0
    assert_array_equal(np.isnan(fit[0].predict([1, np.nan])), [False, True])


@pytest.mark.parametrize(
    "index", [0, -1, slice(1, None), [2, 0], np.array([True, False, True]), ...], ids=str
)
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_indexing(index, array):
    fit = fit_line(X, array(Y))
    assert_array_equal(fit[index].stderr, np.asarray(fit.stderr)[index])
    assert type(fit[index].stderr) is type(fit.stderr)
    assert len(list(fit)) == len(fit) == 3


def test_a_fit_never_changes():
    y = Y[::2].copy()
    fit = fit_line(X, y)
    before = fit.params.copy()
    y[:] = 0
    fit.params[:] = 0
    assert_array_equal(fit.params, before)
    with pytest.raises(AttributeError, match="immutable"):
        fit.slope = 1


def test_filled():
    fit = fit_line(X, Y)
    filled = fit.filled(-7)
    for read in (
        lambda fit: fit.slope,
        lambda fit: fit.covariance,
        lambda fit: fit.p_values,
        lambda fit: fit.bic,
        lambda fit: fit.predict(X),
        lambda fit: fit.residuals(X, Y),
        lambda fit: fit.interval(X)[0],
        lambda fit: fit.param_interval()[1],
    ):
        assert np.all(read(filled)[1] == -7)
        assert_array_equal(read(filled)[::2], read(fit)[::2])
    assert_array_equal(filled.status, fit.status)


def test_filled_replaces_nan_in_ok_series():
    y = Y.copy()
    y[1, :2], y[2] = [1, 3], 5
    filled = fit_line(X, y).filled(-7)
    assert filled.ok.all()
    assert_array_equal(filled.stderr[1], -7)
    assert filled.r2[2] == -7
    assert_allclose(filled.residuals(X, y)[1], [0, 0, -7, -7, -7, -7], atol=1e-12)
    assert_array_equal(filled.interval(X)[0][1], -7)


def test_filled_keeps_the_listed_statuses():
    fit = fit_line(np.stack([X, X, 0 * X]), Y)
    assert fit.filled(-7).sse[2] == -7
    kept = fit.filled(-7, keep=[Status.SINGULAR])
    for other in (kept, jax.jit(lambda fit: fit)(kept), select([kept]), kept[:]):
        assert_allclose(other.sse[1:], [-7, 1.5])
        assert_allclose(other.predict(0.0)[1:], [-7, 0.5])
        assert other.slope[2] == -7
    with pytest.raises(ValueError, match="keep must list members of jaxfit"):
        fit.filled(0, keep=["SINGULAR"])


def test_a_fixed_parameter_has_zero_covariance():
    fit = fit_curve(lambda x, a, b: a * x + b, X, Y, {"a": 1}, fixed={"b": 1})
    for other in (fit, select([fit])):
        assert_allclose(other.covariance[0], np.diag([fit.stderr[0, 0] ** 2, 0]))
        assert np.isnan(other.stderr[0, 1])
        assert np.isnan(other.covariance[1]).all()


def test_a_parameter_within_rounding_of_zero_is_not_significant():
    x = np.linspace(0.1, 3, 100)
    fit = fit_line(x, np.random.default_rng(0).uniform(1, 9, (200, 1)) * x)
    lower, upper = fit.param_interval()
    assert not (fit.p_values[:, 1] < 0.5).any()
    assert ((lower[:, 1] <= 0) & (upper[:, 1] >= 0)).all()
    assert (fit.p_values[:, 0] < 1e-100).all()


def test_a_small_trend_in_noisy_float32_data_stays_significant():
    x = np.linspace(-1, 1, 10_000)
    y = 1e6 + 0.3 * x + np.random.default_rng(0).normal(0, 2, x.shape)
    assert fit_line(np.float32(x), np.float32(y)).p_values[0] < 1e-10


def test_a_polars_start_is_matched_by_name():
    pl = pytest.importorskip("polars")
    start = pl.DataFrame({"b": [1.0, 1.0], "a": [-2.0, 2.0]})
    fit = fit_curve(lambda x, a, b: a**2 * x + b, X, [4 * X + 1] * 2, start)
    assert_allclose(fit.params, [[-2, 1], [2, 1]])


def test_a_mistyped_keyword_names_those_of_the_model():
    with pytest.raises(TypeError, match="Did you mean 'bounds'"):
        fit_curve(lambda x, a: a * x, X, Y, [1], bound={"a": (0, 1)})
    with pytest.raises(TypeError, match="It takes x, y, degree, axis"):
        fit_polynomial(X, Y, 1, rcond=0)


def test_a_singular_series_has_zero_gradient():
    gradient = jax.grad(lambda y: fit_line(np.ones(6), y).sse)(Y[0])
    assert_array_equal(gradient, 0)


def test_printing():
    text = repr(fit_line(X, np.tile(Y, (400, 1)), origin=2))
    assert "y = slope·u + intercept, u = x - 2" in text
    assert "2.05714 ± 0.17" in text
    assert "400 TOO_FEW_POINTS: fewer samples" in text
    assert len(text.splitlines()) < 14
    assert "origin" in repr(fit_line(X, Y, origin=[1, 2, 3])).splitlines()[2]
    dates = np.datetime64("2024-01-01") + np.arange(6).astype("m8[D]")
    assert "u = (x - 2024-01-01) in D" in repr(fit_line(dates, Y, unit="D"))


def test_printing_under_jit():
    texts = []
    jax.eval_shape(lambda y: texts.append(repr(fit_line(X, y))), Y)
    assert "not yet computed" in texts[0]

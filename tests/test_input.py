"""Data as users hold it, and calls that are mistaken."""

import datetime as dt
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import pd

from jaxfit import Status, fit_line, fit_polynomial, fit_regression

X = np.arange(6.0)
Y = np.array([[1, 3, 4, 8, 9, 11], [5, 4, 4, 2, 1, 1], [0, 1, 0, 1, 0, 1.0]])
PARAMS = np.polyfit(X, Y.T, 1).T
DATES = np.arange("2024-03-28", "2024-04-03", dtype="M8[D]")


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8", ">f8", "f2", "f4", "g", object])
def test_dtypes(dtype):
    fit = fit_line(X.astype(dtype), Y.astype(dtype))
    assert fit.params.dtype == (np.float32 if dtype in ("f2", "f4") else np.float64)
    assert_allclose(fit.params, PARAMS, rtol=1e-6)
    assert_allclose(fit.predict(X.astype(dtype)), PARAMS @ [X, X**0], atol=1e-5)


def test_result_dtypes():
    assert fit_line(X, Y.astype("f4")).slope.dtype == np.float64
    assert_allclose(fit_line(X, Y > 0.5).params[2], PARAMS[2])
    for dtype in (jnp.float32, jnp.bfloat16):
        fit = fit_line(X, jnp.asarray(Y, dtype))
        assert isinstance(fit.slope, jax.Array)
        assert fit.slope.dtype == fit.predict(X).dtype == dtype
    assert isinstance(fit_line(X, Y, weights=jnp.ones(6)).r2, jax.Array)
    assert isinstance(fit_line(X, Y).predict(jnp.ones(6)), jax.Array)


@pytest.mark.parametrize("gap", [None, np.nan, "NA", np.ma.masked], ids=repr)
def test_markers_of_a_gap(gap):
    gap = pd.NA if isinstance(gap, str) else gap
    assert_allclose(fit_line([0, 1, gap, 3, 4], [1, 3, 100, gap, Decimal(9)]).params, [2, 1])


def test_masks():
    keep = np.array([1, 1, 0, 1, 0, 1], bool)
    expected = np.polyfit(X[keep], Y[:, keep].T, 1).T
    assert_allclose(fit_line(X, Y, where=keep).params, expected)
    assert_allclose(fit_line(np.ma.masked_array(X.astype(int), ~keep), Y).params, expected)
    assert_allclose(fit_line(X, [np.ma.masked_array(y, ~keep) for y in Y]).params, expected)
    assert_allclose(
        fit_line(np.where(keep, DATES, np.array("NaT", "M8[D]")), Y, unit="D").params, expected
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_axis(axis):
    rng = np.random.default_rng(0)
    x, y, sigma = rng.random((2, 1, 6)), rng.random((2, 3, 6)), rng.random((2, 3, 1))
    plain = fit_line(np.repeat(x, 3, axis=1), y, sigma=np.repeat(sigma, 6, axis=2))
    moved_x, moved_y, moved_sigma = (np.moveaxis(a, -1, axis).copy() for a in (x, y, sigma))
    fit = fit_line(moved_x, moved_y, sigma=moved_sigma, axis=axis)
    assert_allclose(fit.stderr, plain.stderr)
    assert_allclose(fit.predict(X[:4]), np.moveaxis(plain.predict(X[:4]), -1, axis))
    assert_allclose(fit.residuals(moved_x, moved_y), np.moveaxis(plain.residuals(x, y), -1, axis))
    assert_allclose(fit[1].predict(X), np.moveaxis(plain[1].predict(X), -1, -1 if axis < 0 else 0))
    assert_allclose(
        fit[:, 1].predict(X), np.moveaxis(plain[:, 1].predict(X), -1, -1 if axis else 0)
    )


def test_the_rows_of_a_table_are_samples():
    assert_allclose(fit_line(X, pd.DataFrame(Y.T)).params, PARAMS)


def test_predictors_with_samples_first():
    rng = np.random.default_rng(0)
    predictors, y = rng.random((3, 6, 2)), Y
    fit, plain = (
        fit_regression(predictors.swapaxes(0, 1), y.T, axis=0),
        fit_regression(predictors, y),
    )
    assert_allclose(fit.params, plain.params)
    assert_allclose(fit.predict(predictors[0]), plain.predict(predictors[0]).T)
    assert_allclose(plain.predict([0, 0]), plain.intercept)
    assert_allclose(fit_regression(X, Y).params, PARAMS)


def test_ragged():
    rng = np.random.default_rng(0)
    x = [rng.random(n) for n in (5, 200, 0, 12)]
    y = [list(rng.random(len(row))) for row in x]
    fit = fit_line(x, y, sigma=2.0, origin="first")
    assert_array_equal(fit.count, [5, 200, 0, 12])
    assert fit.status[2] == Status.TOO_FEW_POINTS
    for i in (0, 1, 3):
        u = x[i] - x[i].min()
        assert_allclose(fit.params[i], np.polyfit(u, y[i], 1))
        assert_allclose(fit.residuals(x, y)[i], y[i] - np.polyval(fit.params[i], u), atol=1e-12)


def test_ragged_dates_under_grad():
    def loss(y):
        return fit_line([DATES[:3], DATES[:4]], y, unit="D").slope.sum()

    short, long = jax.grad(loss)([jnp.ones(3), jnp.ones(4)])
    assert_allclose(short, [-0.5, 0, 0.5], atol=1e-6)
    assert_allclose(long, [-0.3, -0.1, 0.1, 0.3], atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 6), (3, 0), (0, 0), (0,), (2, 0, 6)])
def test_nothing_to_fit(shape):
    x = np.arange(float(shape[-1]))
    for fit in (fit_line(x, np.zeros(shape)), jax.jit(fit_line)(x, np.zeros(shape))):
        assert fit.params.shape == (*shape[:-1], 2)
        assert np.all(fit.status == Status.TOO_FEW_POINTS)
        assert fit.predict(x).shape == shape
        assert "LineFit" in repr(fit)


def test_origin():
    assert_allclose(fit_line(X, Y, origin=2).intercept, PARAMS @ [2, 1])
    assert_allclose(
        fit_line(X, Y, origin=[0, 1, 2]).intercept, PARAMS[:, 0] * [0, 1, 2] + PARAMS[:, 1]
    )
    fit = fit_line(X + 10, [np.nan, 3, 5, 7, 9, 11], origin="first")
    assert_allclose([fit.origin, fit.intercept], [10, 1])
    assert np.isnan(fit_line(X * np.nan, Y[0], origin="first").origin)
    assert np.isnat(fit_line(np.full(6, "NaT", "M8[D]"), Y[0], origin="first").origin)
    nanoseconds = 1_700_000_000_123_456_789 + np.arange(6)
    assert_allclose(fit_line(nanoseconds, Y, origin=nanoseconds[0]).params, PARAMS)


@pytest.mark.parametrize(
    "dates",
    [
        DATES.astype("M8[ns]"),
        DATES.astype(">M8[s]"),
        DATES.tolist(),
        list(DATES),
        DATES.astype("M8[us]").tolist(),
        [
            dt.datetime(2024, 3, 28, 2, tzinfo=dt.timezone(dt.timedelta(hours=2))) + dt.timedelta(i)
            for i in range(6)
        ],
    ],
    ids=lambda dates: type(dates[0]).__name__,
)
def test_kinds_of_date(dates):
    fit = fit_line(dates, Y, unit="D")
    assert_allclose(fit.params, PARAMS)
    assert_array_equal(fit.origin, DATES[0])
    assert_allclose(fit.predict(np.datetime64("2024-03-28T12:00")), PARAMS @ [0.5, 1])


def test_dates_in_a_time_zone():
    test_kinds_of_date(pd.DatetimeIndex(DATES).tz_localize("UTC").tz_convert("Europe/Berlin"))


def test_units_and_origins_of_time():
    assert_allclose(fit_line(DATES, Y).slope, PARAMS[:, 0] / 86_400)
    assert_allclose(fit_line(DATES, Y, unit="Y").slope, PARAMS[:, 0] * 365.25)
    noon = fit_line(DATES, Y, unit="D", origin="2024-03-29T12:00")
    assert_allclose(noon.intercept, PARAMS @ [1.5, 1])
    assert_allclose(noon.predict(DATES[:1], derivative=1)[:, 0], PARAMS[:, 0])
    assert_allclose(
        fit_line(DATES - DATES[0] + np.timedelta64(1, "D"), Y, unit="D").intercept, PARAMS @ [-1, 1]
    )
    months = np.array(["2024-01", "2024-02", "2024-03"], "M8[M]")
    assert_allclose(fit_line(months, [0, 31, 60], unit="D").params, [1, 0], atol=1e-12)
    own = fit_line(
        np.stack([DATES + np.timedelta64(9, "D"), DATES]), Y[:2], origin="first", unit="D"
    )
    assert_allclose(own.params, PARAMS[:2])
    assert_array_equal(own.origin, DATES[0] + np.array([9, 0], "m8[D]"))


@pytest.mark.parametrize(
    "x",
    [1.7e9 + 0.001 * X, 1_700_000_000_000 + X.astype(int), DATES[0] + X.astype("m8[ns]")],
    ids=["seconds", "milliseconds", "dates"],
)
def test_timestamps_survive_jit(x):
    fit = fit_line(x, Y, origin="first")
    expected = fit.predict(x)
    inside = jax.jit(lambda y: fit_line(x, y, origin="first"))(Y)
    for predicted in (
        jax.jit(lambda fit: fit)(fit).predict(x),
        jax.jit(lambda fit: fit.predict(x))(fit),
        jax.jit(lambda: fit.predict(x))(),
        jax.jit(lambda y: -fit.residuals(x, y))(0 * Y),
        inside.predict(x),
    ):
        assert_allclose(predicted, expected, atol=1e-5)
    assert_allclose(inside.params, fit.params, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_timestamps_as_arguments_of_jit(dtype):
    x = (1_700_000_001 + X).astype(dtype)

    @jax.jit
    def run(x, y):
        fit = fit_line(x, y, origin=1_700_000_001)
        return fit.params, fit.predict(x)

    params, predicted = run(x, Y)
    assert_allclose(params, PARAMS, rtol=1e-5)
    assert_allclose(predicted, PARAMS @ [X, X**0], atol=1e-5)


def test_padded_timestamps_under_jit():
    x = np.tile(np.append(1.7e9 + X, [0] * 10), (3, 1))
    y = np.pad(Y, ((0, 0), (0, 10)), constant_values=np.nan)
    assert_allclose(jax.jit(lambda y: fit_line(x, y).slope)(y), PARAMS[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fit_line(X, Y.T), ValueError, "x has shape .6,.*axis 0"),
        (lambda: fit_line(X, Y[0][:, None]), ValueError, "x has shape .6,.*axis 0"),
        (lambda: fit_line(X[:, None], Y[0]), ValueError, "Flatten x"),
        (lambda: fit_line(Y[:2], Y), ValueError, "x has shape .2, 6."),
        (lambda: fit_line(1.0, Y), ValueError, "x has shape"),
        (lambda: fit_line(X, 1.0), ValueError, "y is a scalar"),
        (lambda: fit_line(X, Y, axis=2), ValueError, "axis.*from -2 to 1"),
        (lambda: fit_line(X, Y * 1j), TypeError, "y is complex"),
        (lambda: fit_line(X.astype(str), Y), TypeError, "x holds text"),
        (lambda: fit_line([0, 1], [None, "a"]), TypeError, "y must hold only numbers.*'a'"),
        (lambda: fit_line(X, DATES), TypeError, "y holds dates"),
        (lambda: fit_line(X, Y, weights=X, sigma=X), ValueError, "not both"),
        (lambda: fit_line(X, Y, weights=[1, 2]), ValueError, "weights has shape"),
        (lambda: fit_line(X, Y, w=X), TypeError, "Did you mean 'weights'"),
        (lambda: fit_line(X, Y, where=X), TypeError, "where must be boolean"),
        (lambda: fit_line(X, Y, unit="D"), ValueError, "x holds numbers"),
        (lambda: fit_line(DATES, Y, unit="days"), ValueError, "unit must be one of"),
        (lambda: fit_line(DATES, Y, origin=0), TypeError, "origin holds numbers"),
        (lambda: fit_line(X, Y, origin="last"), ValueError, "origin must be"),
        (lambda: fit_line(X, Y, origin=[1, 2]), ValueError, "origin has shape"),
        (lambda: fit_line([[1, 2], [1]], [[1], [1, 2]]), ValueError, "series of x have lengths"),
        (lambda: fit_polynomial(X, Y, 10**6), ValueError, "degree must be from 0 to 100"),
        (lambda: fit_polynomial(X, Y, 1.5), TypeError, "degree must be a Python integer"),
        (lambda: fit_regression(Y, X), ValueError, "predictors has shape"),
        (lambda: fit_regression(X, Y, origin=1), TypeError, "'origin'"),
        (lambda: fit_line(DATES, Y).predict(X), TypeError, "x holds numbers"),
        (lambda: fit_line(X, Y).predict(Y[:2]), ValueError, "x has shape"),
        (lambda: fit_line(X, Y).interval(X, 95), ValueError, "level must be"),
        (lambda: fit_line(X, Y).interval(X, kind="mean"), ValueError, "kind must be"),
        (lambda: fit_line(X, Y)[3], IndexError, "out of bounds"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()

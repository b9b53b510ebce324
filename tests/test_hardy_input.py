"""Odd arrays, limits, threads and long runs."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from batch import PARAMS, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal

import jaxfit
from jaxfit import Status, fit_line


def slope_and_intercept(x, slope, intercept):
    return slope * x + intercept


MODELS = {
    "steps": lambda x, y: jaxfit.fit_piecewise(x, y, 2, degree=0),
    "decay": lambda x, y: jaxfit.fit_exponentials(x, y, 1),
}


@pytest.mark.parametrize("model", MODELS)
def test_no_samples_and_no_series(model):
    fit = MODELS[model](X[:0], Y[:, :0])
    assert_array_equal(fit.status, [Status.TOO_FEW_POINTS] * 3)
    assert np.isnan(fit.params).all()
    empty = MODELS[model](X[:0], Y[:0, :0])
    assert empty.params.shape == empty.stderr.shape == (0, fit.params.shape[1])
    assert jaxfit.select([empty, empty]).index.shape == (0,)


def strided(array):
    return np.repeat(array[..., ::-1], 3, axis=-1)[..., ::-3]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("flag", "i1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "recast",
    [strided, unaligned, in_records, np.asfortranarray, lambda a: a.astype(">f8"), np.longdouble],
)
def test_any_memory_layout(recast):
    x, y, weights = map(recast, (X, Y, W))
    fit = fit_line(x, y, weights=weights)
    expected = lines(weights=W)
    assert_allclose(fit.params, expected)
    assert_allclose(fit.residuals(x, y), Y - expected @ [X, X**0], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, bool, ">i2", ">f4", np.uint8])
def test_narrow_dtypes_in_every_argument(dtype):
    x, y, weights = (np.abs(np.nan_to_num(a)).astype(dtype) for a in (X, Y, W))
    fit = fit_line(x, y, weights=weights)
    expected = lines(*(a.astype(float) for a in (x, y, weights)))
    assert_allclose(fit.params, expected, atol=1e-5)
    assert_allclose(fit.predict(x), expected @ [x.astype(float), X**0], atol=1e-4)


def test_big_endian_dates():
    days = np.datetime64("2020-01-01") + X.astype("m8[D]")
    assert_allclose(fit_line(days.astype(">M8[D]"), Y, unit="D").params, PARAMS)


def aligned(array):
    """A copy that JAX can use in place."""
    room = np.empty(array.size + 8)
    copy = room[-room.ctypes.data % 64 // 8 :][: array.size].reshape(array.shape)
    copy[:] = array
    return copy


@pytest.mark.parametrize("model", ["line", "breaks", "curve"])
def test_input_and_result_are_independent(model):
    arrays = x, y, weights, each = [aligned(a) for a in (X, Y, W, np.full(3, 3.5))]
    before = [a.copy() for a in arrays]
    if model == "line":
        fit = fit_line(x, y, weights=weights, origin=each).filled(each)
    elif model == "breaks":
        fit = jaxfit.fit_piecewise(x, y, degree=0, breaks=each[:, None])
    else:
        fit = jaxfit.fit_curve(slope_and_intercept, x, y, [each], fixed={"intercept": each})
    leaves = [np.array(leaf) for leaf in jax.tree.leaves(fit)]
    for array, copy in zip(arrays, before, strict=True):
        assert_array_equal(array, copy)
        array[:] = -7
    fit.params[:] = fit.stderr[:] = fit.status[:] = fit.origin[:] = -7
    for leaf, copy in zip(jax.tree.leaves(fit), leaves, strict=True):
        assert_array_equal(leaf, copy)


def test_threads_with_different_models_and_settings():
    def work(i):
        with jax.enable_x64(i % 3 == 0):
            if i % 2:
                return fit_line(X, i * Y).params
            return jaxfit.fit_curve(slope_and_intercept, X, i * Y, [1, 0]).params

    with ThreadPoolExecutor(8) as pool:
        for i, params in enumerate(pool.map(work, range(1, 65)), 1):
            assert params.dtype == np.float64
            assert_allclose(params, i * PARAMS, rtol=1e-6)
    assert not jax.config.jax_enable_x64


def test_memory_is_flat():
    def calls(count):
        for i in range(count):
            fit_line(X, Y + i, origin=float(i))
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    calls(10)
    tracemalloc.start()
    (before, arrays), after = calls(900), calls(300)
    tracemalloc.stop()
    assert after[0] - before < 10_000
    assert after[1] <= arrays


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxfit.fit_polynomial(X, Y, 10**6), "degree must be from 0 to 100"),
        (lambda: jaxfit.fit_exponentials(X, Y, 10**6), "terms must be from 1 to 5"),
        (lambda: jaxfit.fit_piecewise(X, Y, 10**6), "from 1 to 50"),
        (lambda: jaxfit.fit_piecewise(X, Y, 10**6, breaks="equal"), "from 1 to 200"),
        (lambda: jaxfit.fit_piecewise(X, Y, breaks=np.arange(10**6)), "at most 199"),
        (lambda: jaxfit.fit_piecewise(X, Y, 2, degree=10**6), "degree must be from 0 to 5"),
        (lambda: jaxfit.fit_regression(np.ones((8, 1001)), Y), "from 1 to 1000"),
        (lambda: jaxfit.fit_curve(lambda x, *p: x, X, Y, np.ones(10**6)), "at most 100"),
    ],
)
def test_limits_are_refused_before_compiling(call, message, caplog):
    with jax.log_compiles(), pytest.raises(ValueError, match=message):
        call()
    assert not caplog.records

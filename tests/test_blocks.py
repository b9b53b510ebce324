"""Batches of many blocks, whose series need different stages."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import Status, fit_line, fit_piecewise, fit_polynomial
from jaxfit.batch import mapping


def mixed_batch(series, n):
    """Exact lines on clustered x. Some have gaps, some keep one tight cluster, some are dead."""
    x = np.append(np.arange(n - 1.0), 1e5)
    slopes = np.arange(series) + 1.0
    y = slopes[:, None] * x + 3
    y[5::7, 2] = y[6::97, -1] = y[9::1001] = np.nan
    slopes[9::1001] = np.nan
    return x, y, slopes


@pytest.mark.parametrize("offset", [0, 1, 6])
@pytest.mark.parametrize("n", [256, 251])
def test_blocks_at_any_alignment(n, offset):
    x, y, slopes = mixed_batch(17_001, n)
    moved = np.empty(y.size + offset)[offset:].reshape(y.shape)
    moved[:] = y
    moved.flags.writeable = False
    fit = fit_line(x, moved)
    assert_allclose(fit.slope, slopes, rtol=1e-12)
    assert_array_equal(fit.count, np.isfinite(y).sum(axis=1))
    assert_array_equal(fit.status == Status.TOO_FEW_POINTS, np.isnan(slopes))
    assert np.nanmax(abs(fit.residuals(x, moved) / (slopes[:, None] * x.max()))) < 1e-13


@pytest.mark.usefixtures("x64")
def test_blocks_under_jit():
    x, y, slopes = mixed_batch(9001, 256)
    assert_allclose(jax.jit(jax.vmap(fit_line, (None, 0)))(x, y).slope, slopes, rtol=1e-12)


@pytest.mark.parametrize(
    "constant",
    [lambda x, y: fit_polynomial(x, y, 0), lambda x, y: fit_piecewise(x, y, degree=0, breaks=[2])],
    ids=["polynomial", "piecewise"],
)
def test_gradients_in_blocks_of_a_basis_with_no_nodes(constant, monkeypatch):
    monkeypatch.setattr(mapping, "CPU_BLOCK", 64)
    x, y = np.arange(4.0), np.ones((37, 4), np.float32)
    gradient = quick_jit(jax.grad(lambda y: constant(x, y).predict(x).sum()))(y)
    assert_allclose(gradient, 1, rtol=1e-6)


def test_a_batch_is_not_copied():
    y = np.ones((256, 120_000), np.int32)
    fit_line(np.arange(256.0), y, axis=0)
    tracemalloc.start()
    fit = fit_line(np.arange(256.0), y, axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.ok.all()
    assert peak < 0.7 * 8 * y.size


def test_calls_from_many_threads():
    x, y, slopes = mixed_batch(300, 256)
    with ThreadPoolExecutor(8) as pool:
        for k, fit in enumerate(pool.map(lambda k: fit_line(x, k * y), range(16))):
            assert_allclose(fit.slope, k * slopes, rtol=1e-12)

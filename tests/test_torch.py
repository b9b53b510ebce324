"""PyTorch tensors, with and without gradients."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from batch import CURVES, PARAMS, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import fit_line, fit_piecewise, fit_regression

torch = pytest.importorskip("torch")

LEVERS = (X - X.mean()) / 42
"""The derivative of a slope with respect to each y."""


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float64", 1e-12), ("float32", 1e-5), ("bfloat16", 0.1)]
)
def test_results_are_tensors_of_the_dtype_of_y(dtype, rtol):
    y, x = torch.tensor(Y.T).to(getattr(torch, dtype)).T, 1.7e9 + X
    fit = fit_line(x, y, origin="first")
    for field in (fit.params, fit.r2, fit.predict(x), fit.residuals(x, y), fit[::-1].slope):
        assert (field.dtype, field.device) == (y.dtype, y.device)
    assert (fit.status.dtype, fit.ok.dtype) == (torch.int32, torch.bool)
    assert_allclose(fit.params.double(), PARAMS, rtol=rtol, atol=rtol)
    assert_allclose(fit.predict(torch.tensor(x)).double(), CURVES, atol=10 * rtol)
    assert not jax.config.jax_enable_x64


def test_y_decides_the_kind():
    assert type(fit_line(torch.tensor(X), Y).slope) is np.ndarray
    assert type(fit_line(torch.tensor(X), pd.DataFrame(Y.T)).slope) is pd.Series
    assert isinstance(fit_line(jnp.asarray(X), torch.tensor(Y)).slope, jax.Array)


requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@requires_cuda
def test_a_pinned_tensor():
    fit = fit_line(X, torch.tensor(Y).pin_memory())
    assert fit.params.device.type == "cpu"
    assert_allclose(fit.params, PARAMS)


@requires_cuda
def test_results_and_gradients_follow_their_tensors_between_devices():
    for index in range(torch.cuda.device_count()):
        x = torch.tensor(X, requires_grad=True)
        y = torch.tensor(Y, device=f"cuda:{index}", requires_grad=True)
        fit = fit_line(x, y)
        assert fit.slope.device == fit.predict(x).device == y.device
        fit.slope.sum().backward()
        assert_allclose(y.grad[0].cpu(), LEVERS)
        assert x.grad.sum().item() == pytest.approx(0, abs=1e-12)
        assert_allclose(fit_line(y[0].detach(), torch.tensor(Y[0])).slope, 1)


@requires_cuda
def test_y_decides_between_cupy_and_torch():
    cupy = pytest.importorskip("cupy")
    fit = fit_line(cupy.asarray(X), torch.tensor(Y, device="cuda"))
    assert_allclose(fit.params.cpu(), PARAMS)
    fit = fit_line(torch.tensor(X, device="cuda"), cupy.asarray(Y.T).T)
    assert_allclose(fit.params.get(), PARAMS)
    assert_allclose(fit.predict(X).get(), CURVES)
    assert_array_equal(fit[fit.ok].count.get(), [8, 7, 8])


def test_a_fit_of_tensors_is_a_result_like_any_other():
    days = np.datetime64("2024-01-01") + X.astype("m8[D]")
    fit = fit_line(days, torch.tensor(Y), unit="D")
    fit.count.zero_()
    assert fit.count.tolist() == [8, 7, 8]
    assert (fit.origin == days[0]).all()
    assert "3 series: 3 OK" in repr(fit)
    assert len(fit[fit.slope > 0]) == 2
    assert torch.equal(pickle.loads(pickle.dumps(fit)).slope, fit.slope)
    assert_allclose(fit.to_pandas()["slope"], PARAMS[:, 0])
    assert_allclose(jax.jit(lambda fit: fit.slope)(fit), PARAMS[:, 0], rtol=1e-6)


def test_every_argument_may_be_a_tensor():
    x, y, w = (torch.tensor(a) for a in (X, Y, W))
    assert_allclose(fit_line(x, y, weights=w, where=x >= 0).params, lines(weights=W))
    assert_allclose(fit_regression(x, y).params, PARAMS)
    assert_allclose(fit_piecewise(x, y, breaks=x[4:5], degree=0).breaks, [[4]] * 3)
    by = torch.arange(3).repeat_interleave(8)
    fit = fit_line(x.repeat(3), y.ravel(), by=by)
    assert_allclose(fit.predict(x.repeat(3), by=by), CURVES.ravel())


def test_gradients_match_finite_differences():
    def read(x, y, weights):
        fit = fit_line(x, y, weights=weights)
        return torch.cat([fit.params.ravel(), fit[1].stderr, fit.interval(x[:2] + 9)[0].ravel()])

    inputs = [torch.tensor(a, requires_grad=True) for a in (X, np.nan_to_num(Y), W)]
    assert torch.autograd.gradcheck(read, inputs, fast_mode=True)


def test_a_dead_series_has_zero_gradient():
    y = torch.tensor(np.stack([Y[0], np.nan * X, Y[2]]), requires_grad=True)
    fit = fit_line(X, y)
    fit.filled(0).slope.sum().backward()
    assert_allclose(y.grad, [LEVERS, 0 * X, LEVERS], atol=1e-15)
    assert "TOO_FEW_POINTS" in repr(fit)
    with torch.no_grad():
        assert not fit_line(X, y).slope.requires_grad


def test_gradients_reach_a_tensor_beside_host_data():
    at = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    (fit_line(X, Y).predict(at).sum() + fit_line(X, Y, origin=at).intercept.sum()).backward()
    assert at.grad.item() == pytest.approx(2 * PARAMS[:, 0].sum())


def test_changing_an_input_before_backward_is_refused():
    y = torch.tensor(Y, requires_grad=True) + 0
    loss = fit_line(X, y).sse.sum()
    y.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_two_kinds_of_gradient_are_refused():
    y = torch.tensor(Y, requires_grad=True)
    with pytest.raises(TypeError, match="under a JAX transformation"):
        jax.jit(lambda x: fit_line(x, y).slope)(X)

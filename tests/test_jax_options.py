"""Valid calls work under JAX's strict options, with the same results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract import quick_jit
from numpy.testing import assert_allclose

import jaxfit

X = np.linspace(0, 4, 12)
Y = (3 * np.exp(-X) + np.random.default_rng(0).normal(0, 0.05, (3, 12))).astype(np.float32)

OPTIONS = {
    "debug_nans": partial(jax.debug_nans, True),
    "debug_infs": partial(jax.debug_infs, True),
    "rank promotion": partial(jax.numpy_rank_promotion, "raise"),
    "dtype promotion": partial(jax.numpy_dtype_promotion, "strict"),
    "transfer guard": partial(jax.transfer_guard, "disallow"),
}


def decay(x, amplitude, rate):
    return amplitude * jnp.exp(rate * x)


def read_results(y):
    line, curve = jaxfit.fit_line(X, y), jaxfit.fit_curve(decay, X, y, [2, -2])
    best = jaxfit.select([line, curve])
    assert "3 series: 3 OK" in repr(line)
    results = [best.index, best.scores, line[1].filled(0.0).slope]
    for fit in (line, curve):
        results += [fit.params, fit.covariance, fit.p_values, fit.bic, fit.ok, fit.dof, fit.origin]
        results += [fit.predict(X), fit.residuals(X, y), *fit.interval(X), *fit.param_interval()]
    return results


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("convert", [np.asarray, jax.device_put], ids=["numpy", "jax"])
def test_eager_calls(option, convert):
    y = convert(Y)
    expected = read_results(y)
    with OPTIONS[option]():
        actual = read_results(y)
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b)


@pytest.mark.parametrize(
    "fit",
    [
        pytest.param(jaxfit.fit_line, id="line"),
        pytest.param(
            partial(jaxfit.fit_curve, decay, start=[2, -2]), id="curve", marks=pytest.mark.slow
        ),
    ],
)
def test_derivatives_of_a_jitted_fit(fit):
    def compute_gradient(y):
        def compute_loss(y):
            result = fit(X, y)
            return result.stderr.sum() + result.predict(X).sum() + result.p_values.sum()

        return quick_jit(jax.grad(lambda y: jax.vmap(jax.jit(compute_loss))(y).sum()))(y)

    y = jax.device_put(Y)
    with OPTIONS["debug_nans"](), OPTIONS["rank promotion"](), OPTIONS["transfer guard"]():
        actual = compute_gradient(y)
    assert_allclose(actual, compute_gradient(y), rtol=1e-5)


def test_matmul_precision_reaches_a_model_on_pool_threads():
    def model(x, a, b):
        return jnp.dot(jnp.stack([a, b]), jnp.stack([x, jnp.ones_like(x)]))

    y = np.tile(2 * X + 1, (20_000, 1))
    with jax.default_matmul_precision("highest"):
        fit = jaxfit.fit_curve(model, X, y, [1, 0])
    assert_allclose(fit.params, np.tile([2, 1], (20_000, 1)))
    assert "HIGHEST" in str(jax.make_jaxpr(lambda x: fit[0].predict(x))(X))


def test_a_model_is_checked_without_the_strict_options():
    def model(x, a, b):
        return a * jnp.interp(x - b, jnp.arange(3.0), jnp.arange(3.0) ** 2)

    with OPTIONS["transfer guard"]():
        fit = jax.eval_shape(lambda y: jaxfit.fit_curve(model, X, y, [1, 0]), Y)
    assert fit.shape == (3,)

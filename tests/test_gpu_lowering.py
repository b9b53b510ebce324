"""Every kernel lowers for CUDA to code that suits a batch. This needs no GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfit

X = np.linspace(0, 4, 40)


def decay(x, size, rate):
    return size * jnp.exp(rate * x)


FITS = {
    "line": lambda y: jaxfit.fit_line(X, y, errors="heteroskedastic"),
    "polynomial": lambda y: jaxfit.fit_polynomial(X, y, 8),
    "regression": lambda y: jaxfit.fit_regression(X, y, loss="tukey", errors="autocorrelated"),
    "differential": lambda y: jaxfit.fit_exponentials(X, y, 3, method="differential"),
    "bounded counts": lambda y: jaxfit.fit_exponentials(
        X, y, 1, bounds={"rates": (None, 0)}, loss="poisson"
    ),
    "free breaks": lambda y: jaxfit.fit_piecewise(X, y, 3, degree=0, loss="huber"),
    "joined breaks": lambda y: jaxfit.fit_piecewise(X, y, 3, degree=2),
    "given breaks": lambda y: jaxfit.fit_piecewise(X, y, breaks=[2]),
    "selection": lambda y: jaxfit.select(
        [jaxfit.fit_curve(decay, X, y, [1, -1]), jaxfit.fit_line(X, y)]
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_no_callback_no_solver_loop_and_no_tf32(name):
    def use(y):
        fit = FITS[name](y)
        return fit.params, fit.covariance, fit.interval(X)

    y = jax.ShapeDtypeStruct((5, len(X)), np.float32)
    text = jax.jit(use).trace(y).lower(lowering_platforms=("cuda",)).as_text()
    # LU is batched on a GPU. The other solvers take one matrix at a time.
    assert set(re.findall(r"custom_call @(\w+)", text)) <= {
        "cusolver_getrf_ffi",
        "cu_lu_pivots_to_permutation",
    }
    for product in re.findall(r"stablehlo\.dot_general.*", text):
        assert "HIGHEST" in product

"""Every model, with data that suits it and an independent NumPy reference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from piecewise_reference import contract_rows

import jaxfit

SERIES, SAMPLES = 5, 32

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""For large programs that run once on little data, where LLVM would take most of the time."""


@dataclass(frozen=True)
class Model:
    name: str
    fit: Callable
    """(x, y, **options) -> the result."""
    curve: Callable
    """(x, params) -> y for one series, in NumPy."""
    truth: tuple
    """Parameters that the test data lie near."""
    solve: Callable
    """(x, y, weights) -> the parameters of one series, in NumPy."""
    variables: int = 0
    rtol: float = 1e-9
    noise: float = 0.1

    def data(self, shared=False, seed=0):
        """Unsorted x on [0, 4], y and weights, for a few series."""
        rng = np.random.default_rng(seed)
        shape = (SERIES, SAMPLES, self.variables) if self.variables else (SERIES, SAMPLES)
        ranks = rng.random(shape).argsort(axis=1)
        x = 4 * (ranks + rng.uniform(0, 0.8, shape)) / SAMPLES
        x = np.broadcast_to(x[0], shape) if shared else x
        y = np.stack([self.curve(row, np.array(self.truth)) for row in x])
        y += self.noise * rng.normal(size=y.shape)
        return x[0] if shared else x, y, rng.uniform(0.5, 2, y.shape)

    def jacobian(self, x, params):
        """By complex steps, which are exact to rounding."""
        steps = 1e-30j * np.eye(len(params))
        return np.stack([self.curve(x, params + step).imag * 1e30 for step in steps], axis=1)

    def reference(self, x, y, weights):
        """The fields of one series' fit."""
        params = self.solve(x, y, weights)
        sse = np.sum(weights * (y - self.curve(x, params)) ** 2)
        sst = np.sum(weights * (y - np.average(y, weights=weights)) ** 2)
        inverse = np.linalg.pinv(self.jacobian(x, params) * np.sqrt(weights)[:, None])
        covariance = inverse @ inverse.T * sse / (len(y) - len(params))
        return {
            "params": params,
            "covariance": covariance,
            "stderr": np.sqrt(np.diag(covariance)),
            "sse": sse,
            "r2": 1 - sse / sst,
            "rmse": np.sqrt(sse / weights.sum()),
        }


def linear(name, fit, design, truth, **keywords):
    def solve(x, y, weights):
        root = np.sqrt(weights)
        return np.linalg.lstsq(design(x) * root[:, None], y * root)[0]

    return Model(name, fit, lambda x, params: design(x) @ params, truth, solve, **keywords)


def polynomial(name, truth, **keywords):
    degree = len(truth) - 1
    return linear(
        name,
        lambda x, y, **options: jaxfit.fit_polynomial(x, y, degree, **options),
        lambda x: np.vander(x, degree + 1),
        truth,
        **keywords,
    )


def nonlinear(name, fit, curve, truth, **keywords):
    def solve(x, y, weights):
        """Gauss-Newton from the true parameters."""
        params, root = np.array(truth, float), np.sqrt(weights)
        for _ in range(50):
            jacobian = model.jacobian(x, params) * root[:, None]
            params += np.linalg.lstsq(jacobian, (y - curve(x, params)) * root)[0]
        return params

    model = Model(name, fit, curve, truth, solve, **keywords)
    return model


def exponentials(name, truth, **keywords):
    terms = len(truth) // 2

    def curve(x, params):
        return np.exp(np.outer(x, params[terms:])) @ params[:terms]

    def fit(x, y, **options):
        return jaxfit.fit_exponentials(x, y, terms, **options)

    return nonlinear(name, fit, curve, truth, **keywords)


def saturation():
    def curve(x, params):
        return params[0] * x / (params[1] + x)

    def fit(x, y, **options):
        """From a start in the units of the data."""
        start = [typical(y), typical(x)]
        return jaxfit.fit_curve(lambda x, *p: curve(x, p), x, y, start, **options)

    return nonlinear("curve", fit, curve, (3, 1), rtol=1e-5)


def typical(values):
    xp = jnp if isinstance(values, jax.Array) else np
    values = xp.asarray(values)
    return xp.where(xp.isfinite(values), values, 0).max(axis=-1)


MODELS = [
    saturation(),
    exponentials("exponentials", (3, 2, -4, -0.5), rtol=1e-5, noise=0.02),
    linear("line", jaxfit.fit_line, lambda x: np.vander(x, 2), (2, -1)),
    polynomial("cubic", (0.5, -2, 1, 3)),
    polynomial("sextic", (0.1, -1, 3, -2, -3, 2, 1), rtol=1e-8),
    linear(
        "regression",
        jaxfit.fit_regression,
        lambda x: np.column_stack([x, np.ones(len(x))]),
        (2, -1, 3),
        variables=2,
    ),
    *contract_rows(Model),
]

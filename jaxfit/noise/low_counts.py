"""The covariance of a Poisson fit whose mean nears 0.

The Fisher information Σ JJᵀ/μ diverges as a fitted mean μ goes to 0, although a run of zero counts
bounds the true mean only loosely. Agresti and Coull's remedy is to add pseudo-counts. One more
count would raise a sample's mean by its leverage h = s²/v, where s is the standard error of that
mean and v the variance of the count. So v = max(μ, 2μ/3 + 3h): three pseudo-counts at μ = 0, and
none from μ = 3s on. s depends on v, so the two are iterated.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Series
from jaxfit.noise.residuals import compute_jacobian, fitted
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import divide, sqrt
from jaxfit.numerics.matrices import product
from jaxfit.numerics.ordering import apply_if_needed
from jaxfit.numerics.sandwich import gram
from jaxfit.numerics.sums import bounds, reductions

PSEUDO_COUNT = 3

ITERATION_COUNT = 6
"""Each iteration at least halves the logarithm of the error in s."""


def _measure_proximity(
    kernel: Kernel, series: Series, estimate: Estimate, mean: Array, loadings: Array
) -> Array:
    """From 0 to 1: whether a mean below one count is within a few standard errors of negative.

    The model itself is evaluated there. A log-linear mean never crosses 0, and its information
    stays finite, so it keeps the errors of a GLM however small it is.
    """
    assert series.noise is not None
    errors, tiny = sqrt(jnp.sum(loadings**2, axis=0)), jnp.finfo(mean.dtype).eps
    shortfall = jnp.maximum(PSEUDO_COUNT * errors - mean, 0)
    index = jnp.argmax(jnp.where(mean < 1, shortfall * errors / jnp.maximum(mean, tiny), 0))
    direction = product(estimate.root, divide(loadings[:, index], errors[index])) * series.noise
    coefficients, basis = estimate.curve
    displaced = Curve(coefficients - (PSEUDO_COUNT + 1) * direction, basis)
    lowered = fitted(kernel, series, displaced)[index] * series.scale
    crossing = jnp.clip(divide(jnp.where(lowered < 0, -lowered, 0), errors[index]), 0, 1)
    return crossing * jnp.clip(2 - 2 * mean[index], 0, 1)


def regularize_information(
    kernel: Kernel, series: Series, estimate: Estimate, variance: Array
) -> tuple[Array, Array]:
    """`estimate.root` and each count's `variance`, both unchanged unless a mean nears 0."""
    weights = series.read().weights
    used = weights > 0

    def regularize(state: tuple[Array, Array]) -> tuple[Array, Array]:
        assert series.noise is not None
        root, mean = state
        jacobian = compute_jacobian(kernel, series, estimate.curve, root)
        loadings = jacobian * (series.scale * series.noise)
        proximity = _measure_proximity(kernel, series, estimate, mean, loadings)

        def iterate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            # The positive solution of v = 2μ/3 + 3s²/v.
            target = mean / 3 + jnp.sqrt((mean / 3) ** 2 + PSEUDO_COUNT * state[2])
            raised = mean + proximity * jnp.maximum(target - mean, 0)
            factor = factorise(gram(jacobian, weights / raised)).root
            return product(root, factor), raised, jnp.sum(product(factor.T, loadings) ** 2, axis=0)

        def add_pseudo_counts(state: tuple[Array, Array]) -> tuple[Array, Array]:
            min_error = PSEUDO_COUNT / jnp.maximum(series.count, 1).astype(mean.dtype)
            squared_errors = jnp.maximum(jnp.sum(loadings**2, axis=0), min_error**2)
            return lax.fori_loop(0, ITERATION_COUNT, iterate, (*state, squared_errors))[:2]

        return apply_if_needed(proximity > 0, add_pseudo_counts, state, differentiable=True)

    (min_mean,) = reductions(bounds(variance, used)[0])
    state = estimate.root, jnp.where(used, variance, 1)
    return apply_if_needed(min_mean < 1, regularize, state, differentiable=True)

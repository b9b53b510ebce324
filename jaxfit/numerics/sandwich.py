"""The covariance of an estimate when the noise is unequal or correlated.

An estimate that solves Σ ψᵢ·zᵢ = 0 has covariance A⁻¹·B·A⁻¹, where A = Σ ψ'ᵢ·zᵢ·zᵢᵀ and B is the
variance of that sum. For least squares, ψ is the residual and ψ' is 1.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.numerics.drift import BLOCK_COUNT, ShortRangeModel, estimate_drift_meat
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import divide, power_of_two
from jaxfit.numerics.least_squares import normal_equations
from jaxfit.numerics.matrices import SMALL, product
from jaxfit.numerics.running import filter_backward, running_sum, shift_left
from jaxfit.numerics.sums import once, sums

STRONGEST = 0.98
"""The greatest correlation of neighbours that is believed."""


def gram(columns: Array, weights: Array) -> Array:
    rows = list(columns) if len(columns) <= SMALL else columns
    return normal_equations(rows, weights, weights)[0]


def inflated(
    columns: Array, psi: Array, stiffness: Array, inverse_root: Array, noise: Array
) -> Array:
    """ψᵢ/(1 - leverageᵢ), as in MacKinnon and White's HC3.

    A sample that the curve must pass through says nothing of its own noise, so is given `noise`.
    """
    own = product(inverse_root.T, columns)
    free = 1 - jnp.maximum(stiffness, 0) * jnp.sum(own**2, axis=0)
    decisive = free < jnp.finfo(psi.dtype).eps ** 0.6
    return jnp.where(decisive, noise, psi / jnp.where(decisive, 1, free))


def _select_lags(first: Array, second: Array, count: Array) -> Array:
    """0, unless the `second` autocorrelation differs significantly from the square of the `first`.

    Then it follows Andrews' (1991) rule, for the rate at which the autocorrelation decays.
    """
    # A ratio of two weak correlations would be noise.
    decay = jnp.minimum(jnp.maximum(jnp.abs(first), second / jnp.maximum(first, 0.3)), STRONGEST)
    width = 1.1447 * jnp.cbrt(count * (2 * decay / (1 - decay**2)) ** 2)
    significant = count * (second - first**2) ** 2 > 4 * (1 - first**2) ** 2
    return jnp.where(significant, jnp.minimum(width, count / 8), 0).astype(jnp.int32)


def estimate_long_run_meat(columns: Array, psi: Array, count: Array) -> Array:
    """The variance of Σ ψᵢ·zᵢ under noise of unequal size and unknown autocorrelation.

    If ψᵢ = ρ·ψᵢ₋₁ + uᵢ with uncorrelated innovations u, the sum is that of the uncorrelated terms
    uᵢ·Σ ρʲ·zᵢ₊ⱼ. Newey-West lags take up any other short-range correlation, and `drift` the long
    range. The columns must be orthonormal, with the `count` used samples first.
    """
    n = count.astype(psi.dtype)
    square, *products = sums(*(psi * shift_left(psi, lag) for lag in range(3)))
    first, second = (divide(total, square) for total in products)
    # Fitting a smooth column takes correlation out of the residuals. The last 1 widens the errors
    # for the scatter of ρ itself.
    smooth = jnp.sum(columns * shift_left(columns, 1))
    rho = jnp.clip(first + (smooth * (1 + first) + 2 * first + 1) / n, -STRONGEST, STRONGEST)
    innovations = psi - rho * jnp.pad(psi[:-1], (1, 0))
    scores = once(innovations[None] * filter_backward(columns, rho))
    meat = correlated_meat(scores, _select_lags(first, second, n), len(psi) // 8)
    if len(psi) < BLOCK_COUNT:
        return meat
    lag_gain = divide(jnp.trace(meat), jnp.sum(scores**2))
    # Half the mean squared difference of neighbours, to which slow drift adds little.
    white = square * jnp.maximum(1 - first, jnp.finfo(psi.dtype).eps) / n
    short_range = ShortRangeModel(innovations, rho, white, lag_gain)
    return meat + estimate_drift_meat(columns, psi, short_range, count)


def correlated_meat(scores: Array, lags: Array, most: int) -> Array:
    """Newey and West's Σ (1 - |i - j|/(lags + 1))·scoreᵢ·scoreⱼᵀ, for up to `most` lags.

    That weight is the share of the windows of lags + 1 samples around i that also hold j. So this
    is the mean square of a moving sum, which costs the same for any number of lags.
    """
    n, reach = len(scores[0]), jnp.minimum(lags, most) + 1

    def moving(score: Array) -> Array:
        totals = running_sum(jnp.pad(score, (most + 1, most)))
        return totals[most + 1 :] - jax.lax.dynamic_slice_in_dim(totals, most + 1 - reach, n + most)

    windows = jax.vmap(moving)(scores)
    # Each window past the series' own length holds all of it.
    total = scores.sum(axis=1)
    beyond = (lags + 1 - reach).astype(total.dtype) * jnp.outer(total, total)
    return (product(windows, windows.T) + beyond) / (lags + 1).astype(total.dtype)


def square_root(matrix: Array) -> Array:
    """L with L·Lᵀ = `matrix`, which is positive semidefinite."""
    scale = power_of_two(jnp.sqrt(jnp.diagonal(matrix).max()))
    matrix = matrix / scale / scale
    return product(matrix, factorise(matrix).root) * scale

"""Losses other than squares. A residual u is in units of the noise's scale."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.floats import divide
from jaxfit.numerics.sums import sums

HUBER, TUKEY = 1.345, 4.685
"""With these, each loss is 95% as efficient as squares on normal noise."""

NORMAL_MEDIAN = 0.6744897501960817
"""The median of |u| for normal noise."""

_HALF_BREAKDOWN, _MEAN_BISQUARE = 1.547645, 0.1194164
"""For normal noise, the limit at which `bisquare` averages 1/2, and its average at `TUKEY`."""


def _inside(u: Array, limit: float) -> Array:
    return 1 - jnp.minimum(jnp.abs(u) / limit, 1) ** 2


def weight(loss: str, u: Array) -> Array:
    """ψ(u)/u, where ψ is the derivative of the loss."""
    return HUBER / jnp.maximum(jnp.abs(u), HUBER) if loss == "huber" else _inside(u, TUKEY) ** 2


def stiffness(loss: str, u: Array) -> Array:
    """ψ'(u)."""
    if loss == "huber":
        return (jnp.abs(u) <= HUBER).astype(u.dtype)
    return _inside(u, TUKEY) * (5 * _inside(u, TUKEY) - 4)


def bisquare(u: Array, limit: float = TUKEY) -> Array:
    """Tukey's loss, scaled to reach 1 at `limit`."""
    return 1 - _inside(u, limit) ** 3


def resistant_variance(residuals: Array, count: Array, scale: Array) -> Array:
    """A mean square in which no outlier counts for much: Yohai and Zamar's τ².

    It is taken at the scale where `bisquare` averages 1/2, found by Newton's method from `scale`.
    Unlike a median, that changes smoothly from one model to the next, so the two can be compared.
    """

    def improve(_: int, now: Array) -> Array:
        inside = _inside(residuals / now, _HALF_BREAKDOWN)
        total, slope = sums(1 - inside**3, 6 * inside**2 * (1 - inside))
        return now * jnp.exp(jnp.clip(divide(total - count / 2, slope), -0.3, 0.3))

    scale = lax.fori_loop(0, 3, improve, scale)
    return scale**2 * sums(bisquare(residuals / scale))[0] / (count * _MEAN_BISQUARE)


def poisson(counts: Array, mean: Array, largest: Array) -> tuple[Array, Array]:
    """Each sample's deviance, and the variance that turns its residual into the slope of that.

    Below a tiny floor the variance stays at the floor. The deviance is then finite for any mean,
    so a search that starts at or below zero is led back. `largest` is about the largest count.
    """
    eps = jnp.finfo(mean.dtype).eps
    floor = jnp.minimum(largest, 1) * jnp.where(counts > 0, eps**2, eps**0.5)
    variance = jnp.maximum(mean, floor)
    excess, below = counts - variance, variance - mean
    ratio = jnp.where(counts > 0, excess / variance, 0)
    # The bound keeps a count far below its mean from rounding to log(0).
    deviance = 2 * (counts * jnp.log1p(jnp.maximum(ratio, eps - 1)) - excess)
    return deviance + below * (2 * excess + below) / variance, variance

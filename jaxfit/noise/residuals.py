"""A curve's residuals, its Jacobian, and reweighted series."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Kernel, Samples, Series
from jaxfit.numerics.floats import settled, sqrt
from jaxfit.numerics.medians import median
from jaxfit.numerics.sums import sums


class Residuals(NamedTuple):
    values: Array
    """Times the root of their weight, and so 0 where a sample is unused."""
    magnitudes: Array
    """Their absolute values, but infinite where a sample is unused."""


def fitted(kernel: Kernel, series: Series, curve: Curve) -> Array:
    """The curve at the samples, in the units of `Samples.y`."""
    x, _, weights = series.read()
    return jnp.where(weights > 0, kernel.evaluate(curve, x, 0) * (1 / series.scale), 0)


def residuals(series: Series, curve: Array) -> Residuals:
    _, y, weights = series.read()
    values = (y - curve) * (sqrt(weights) if series.weighted else weights)
    return Residuals(values, jnp.where(weights > 0, jnp.abs(values), jnp.inf))


def compute_jacobian(kernel: Kernel, series: Series, curve: Curve, directions: Array) -> Array:
    """(k, n): the derivative of `fitted` along each column of `directions`."""
    x, _, weights = series.read()

    def differentiate(direction: Array) -> Array:
        return jnp.where(weights > 0, kernel.change(curve, x, 0, direction), 0)

    return settled(jax.vmap(differentiate, 1)(directions) / series.scale)


def reweighted(series: Series, factors: Array, scale: Array, shift: Array | None = None) -> Series:
    """The series with its weights times `factors`, and `shift` added to y.

    Its noise is `scale`, unless that is known.
    """

    def read() -> Samples:
        x, y, weights = series.read()
        y = y if shift is None else y + shift
        return Samples(x, jnp.where(factors > 0, y, 0), weights * factors)

    noise = scale if series.noise is None else series.noise
    return series._replace(read=read, weighted=True, noise=noise)


def on_median_level(series: Series) -> Series:
    """The series with a `level` that no outlier can move."""
    _, y, weights = lax.stop_gradient(series.read())
    sign, total = sums(jnp.sign(y), jnp.abs(y))
    size = median(
        jnp.where(weights > 0, jnp.abs(y), jnp.inf),
        series.count,
        total / series.count.astype(y.dtype),
    )
    return series._replace(level=jnp.where(sign < 0, -size, size))

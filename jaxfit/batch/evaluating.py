"""One fitted curve at new x: its values, residuals or band."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Form
from jaxfit.batch.task import Task
from jaxfit.numerics.distributions import count_interval
from jaxfit.numerics.floats import divide, is_integer, is_missing, split, sqrt
from jaxfit.numerics.matrices import SMALL, dot


class Band(NamedTuple):
    """What an interval needs of each series."""

    root: Any
    scale: Any
    """The noise that `root` is for."""
    noise: Any
    critical: Any
    unit_sigma: Any
    """The standard deviation of a new sample of weight 1, or None for a confidence band."""


class Fitted(NamedTuple):
    """What evaluation needs of each series."""

    curve: Curve
    anchor: Any
    valid: Any
    fill: Any
    """The result where the series is not `valid`, or its value is NaN."""
    band: Band | None


class Query(NamedTuple):
    fitted: Fitted
    x: Any
    """One array, or the three of `split`."""
    fraction: Any
    y: Any = None
    weights: Any = None
    sigma: Any = None


def _variance(change: Callable[[Array], Array], band: Band) -> Array:
    """Of the curve, for unit noise. A few terms are written out, so that they fuse."""

    def along(direction: Array) -> Array:
        return change(direction) * (1 / band.scale)

    root = band.root
    if root.shape[1] > SMALL:
        return jnp.sum(jax.vmap(along, 1)(root) ** 2, axis=0)
    changes = [along(direction) for direction in root.T]
    return dot(changes, changes)


@dataclass(frozen=True)
class Evaluating(Task):
    kernel: Form
    step: float
    derivative: int

    sampled = True

    def cost(self, stage: None, length: int) -> int:
        size = len(self.kernel.names)
        return -(-size // 4) + 8 * size // length

    def __call__(self, stage: None, arguments: Query) -> tuple[Any, None]:
        curve, anchor, valid, fill, band = arguments.fitted
        x, known = self._shift(arguments, anchor, curve.coefficients.dtype)

        # Whatever a failed series holds must not reach the gradient of a shared x.
        x = jnp.where(valid, x, lax.stop_gradient(x))

        value = self.kernel.evaluate(curve, x, self.derivative)
        if arguments.y is not None:
            known &= ~jnp.isnan(arguments.y)
            value = jnp.where(known, arguments.y, 0).astype(value.dtype) - value
        results: Any = value
        if band is not None:
            change = partial(self.kernel.change, curve, x, self.derivative)
            spread = band.noise * sqrt(_variance(change, band))
            results = value - band.critical * spread, value + band.critical * spread
            if band.unit_sigma is not None:
                sigma = arguments.sigma
                if sigma is None:
                    weights = 1.0 if arguments.weights is None else arguments.weights
                    known &= weights > 0
                    sigma = divide(band.unit_sigma, sqrt(jnp.where(known, weights, 1)))
                known &= sigma >= 0
                sigma = jnp.where(known, sigma, 0).astype(spread.dtype)
                if self.kernel.counts and arguments.sigma is None:
                    results = count_interval(value, spread, sigma**2, band.critical)
                else:
                    margin = band.critical * jnp.hypot(spread, sigma)
                    results = value - margin, value + margin
        known &= valid
        return jax.tree.map(lambda a: jnp.where(known & ~jnp.isnan(a), a, fill), results), None

    def _shift(self, query: Query, anchor: Array, dtype: Any) -> tuple[Array, Array]:
        """x on the axis that the curve was fitted on, and which samples have one."""
        parts = query.x
        known = ~is_missing(parts[0])
        if is_integer(parts[0]):
            parts = jnp.unstack(split(parts[0], float), axis=-1)
        # The barriers keep XLA from adding up constant parts first, which would round them.
        x: Any = 0
        for i in range(3):
            part = jnp.where(known, parts[i], anchor[..., i, None]) if i < len(parts) else 0
            x = x + (part - lax.optimization_barrier(anchor[..., i, None]))
        if query.fraction is not None:
            x += jnp.where(known, query.fraction, 0)
        known = known if known.ndim == 1 else known.all(axis=0)
        return jnp.where(known, x, 0).astype(dtype) * self.step, known

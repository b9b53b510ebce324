"""The x at which each term's amplitude is a parameter of a bounded or Poisson fit.

An amplitude is well conditioned and in range at the end of the data where its term is largest. The
user's bounds apply at the origin, which may be far from the data, but their signs hold everywhere.
So a term is anchored at the origin only if its amplitude reaches a bound other than 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Series
from jaxfit.numerics.floats import settled
from jaxfit.numerics.matrices import assemble, entries


class Anchors(NamedTuple):
    """Term i is amplitudeᵢ·exp(rateᵢ·(x - low - positionsᵢ)), where low is the least x."""

    positions: Array
    at_origin: Array
    """Which `positions` are the origin."""


def compute_end_positions(series: Series, rates: Array) -> Array:
    """The position in the data at which each term is largest."""
    return jnp.where(rates > 0, series.high - series.low, 0)


def attach_anchors(series: Series, positions: Array, at_origin: Array) -> Series:
    """`series` with `Anchors` as the model's constants. The origin replaces some `positions`."""
    anchors = Anchors(jnp.where(at_origin, series.zero - series.low, positions), at_origin)
    return series._replace(given=(series.given[0], anchors))


def move_amplitudes(params: Array, distances: Array) -> Array:
    """The same curve, with each term's anchor moved by its entry of `distances`."""
    m, values = len(distances), entries(params)
    amplitudes = [
        values[i] * jnp.exp(settled(values[m + i] * distance))
        for i, distance in enumerate(entries(distances))
    ]
    return assemble(amplitudes + values[m:])


def reaches_nonzero_bound(amplitudes: Array, lower: Array, upper: Array) -> Array:
    """Whether each amplitude at the origin is beyond or within roundoff of a bound other than 0."""
    margin = jnp.finfo(amplitudes.dtype).eps ** 0.5
    is_below = jnp.isfinite(lower) & (lower != 0) & (amplitudes <= lower + margin * jnp.abs(lower))
    is_above = jnp.isfinite(upper) & (upper != 0) & (amplitudes >= upper - margin * jnp.abs(upper))
    return is_below | is_above

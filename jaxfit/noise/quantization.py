"""Detection of quantized y, whose tied residuals would give a median-based scale of 0."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Series
from jaxfit.numerics.floats import divide
from jaxfit.numerics.sums import bounds, once, reductions, sums

MAX_SPIKE_COUNT = 3
"""Up to this many equal deviations are outliers, not an adjacent quantization level."""

MAX_TIE_RATIO = 7
"""So are equal deviations that the ties outnumber by more than this factor."""

TIE_TOLERANCE = 1e-14
"""Relative. In float32 only equal values are tied, since real noise can be a few ulps."""

UNIFORM_STD = 12**-0.5
"""The standard deviation of the quantization error, for a step of 1."""


class Quantization(NamedTuple):
    """In the units of `Samples.y`. Both steps are 0 where they do not apply."""

    step: Array
    """The distance between levels, if enough samples lie on adjacent levels to establish it."""
    min_scale: Array
    """The lower bound on the robust scale at weight 1 that follows from `step`."""
    ambiguous_step: Array
    """Most samples are tied, and the nearest others are too few to tell a level from outliers."""


def _compute_deviations(series: Series) -> list[Array]:
    """|y - median| and the absolute second differences of y: 0 for a tie, NaN if unused.

    The second differences are tied where the trend is a whole number of steps per sample.
    """
    _, y, weights = lax.stop_gradient(series.read())
    # The NaN of an unused sample spreads to its neighbors' differences.
    y = once(jnp.where(weights > 0, y, jnp.nan))

    def remove_roundoff(difference: Array, center: Array, tolerance: Any) -> Array:
        limit = tolerance * jnp.maximum(jnp.abs(center), jnp.abs(series.level))
        return jnp.where(jnp.abs(difference) <= limit, 0, jnp.abs(difference))

    return [
        remove_roundoff(y - series.level, y, TIE_TOLERANCE),
        remove_roundoff(y[:-2] - 2 * y[1:-1] + y[2:], y[1:-1], 8 * jnp.finfo(y.dtype).eps),
    ]


def _is_plausible_step(series: Series, step: Array) -> Array:
    """Whether `step` can be the resolution of a y that mostly equals `series.level`.

    Two values alone can't show whether the rarer is the next level or a sentinel, such as -9999.
    A resolution is small beside the value, or the value is a multiple of it. Near zero, only a
    step of at most 1 in the caller's units is accepted.
    """
    step_count = divide(jnp.abs(series.level), step)
    is_multiple = jnp.abs(step_count - jnp.round(step_count)) < 1e-3
    return (step_count > 15.5) | (
        is_multiple & ((step_count > 3.5) | (step * series.scale < 1.001))
    )


def detect_quantization(series: Series) -> Quantization:
    """Find the quantization step of y. `series.level` must be the median."""
    dtype = series.level.dtype
    count = series.count.astype(dtype)
    all_deviations = _compute_deviations(series)
    steps = reductions(*(bounds(d, d > 0)[0] for d in all_deviations))
    # With no deviation the step is the dtype's maximum, which would overflow. |y| is below 2.
    level_step, trend_step = (jnp.minimum(step, 16) for step in steps)
    roundoff = 4 * jnp.finfo(dtype).eps * (jnp.abs(series.level) + level_step)
    limits = level_step + roundoff, 1.01 * trend_step
    level_ties, level_neighbors, trend_ties, trend_neighbors = sums(
        *(
            (deviations <= limit).astype(dtype)
            for deviations, neighbor_limit in zip(all_deviations, limits, strict=True)
            for limit in (0, neighbor_limit)
        )
    )
    level_neighbors, trend_neighbors = level_neighbors - level_ties, trend_neighbors - trend_ties
    # A median that equals no sample lies halfway between two.
    level_step = jnp.where(level_ties > 0, level_step, 2 * level_step)
    # A step cannot exceed the distance between two values of y.
    trend_neighbors = jnp.where(trend_step <= 1.01 * level_step, trend_neighbors, 0)

    def is_level(neighbor_count: Array, tie_count: Array) -> Array:
        frequent = MAX_TIE_RATIO * neighbor_count >= tie_count
        return frequent & (neighbor_count > MAX_SPIKE_COUNT) & (tie_count > 1)

    # An isolated deviation of one step gives two second differences of that size.
    step = jnp.where(is_level(trend_neighbors / 2, trend_ties), trend_step, 0)
    step = jnp.where(is_level(level_neighbors, level_ties), level_step, step)
    step = jnp.where((2 * level_ties <= count) | _is_plausible_step(series, step), step, 0)
    ambiguous = jnp.where((2 * trend_ties > count) & (trend_neighbors > 0), trend_step, 0)
    ambiguous = jnp.where((2 * level_ties > count) & (level_neighbors > 0), level_step, ambiguous)
    # If one level holds the majority, the adjacent levels must keep most of their weight. If none
    # does, the bound stays below the scale of the quantization error alone, which is 0.37 steps.
    fraction = jnp.clip(divide(jnp.maximum(level_ties, trend_ties), count), UNIFORM_STD, 0.5)
    return Quantization(step, fraction * step, jnp.where(step > 0, 0, ambiguous))
